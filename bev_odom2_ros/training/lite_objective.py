"""The training objective of `lite`: the paper's pose losses, and losses on dense labels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.geometry import bev_grid, panorama
from bev_odom2_ros.network.layers import disable_autocast
from bev_odom2_ros.network.lite import bev
from bev_odom2_ros.network.lite.encoder import COARSE_STRIDE, FrameFeatures
from bev_odom2_ros.network.lite.network import LiteNetwork, PairEstimate
from bev_odom2_ros.network.lite.perspective import IntermediateOutputs
from bev_odom2_ros.network.lite.pose_solver import CellObservations
from bev_odom2_ros.training import losses
from bev_odom2_ros.training.pair import Batch

# Pose errors are divided by the motion's magnitude plus this offset in camera heights, so that slow and fast robots
# have similar weights.
MAGNITUDE_OFFSET = 0.15


class _DenseTargets(NamedTuple):
    """Labels (b, channels, h, w) at one resolution."""

    flow: Tensor
    inverse_range: Tensor
    is_ground: Tensor
    weight: Tensor  # of the cells that are visible and labelled
    match_weight: Tensor  # the same, reduced where the second frame does not see the cell


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Normalise per sample, so that a sample's weight does not depend on its camera's field of view."""
    return ((values * weights).flatten(1).sum(1) / (weights.flatten(1).sum(1) + 1)).mean()


def _compute_flow_loss(flow: Tensor, targets: _DenseTargets) -> Tensor:
    """The logarithm of the Charbonnier end-point error, which is robust to unmatchable cells."""
    end_point_error = ((flow - targets.flow).square().sum(1, keepdim=True) + 1e-3).sqrt()
    return _compute_weighted_mean((end_point_error + 0.3).log(), targets.match_weight)


def _compute_observation_loss(cells: CellObservations, targets: _DenseTargets, rays: Tensor) -> Tensor:
    """The Student-t negative log-likelihood of the labelled flow and inverse range."""
    x, y = (cells.flow.detach() - targets.flow.flatten(2)).chunk(2, 1)
    xx, xy, yy = cells.flow_covariance.chunk(3, 1)
    determinant = (xx * yy - xy * xy).clamp(min=1e-6)
    flow_chi2 = (yy * x * x - 2 * xy * x * y + xx * y * y).abs() / determinant
    ground_inverse_range = -rays[2:]
    inverse_range = torch.lerp(cells.inverse_range, ground_inverse_range, cells.ground_probability.detach())
    sigma = cells.inverse_range_sigma + 0.01
    range_chi2 = ((inverse_range - targets.inverse_range.flatten(2)) / sigma).square()
    flow_term = determinant.log() / 2 + 2.5 * (flow_chi2 / 3).log1p()
    range_term = sigma.log() + 2 * (range_chi2 / 3).log1p()
    return _compute_weighted_mean(flow_term + range_term, targets.weight.flatten(2))


def _build_dense_targets(batch: Batch, visibility: Tensor) -> tuple[_DenseTargets, _DenseTargets]:
    """Return the coarse and the fine targets. A coarse label is the mean of its labelled fine cells."""
    weight = visibility * batch["has_dense_label"]
    match_weight = weight * batch["has_overlap"][:, None, None, None] * (0.1 + 0.9 * batch["is_covisible"])
    labels = batch["flow"].clamp(-80, 80), batch["inverse_range"].clamp(1e-3, 5), batch["is_ground"]

    def pool_cells(maps: Tensor) -> Tensor:
        return functional.avg_pool2d(maps, COARSE_STRIDE // panorama.CELL_SIZE_PX)

    has_label = batch["has_dense_label"] + 1e-6
    flow, inverse_range, is_ground = (pool_cells(label * has_label) / pool_cells(has_label) for label in labels)
    coarse = _DenseTargets(flow, inverse_range, is_ground, pool_cells(weight), pool_cells(match_weight))
    return coarse, _DenseTargets(*labels, weight, match_weight)


def _compute_dense_losses(
    network: LiteNetwork, intermediates: IntermediateOutputs, features: FrameFeatures, batch: Batch
) -> Batch:
    branch = network.matcher.perspective
    coarse, fine = _build_dense_targets(batch, visibility=features.valid_mask.detach())

    # Cross-entropies against linearly interpolated one-hot targets, over the correlation window and the depth bins.
    offsets = branch.correlation.offsets[:, :, None, None]
    target_x, target_y = (1 - (coarse.flow[:, None] / COARSE_STRIDE - offsets).abs()).clamp(min=0).unbind(2)
    match_loss = -(target_x * target_y * intermediates.match_logits.log_softmax(1)).sum(1, keepdim=True)
    horizontal_range = branch.expected_inverse_range.horizontal_norm / coarse.inverse_range
    target_bin = bev.convert_range_to_bin(horizontal_range).clamp(0, bev.DEPTH_BIN_COUNT - 1)
    bins = torch.arange(bev.DEPTH_BIN_COUNT, device=target_bin.device)[:, None, None]
    depth_loss = -((1 - (target_bin - bins).abs()).clamp(min=0) * (features.depth + 1e-6).log()).sum(1, keepdim=True)

    coarse_flow, *fine_flows = intermediates.flows
    fine_flow_losses = [_compute_flow_loss(flow, fine) for flow in fine_flows]
    observation_losses = [
        _compute_observation_loss(cells, targets, solver.rays)
        for cells, targets, solver in zip(
            intermediates.observations, (coarse, fine), (branch.coarse_solver, branch.fine_solver), strict=True
        )
    ]
    ground_losses = [
        _compute_weighted_mean(
            functional.binary_cross_entropy_with_logits(logits, targets.is_ground, reduction="none"), targets.weight
        )
        for logits, targets in zip(intermediates.ground_logits, (coarse, fine), strict=True)
    ]
    return {
        "match": _compute_weighted_mean(match_loss, coarse.match_weight.square()),
        "depth": _compute_weighted_mean(depth_loss, coarse.weight),
        "pv_flow": _compute_flow_loss(coarse_flow, coarse) + torch.stack(fine_flow_losses).sum() / 2,
        "pv_noise": torch.stack(observation_losses).sum(),
        "ground": torch.stack(ground_losses).sum(),
    }


def _compute_pose_losses(
    network: LiteNetwork, estimate: PairEstimate, intermediates: IntermediateOutputs, batch: Batch
) -> Batch:
    target = batch["motion"]
    has_overlap = batch["has_overlap"]
    is_six_dof = batch["is_six_dof"]
    target_translation, target_yaw = target.split([2, 1], 1)
    magnitude = target_translation.norm(dim=1) + target_yaw[:, 0].abs() + MAGNITUDE_OFFSET

    def compute_robust_mean(loss: Tensor) -> Tensor:
        """Linear for small losses and logarithmic for outliers."""
        return (0.6 * (loss / 0.2).log1p() * has_overlap).mean()

    coarse_solution = intermediates.solutions[0]
    translation_mask, rotation_mask = losses.build_supervision_masks(is_six_dof)
    coarse_translation_error = ((coarse_solution.translation - batch["translation"]) * translation_mask).abs()
    coarse_rotation_error = ((coarse_solution.rotation - batch["rotation"]) * rotation_mask).abs()
    coarse_loss = coarse_translation_error.sum(1) + losses.ALPHA / 2 * coarse_rotation_error.sum((1, 2))
    normalised_error = (estimate.motion.detach() - target) / estimate.sigma
    sigma_loss = (estimate.sigma.log() + 2.5 * (normalised_error.square() / 4).log1p()).sum(1)
    target_flow = network.matcher.planar_flow.compute_flow(
        target_translation[..., None, None], target_yaw[..., None, None]
    )
    flow_loss = losses.compute_bev_flow_loss(estimate.bev_flow, target_flow) / bev_grid.CELL_HEIGHTS
    pose_5dof_loss = losses.compute_pose_5dof_loss(
        estimate.rotation, estimate.translation, batch["rotation"], batch["translation"], is_six_dof
    )
    terms = {
        "pose_3dof": compute_robust_mean(losses.compute_pose_3dof_loss(estimate.motion, target) / magnitude),
        "pose_5dof": compute_robust_mean(pose_5dof_loss),
        "bev_flow": compute_robust_mean(flow_loss / magnitude),
        "rough_pose": compute_robust_mean(coarse_loss / magnitude),
        "sigma": (sigma_loss * has_overlap).mean(),
        "overlap": functional.binary_cross_entropy_with_logits(estimate.overlap[:, 0], has_overlap),
    }
    if intermediates.precision is not None:
        fisher_loss = losses.compute_fisher_loss(
            estimate.rotation, intermediates.precision, batch["rotation"], is_six_dof
        )
        terms["fisher"] = (fisher_loss * has_overlap).mean()
    return terms


class LiteObjective(nn.Module):
    # The keys name the losses in log.jsonl and TensorBoard.
    WEIGHTS = losses.WEIGHTS | {
        "rough_pose": 0.2,
        "match": 0.15,
        "pv_flow": 0.3,
        "pv_noise": 0.1,
        "depth": 0.1,
        "ground": 0.3,
        "sigma": 0.02,
        "overlap": 0.1,
    }

    def __init__(self, network: LiteNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Return the unweighted losses, and each motion's error (b, 3) in camera heights and radians."""
        estimate, intermediates, features = self.network(batch["images"], batch["mask"], batch["interval_s"])
        with disable_autocast(estimate.motion):
            terms = _compute_dense_losses(self.network, intermediates, features, batch)
            terms |= _compute_pose_losses(self.network, estimate, intermediates, batch)
        return terms, estimate.motion - batch["motion"]
