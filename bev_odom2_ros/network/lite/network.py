"""The `lite` network: `Encoder` runs once per frame and `Matcher` once per pair.

Both work on the virtual camera's panorama, with lengths in camera heights. Geometry stays in float32 under mixed
precision.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import bev_grid, panorama
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.layers import Correlation, UNet, compute_arctangent, create_zero_init_head, disable_autocast
from bev_odom2_ros.network.lite import bev
from bev_odom2_ros.network.lite.encoder import Encoder, FrameFeatures
from bev_odom2_ros.network.lite.initial_guess import InitialGuess
from bev_odom2_ros.network.lite.perspective import IntermediateOutputs, PerspectiveBranch
from bev_odom2_ros.network.lite.pose_solver import PARAMETER_COUNT, PoseSolution
from bev_odom2_ros.network.openvo import FisherRotation

BEV_CORRELATION_RADIUS = (3, 3)
BEV_YAW_SIGMA = 0.01  # radians; the BEV flow corrects yaw where the PV head's sigma exceeds this
NO_GUESS_STRIDE = 4  # every 4th training pair has no initial guess, so first iterations on long steps are trained too


class PairEstimate(NamedTuple):
    """The estimate for one pair, in the order of `model_format.LITE_PAIR_OUTPUTS`. Maps are in the first frame."""

    motion: Tensor  # (b, 3): dx, dy, dyaw of the camera
    sigma: Tensor  # (b, 3)
    overlap: Tensor  # (b, 1): logit that the frames show the same scene
    rotation: Tensor  # (b, 3, 3), from the PV head
    translation: Tensor  # (b, 3), from the PV head
    flow: Tensor  # (b, 2, h, w), pixels
    ground: Tensor  # (b, 1, h, w): logit of static ground
    bev_flow: Tensor  # (b, 2, side, side)
    bev_weights: Tensor  # (b, 1, side, side), summing to 1


class Matcher(nn.Module):
    """Fuses the PV and BEV correlations in the bird's-eye view, and fits the motion to the resulting flow."""

    def __init__(self, flags: FeatureFlags) -> None:
        super().__init__()
        self.use_pv_fusion = flags.pv_fusion
        self.perspective = PerspectiveBranch(flags)
        self.correlation = Correlation((bev_grid.CELLS_PER_SIDE, bev_grid.CELLS_PER_SIDE), BEV_CORRELATION_RADIUS)
        self.lift_projection = nn.Conv2d(32 + 16 + 1, 15, 1)
        self.splat = bev.PolarSplat()
        self.fusion_unet = UNet(len(self.correlation.offsets) + 15, 16, 32)
        self.flow_head = create_zero_init_head(16, 4)
        self.planar_flow = bev.PlanarFlow()
        self.uncertainty_head = nn.Sequential(nn.Linear(16 + 16 + PARAMETER_COUNT + 5, 48), nn.ReLU(), nn.Linear(48, 4))
        self.fisher_rotation = FisherRotation(16 + PARAMETER_COUNT) if flags.fisher_rotation else None

    def forward(
        self, first: FrameFeatures, second: FrameFeatures, interval_s: Tensor, guess: InitialGuess
    ) -> tuple[PairEstimate, IntermediateOutputs]:
        coarse = self.perspective.match_coarse(first, second, interval_s)
        hidden, intermediates = self.perspective.match_fine(first, second, coarse, guess)
        solution = intermediates.solutions[-1]
        valid_mask = first.valid_mask
        pv_features = torch.cat([hidden.float(), solution.inlier_weights.reshape(valid_mask.shape)], 1) * valid_mask
        fused = self._fuse_volumes(first, second, coarse.volume, pv_features)
        flow_parameters = self.flow_head(fused).float()
        with disable_autocast(flow_parameters):
            pooled_pv_features = pv_features.sum((2, 3))[:, 1:] / (valid_mask.sum((2, 3)) + 1)
            if self.fisher_rotation:
                fisher_inputs = torch.cat([pooled_pv_features, solution.sigmas.log() / 4 + 1], 1)
                rotation, precision = self.fisher_rotation(fisher_inputs, solution.rotation, solution.sigmas[:, :3])
                solution = solution._replace(rotation=rotation)
                intermediates = intermediates._replace(precision=precision)
            motion, bev_flow, bev_weights = self._fit_planar_motion(flow_parameters, solution)
            pooled_features = torch.cat([pooled_pv_features, fused.float().mean((2, 3))], 1)
            sigma, overlap_logit = self._predict_uncertainty(pooled_features, motion, coarse.solution, solution)
        estimate = PairEstimate(
            motion=motion,
            sigma=sigma,
            overlap=overlap_logit,
            rotation=solution.rotation,
            translation=solution.translation,
            flow=intermediates.flows[-1],
            ground=intermediates.ground_logits[-1],
            bev_flow=bev_flow,
            bev_weights=bev_weights,
        )
        return estimate, intermediates

    def _fuse_volumes(self, first: FrameFeatures, second: FrameFeatures, volume: Tensor, pv_features: Tensor) -> Tensor:
        lifted = self.lift_projection(torch.cat([volume, functional.avg_pool2d(pv_features, 2).to(volume.dtype)], 1))
        if not self.use_pv_fusion:
            lifted = lifted * 0
        volumes = torch.cat([self.correlation(first.bev, second.bev), self.splat(lifted, first.depth.detach())], 1)
        fused: Tensor = self.fusion_unet(volumes.contiguous(memory_format=torch.channels_last))
        return fused

    def _fit_planar_motion(self, flow_parameters: Tensor, solution: PoseSolution) -> tuple[Tensor, Tensor, Tensor]:
        """Return motion, BEV flow and weights. The BEV corrections to `solution` are proportional to its sigmas."""
        scale_update, translation_update, weight_logits = flow_parameters.split([1, 2, 1], 1)
        _, yaw_sigma, translation_sigma, _ = solution.sigmas[..., None, None].split([2, 1, 2, 4], 1)
        forward_x, forward_y, _ = solution.rotation[:, :, :1, None].split(1, 1)
        yaw = compute_arctangent(forward_y / forward_x.clamp(min=0.1))
        translation = solution.translation[:, :2, None, None] * (1 + 0.1 * scale_update)
        flow = self.planar_flow.compute_flow(translation + translation_sigma.clamp(max=0.5) * translation_update, yaw)
        weights = weight_logits.flatten(1).softmax(1).reshape(weight_logits.shape)
        yaw_gain = yaw_sigma.square() / (yaw_sigma.square() + BEV_YAW_SIGMA**2)
        return self.planar_flow.fit_motion(flow, weights, yaw, yaw_gain), flow, weights

    def _predict_uncertainty(
        self, pooled_features: Tensor, motion: Tensor, coarse_solution: PoseSolution, solution: PoseSolution
    ) -> tuple[Tensor, Tensor]:
        """Return the sigmas of `motion`, as learned multiples of the solver's, and the overlap logit."""
        disagreement = (coarse_solution.translation - solution.translation)[:, :2].abs()
        magnitudes = torch.cat([solution.sigmas, motion.abs(), disagreement], 1).detach()
        outputs = self.uncertainty_head(torch.cat([pooled_features, (magnitudes + 1e-5).log() / 4 + 1], 1))
        log_sigma_scale, overlap_logit = outputs.split([3, 1], 1)
        _, yaw_sigma, translation_sigma, _ = solution.sigmas.split([2, 1, 2, 4], 1)
        return (torch.cat([translation_sigma, yaw_sigma], 1) + 1e-5) * log_sigma_scale.clamp(-6, 6).exp(), overlap_logit


class LiteNetwork(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config.flags)
        self.matcher = Matcher(config.flags)

    def forward(
        self, images: Tensor, mask: Tensor, interval_s: Tensor
    ) -> tuple[PairEstimate, IntermediateOutputs, FrameFeatures]:
        """Run two iterations on `images` (b, 2, 1, rows, columns). The features returned are the first frames'."""
        features = self.encoder(images.transpose(0, 1).flatten(0, 1), mask.repeat(2, 1, 1, 1))
        first, second = (FrameFeatures(*half) for half in zip(*(maps.chunk(2) for maps in features), strict=True))
        with torch.no_grad():
            coarse = self.matcher.perspective.match_coarse(first, second, interval_s)
            _, intermediates = self.matcher.perspective.match_fine(first, second, coarse, None)
            guess = intermediates.build_next_guess()
            if self.training:
                guess.pose[::NO_GUESS_STRIDE].zero_()
        estimate, intermediates = self.matcher(first, second, interval_s, guess)
        return estimate, intermediates, first

    def encode_frame(self, image: Tensor, mask: Tensor) -> dict[str, Tensor]:
        """Compute the outputs of the frame graph."""
        return dict(zip(model_format.LITE_FRAME_OUTPUTS, self.encoder(image, mask), strict=True))

    def run_pair_graph(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Compute the outputs of the pair graph: the next guess, and the estimate with probabilities for logits."""
        first, second = (
            FrameFeatures(*(inputs[prefix + name] for name in model_format.LITE_FRAME_OUTPUTS))
            for prefix in model_format.FRAME_PREFIXES
        )
        guess = InitialGuess(inputs[model_format.GUESS_FLOW], inputs[model_format.GUESS_POSE])
        estimate, intermediates = self.matcher(first, second, inputs[model_format.INTERVAL], guess)
        estimate = estimate._replace(overlap=estimate.overlap.sigmoid(), ground=estimate.ground.sigmoid())
        names = (*model_format.NEXT_GUESS_OUTPUTS.values(), *model_format.LITE_PAIR_OUTPUTS)
        return dict(zip(names, (*intermediates.build_next_guess(), *estimate), strict=True))

    def create_example_inputs(self) -> dict[str, Tensor]:
        """Create inputs of the frame graph, for tracing."""
        image, mask = torch.ones(2, 1, 1, panorama.ROWS, panorama.COLUMNS)
        return {model_format.IMAGE: image, model_format.MASK: mask}
