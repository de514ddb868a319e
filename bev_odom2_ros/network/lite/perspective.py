"""The perspective-view (PV) branch of `lite`: correlation, coarse-to-fine flow and the 5-DoF head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.network.layers import (
    Correlation,
    UNet,
    blend_linearly,
    compute_symlog,
    create_conv_block,
    create_zero_init_head,
    disable_autocast,
    upsample_bilinear,
)
from bev_odom2_ros.network.lite.alignment import MATCH_FEATURE_CHANNELS, LucasKanadeStep
from bev_odom2_ros.network.lite.encoder import (
    ATTENTION_LAYER_COUNT,
    ATTENTION_WIDTH,
    COARSE_STRIDE,
    ExpectedInverseRange,
    FrameFeatures,
)
from bev_odom2_ros.network.lite.initial_guess import InitialGuess
from bev_odom2_ros.network.lite.pose_solver import CellObservations, PoseSolution, PoseSolver
from bev_odom2_ros.network.openvo import SceneFlow, TimeCondition

CORRELATION_RADIUS = (4, 7)  # rows and columns: 22 degrees of yaw between two frames
CELL_PARAMETER_COUNT = 6  # see `_build_observations`


class IntermediateOutputs(NamedTuple):
    """Inputs to the losses and to the next iteration. Lists are ordered from coarse to fine."""

    match_logits: Tensor
    flows: list[Tensor]
    observations: list[CellObservations]
    ground_logits: list[Tensor]
    solutions: list[PoseSolution]
    precision: Tensor | None = None  # (b, 3) of the matrix Fisher rotation

    def build_next_guess(self) -> InitialGuess:
        return InitialGuess.from_solution(self.flows[-1], self.ground_logits[-1], self.solutions[-1])


class CoarseMatch(NamedTuple):
    """The result of the coarse stage, at stride 8. It does not depend on the initial guess."""

    volume: Tensor  # projected correlation volume
    match_logits: Tensor
    flow: Tensor
    cell_parameters: Tensor
    inverse_range: Tensor
    observations: CellObservations
    solution: PoseSolution
    model_flow: Tensor  # the flow that `solution` predicts
    residual_features: Tensor
    blended_flow: Tensor  # between `flow` and `model_flow`


def _build_observations(
    cell_parameters: Tensor, flow: Tensor, inverse_range: Tensor, valid_mask: Tensor, aperture_covariance: Tensor | None
) -> CellObservations:
    ground_logit, weight_logit, log_variance, log_aperture_scale, log_range_scale, log_range_sigma = (
        cell_parameters.clamp(-9, 9).chunk(CELL_PARAMETER_COUNT, 1)
    )
    variance = log_variance.exp() + 0.003
    covariance = torch.cat([variance, variance * 0, variance], 1)
    if aperture_covariance is not None:
        covariance = covariance + aperture_covariance * log_aperture_scale.exp()
    weight = weight_logit.sigmoid() * valid_mask * 0.1
    inverse_range = inverse_range * (log_range_scale / 4).exp()
    inverse_range_sigma = (log_range_sigma - 1.5).exp() * (inverse_range.detach() + 0.02)
    maps = flow, covariance, weight, ground_logit.sigmoid(), inverse_range, inverse_range_sigma
    return CellObservations(*(values.flatten(2) for values in maps))


class PerspectiveBranch(nn.Module):
    def __init__(self, flags: FeatureFlags) -> None:
        super().__init__()
        shape = panorama.ROWS // COARSE_STRIDE, panorama.COLUMNS // COARSE_STRIDE
        self.correlation = Correlation(shape, CORRELATION_RADIUS)
        window_size = len(self.correlation.offsets)
        self.volume_projection = nn.Conv2d(window_size, 32, 1)
        self.time_condition = TimeCondition(32) if flags.time_condition else None
        self.decoder = UNet(32 + 48 + 3, 48, 64)
        self.match_head = create_zero_init_head(48, window_size)
        self.coarse_head = create_zero_init_head(48, 2 + CELL_PARAMETER_COUNT)
        self.coarse_solver = PoseSolver(COARSE_STRIDE)
        self.residual_block = nn.Sequential(create_conv_block(48 + 3, 32, 1), create_conv_block(32, 16))
        self.blend_head = create_zero_init_head(16, 1)
        self.middle_alignment = LucasKanadeStep(stride=4)
        self.fine_alignment = LucasKanadeStep(stride=2)
        self.smoothing_block = nn.Sequential(
            create_conv_block(32 + MATCH_FEATURE_CHANNELS, 16, 1),
            create_conv_block(16, 16),
            create_conv_block(16, 16, dilation=2),
        )
        self.flow_update_head = create_zero_init_head(16, 3)
        self.confidence_block = nn.Sequential(
            create_conv_block(32 + MATCH_FEATURE_CHANNELS + 2, 32, 1), create_conv_block(32, 16)
        )
        self.fine_head = create_zero_init_head(16, CELL_PARAMETER_COUNT)
        self.fine_solver = PoseSolver(panorama.CELL_SIZE_PX)
        self.expected_inverse_range = ExpectedInverseRange()
        self.scene_flow = SceneFlow(shape, 32, ATTENTION_WIDTH, ATTENTION_LAYER_COUNT) if flags.scene_flow else None

    def _compute_soft_argmax(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the expected flow in pixels and the largest match probability."""
        probabilities = logits.permute(0, 2, 3, 1).softmax(3)
        flow = probabilities @ (self.correlation.offsets * COARSE_STRIDE)
        return flow.permute(0, 3, 1, 2), probabilities.amax(3)[:, None]

    def match_coarse(self, first: FrameFeatures, second: FrameFeatures, interval_s: Tensor) -> CoarseMatch:
        """Estimate flow and motion from the correlation volume."""
        scores = self.correlation(first.coarse, second.coarse).float()
        volume = self.volume_projection(scores)
        if self.time_condition:
            volume = self.time_condition(volume, interval_s)
        with disable_autocast(scores):
            logits = scores * 12
            raw_flow, peak_probability = self._compute_soft_argmax(logits.detach())
            match_summary = torch.cat([raw_flow / 16, peak_probability * 3], 1)
        if self.scene_flow:
            rays = self.expected_inverse_range.rays
            points = (rays / self.expected_inverse_range(frame.depth) for frame in (first, second))
            differentiable_flow, _ = self._compute_soft_argmax(logits)
            volume = volume + self.scene_flow(*points, differentiable_flow.float() / COARSE_STRIDE)
        hidden = self.decoder(torch.cat([volume, first.context, match_summary.to(volume.dtype)], 1))
        logit_update = self.match_head(hidden).float()
        flow_update, cell_parameters = self.coarse_head(hidden).float().split([2, CELL_PARAMETER_COUNT], 1)
        with disable_autocast(scores):
            flow, _ = self._compute_soft_argmax(logits + 2 * logit_update)
            flow = flow + 2 * flow_update
            inverse_range = self.expected_inverse_range(first.depth).detach()
            valid_mask = functional.avg_pool2d(first.valid_mask, 2)
            observations = _build_observations(cell_parameters, flow, inverse_range, valid_mask, None)
            inflated = observations._replace(flow_covariance=observations.flow_covariance * 4)
            solution = self.coarse_solver(inflated, iteration_count=3)
            residual = solution.residual.reshape(flow.shape).clamp(-40, 40)
            fit_quality = torch.cat([compute_symlog(residual), solution.inlier_weights.reshape(valid_mask.shape)], 1)

        # In weakly textured cells, the flow that the coarse motion predicts is the better initial value.
        residual_features = self.residual_block(torch.cat([hidden, fit_quality.to(hidden.dtype)], 1))
        blended_flow = flow.detach() - self.blend_head(residual_features).float().sigmoid() * residual
        return CoarseMatch(
            volume=volume,
            match_logits=logits,
            flow=flow,
            cell_parameters=cell_parameters,
            inverse_range=inverse_range,
            observations=observations,
            solution=solution,
            model_flow=flow - residual,
            residual_features=residual_features,
            blended_flow=blended_flow,
        )

    def match_fine(
        self, first: FrameFeatures, second: FrameFeatures, coarse: CoarseMatch, guess: InitialGuess | None
    ) -> tuple[Tensor, IntermediateOutputs]:
        """Refine the flow by Lucas-Kanade steps and solve again. Return the last hidden map and all estimates."""
        residual_features = upsample_bilinear(coarse.residual_features)
        dtype = residual_features.dtype
        initial_flow = upsample_bilinear(coarse.blended_flow)
        initial_solution = coarse.solution
        with disable_autocast(initial_flow):
            if guess:
                initial_flow, initial_solution = guess.apply_to(initial_flow, initial_solution)
            middle = self.middle_alignment(first.middle, second.middle, initial_flow)
        hidden = self.smoothing_block(torch.cat([residual_features, first.detail, middle.match_features.to(dtype)], 1))
        flow_update, blend_logit = self.flow_update_head(hidden).float().split([2, 1], 1)
        with disable_autocast(initial_flow):
            smoothed_flow = blend_linearly(initial_flow, middle.flow, (blend_logit + 1).sigmoid()) + flow_update
            fine = self.fine_alignment(first.fine, second.fine, smoothed_flow)
            model_error = compute_symlog(fine.flow - upsample_bilinear(coarse.model_flow)).detach()
        hidden = self.confidence_block(
            torch.cat([hidden, residual_features, fine.match_features.to(dtype), model_error.to(dtype)], 1)
        )
        cell_parameters = self.fine_head(hidden).float() + upsample_bilinear(coarse.cell_parameters)
        with disable_autocast(initial_flow):
            inverse_range = upsample_bilinear(coarse.inverse_range)
            observations = _build_observations(
                cell_parameters, fine.flow, inverse_range, first.valid_mask, fine.aperture_covariance
            )
            solution = self.fine_solver(observations, iteration_count=2, initial=initial_solution)
        return hidden, IntermediateOutputs(
            match_logits=coarse.match_logits,
            flows=[coarse.flow, initial_flow, middle.flow, smoothed_flow, fine.flow],
            observations=[coarse.observations, observations],
            ground_logits=[coarse.cell_parameters[:, :1], cell_parameters[:, :1]],
            solutions=[coarse.solution, solution],
        )
