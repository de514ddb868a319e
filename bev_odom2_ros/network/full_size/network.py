"""The full-size network: `paper` as it is described, and `nclt` and `oxford` as the authors' code computes them.

Parameter names are the keys of the authors' first release. A network is built for one camera, so everything that
depends only on the calibration is precomputed.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.model_format import TrainingCamera
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.full_size.depth_net import CONTEXT_CHANNELS, NECK_CHANNELS, DepthNet
from bev_odom2_ros.network.full_size.fixed_splat import CELL_SIZE_M, GRID_SIZE, FixedSplat, compute_frustum_cells
from bev_odom2_ros.network.full_size.flow_net import FlowNet, create_conv_stack
from bev_odom2_ros.network.full_size.resnet import ConcatenatingNeck, FeaturePyramid, ResNet50
from bev_odom2_ros.network.full_size.variants import VARIANTS, Variant
from bev_odom2_ros.network.layers import BandedCorrelation, Correlation, ModuleWithConstants, disable_autocast
from bev_odom2_ros.network.openvo import FisherRotation, GeometryTokens, SceneFlow, TimeCondition
from bev_odom2_ros.utils.arrays import Array

NECK_STRIDE = 16
HEAD_WINDOW = 32  # cells per side of the BEV head's input
AUGMENTATION = (1, 0, 0, 0, 1, 0, 1, 0, 0, 1, 1)  # identity augmentation: camera values 4 to 14 of 27
# The depth bins of `paper`. The released checkpoints store their own.
MIN_DEPTH_M = 1.0
DEPTH_STEP_M = 0.5
INITIAL_ROTATION_SIGMA = 0.03
_BEV_HEAD_PREFIX = ""
_PV_HEAD_PREFIX = "pvflow_"


class Backbone(nn.Module):
    frustum: Tensor  # (bins, h, w, 4): column, row, depth and 1

    def __init__(self, variant: Variant, shape: tuple[int, int]) -> None:
        super().__init__()
        self.img_backbone = ResNet50()
        self.img_neck = ConcatenatingNeck() if variant.is_released else FeaturePyramid()
        self.depth_net = DepthNet(variant.depth_bin_count, shape)
        bins, rows, columns = torch.from_numpy(np.indices((variant.depth_bin_count, *shape), np.float32))
        pixels = ((indices + 0.5) * NECK_STRIDE - 0.5 for indices in (columns, rows))
        depths = MIN_DEPTH_M + DEPTH_STEP_M * bins
        self.register_buffer("frustum", torch.stack([*pixels, depths, torch.ones_like(depths)], -1))


def _build_camera_values(camera: TrainingCamera) -> Tensor:
    return torch.tensor([*camera.intrinsics, *AUGMENTATION, *np.ravel(camera.body_from_optical).tolist()])


class FullSizeNetwork(ModuleWithConstants):
    """Load the weights first, then call `set_camera`."""

    camera_values: Tensor
    depth_gate: Tensor
    context_gate: Tensor
    image_mean: Tensor
    image_sigma: Tensor
    identity: Tensor
    rays: Tensor  # (1, 3, h, w) in optical axes, with z = 1
    points: Tensor  # (1, 2, window, window): each BEV cell's position in metres, forward and to the right

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        variant = VARIANTS[config.preset]
        variant = replace(variant, window=config.window or variant.window)
        self.config = config
        self.variant = variant
        camera = config.camera or variant.camera
        shape = camera.height // NECK_STRIDE, camera.width // NECK_STRIDE
        radius = variant.correlation_radius
        offset_count = (2 * radius + 1) ** 2
        padded_window = variant.window + 2 * radius
        has_head_norm = not variant.has_decoder_norm
        correlation_type = Correlation if variant.is_released else BandedCorrelation

        self.backbone = Backbone(variant, shape)
        self.flow_net = FlowNet(variant, 2 * offset_count)
        self.pv_correlation = Correlation(shape, (radius, radius))
        self.bev_correlation = correlation_type((padded_window, padded_window), (radius, radius))
        self.conv121_1 = create_conv_stack(variant, (32, 32), has_head_norm, 2, "replicate")
        self.conv121_2 = create_conv_stack(variant, (32, 8), has_head_norm, 1, "replicate")
        self.pvflow_conv = create_conv_stack(variant, (offset_count, 64, 32, 8), has_head_norm, 2, "replicate")
        self._add_pose_head(_BEV_HEAD_PREFIX, input_size=2048, rotation_size=2, translation_size=2)
        self._add_pose_head(_PV_HEAD_PREFIX, input_size=2 * shape[0] * shape[1], rotation_size=4, translation_size=3)
        flags = config.flags
        self.time_condition = TimeCondition(offset_count) if flags.time_condition else None
        self.geometry_tokens = GeometryTokens(CONTEXT_CHANNELS, 128, 8) if flags.geometry_tokens else None
        self.scene_flow = SceneFlow(shape, offset_count, 128, 4) if flags.scene_flow else None
        self.fisher_rotation = FisherRotation(512) if flags.fisher_rotation else None
        self.register_constant("image_mean", 255 * torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.register_constant("image_sigma", 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        self.register_constant("identity", torch.eye(3))
        # Initially both heads predict about the identity rotation, and the normalised camera values are of order 1.
        self.get_parameter("fc_output_r.bias").data[0] = 1  # the cosine
        self.get_parameter("pvflow_fc_output_r.bias").data[3] = 1  # the quaternion's w
        self.get_buffer("backbone.depth_net.bn.running_var").copy_(_build_camera_values(camera).square() + 1)

    def _add_pose_head(self, prefix: str, input_size: int, rotation_size: int, translation_size: int) -> None:
        self.add_module(f"{prefix}fc1", nn.Linear(input_size, 512))
        for suffix, output_size in (("r", rotation_size), ("t", translation_size)):
            self.add_module(f"{prefix}fc2_{suffix}", nn.Linear(512, 64))
            self.add_module(f"{prefix}fc_output_{suffix}", nn.Linear(64, output_size))

    def compute_cells(self, camera: TrainingCamera) -> Array:
        """Compute the BEV cell of each frustum point."""
        return compute_frustum_cells(
            self.backbone.frustum.numpy(),
            np.array(camera.intrinsics),
            np.array(camera.body_from_optical),
            self.variant.z_range_m,
            truncate=self.variant.is_released,
        )

    def set_camera(self, camera: TrainingCamera) -> None:
        """Precompute the rays and the splat tables, and switch to evaluation mode."""
        self.config = replace(self.config, camera=camera)
        fx, fy, cx, cy = camera.intrinsics
        u, v, _, one = self.backbone.frustum[0].unbind(-1)
        self.register_constant("camera_values", _build_camera_values(camera))
        self.register_constant("rays", torch.stack([(u - cx) / fx, (v - cy) / fy, one])[None])

        # The window, padded by the correlation radius.
        variant = self.variant
        radius = variant.correlation_radius
        left = (GRID_SIZE - variant.window) // 2
        top = left if variant.window_top_row is None else variant.window_top_row
        offsets = np.arange(-radius, variant.window + radius)
        row, column = np.meshgrid(top + offsets, left + offsets, indexing="ij")
        rotated_cells = GRID_SIZE * column + GRID_SIZE - 1 - row
        if variant.is_released:
            # The authors keep only the half of the grid that the camera faces. They crop the lifted PV volume
            # without rotating it, so their two volumes are not aligned.
            half_size = GRID_SIZE // 2
            bev_cells = np.where(row // half_size == top // half_size, rotated_cells, -1)
            pv_cells = GRID_SIZE * row + column
        else:
            bev_cells = np.where((row // GRID_SIZE == 0) & (column // GRID_SIZE == 0), rotated_cells, -1)
            pv_cells = bev_cells
        unpadded = slice(radius, -radius)
        frustum_cells = self.compute_cells(camera)
        self.splat = FixedSplat(frustum_cells, bev_cells)
        self.pv_splat = FixedSplat(frustum_cells, pv_cells[unpadded, unpadded])
        points = np.stack([GRID_SIZE / 2 - row, column - GRID_SIZE / 2]) * CELL_SIZE_M
        self.register_constant("points", points[None, :, unpadded, unpadded])
        self.eval()

    def train(self, mode: bool = True) -> "FullSizeNetwork":
        """Also refresh the camera gates, which are constants in evaluation mode."""
        super().train(mode)
        self.backbone.depth_net.bn.eval()  # a single camera has no batch statistics
        with torch.no_grad():
            depth_gate, context_gate = self.backbone.depth_net.compute_gates(self.camera_values)
        self.register_constant("depth_gate", depth_gate)
        self.register_constant("context_gate", context_gate)
        return self

    def _compute_expected_depth(self, distribution: Tensor) -> Tensor:
        _, _, bin_depths_m, _ = self.backbone.frustum.unbind(-1)
        return (distribution * bin_depths_m).sum(1, keepdim=True)

    def encode_frame(self, image: Tensor) -> dict[str, Tensor]:
        """Compute the outputs of the frame graph. `image` (b, rows, columns, 3) is RGB in [0, 255]."""
        normalised = (image.permute(0, 3, 1, 2) - self.image_mean) / self.image_sigma
        neck = self.backbone.img_neck(self.backbone.img_backbone(normalised))
        depth_net = self.backbone.depth_net
        gates = depth_net.compute_gates(self.camera_values) if self.training else (self.depth_gate, self.context_gate)
        depth, context = depth_net(neck, *gates)
        if self.geometry_tokens:
            context = context + self.geometry_tokens(self.rays, self._compute_expected_depth(depth))
        with disable_autocast(image):
            outputs = neck.float(), depth, self.splat(context.float(), depth)
        return dict(zip(model_format.FULL_SIZE_FRAME_OUTPUTS, outputs, strict=True))

    def _run_pose_head(self, prefix: str, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the unit-norm rotation parameters, the translation in metres, and the hidden features."""

        def run_layer(name: str, inputs: Tensor) -> Tensor:
            output: Tensor = self.get_submodule(prefix + name)(inputs)
            return output

        with disable_autocast(maps):
            hidden = functional.leaky_relu(run_layer("fc1", maps.float().flatten(1)))
            rotation = run_layer("fc_output_r", functional.leaky_relu(run_layer("fc2_r", hidden))).tanh()
            translation = run_layer("fc_output_t", functional.leaky_relu(run_layer("fc2_t", hidden))).tanh()
        return functional.normalize(rotation), translation * self.variant.max_translation_m, hidden

    def _compute_pv_volume(
        self, earlier: dict[str, Tensor], later: dict[str, Tensor], interval_s: Tensor | None
    ) -> Tensor:
        scores: Tensor = self.pv_correlation(earlier["neck"], later["neck"])
        volume = scores if self.variant.is_released else scores / NECK_CHANNELS**0.5
        if self.time_condition:
            volume = self.time_condition(volume, interval_s)
        if self.scene_flow:
            probabilities = (scores / NECK_CHANNELS**0.5).permute(0, 2, 3, 1).softmax(3)
            flow = (probabilities @ self.pv_correlation.offsets).permute(0, 3, 1, 2)
            points = (self.rays * self._compute_expected_depth(frame["depth"]) for frame in (earlier, later))
            volume = volume + self.scene_flow(*points, flow)
        return volume

    def _convert_quaternion_to_matrix(self, quaternion: Tensor) -> Tensor:
        x, y, z, w = quaternion.unbind(1)
        zero = x * 0
        with disable_autocast(quaternion):
            skew = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], 1).reshape(-1, 3, 3)
            return self.identity + 2 * (w[:, None, None] * skew + skew @ skew)

    def match_frames(
        self, earlier: dict[str, Tensor], later: dict[str, Tensor], interval_s: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Estimate the transforms of a static point from the earlier body frame to the later one, and the BEV flow."""
        unpadded = slice(self.variant.correlation_radius, -self.variant.correlation_radius)
        with disable_autocast(earlier["neck"]):
            pv_volume = self._compute_pv_volume(earlier, later, interval_s)
            bev_volume = self.bev_correlation(earlier["bev"], later["bev"])[:, :, unpadded, unpadded]
            lifted = self.pv_splat(pv_volume, earlier["depth"]) if self.config.flags.pv_fusion else bev_volume * 0
        decoded = self.flow_net(torch.cat([bev_volume, lifted], 1))
        pooling = self.variant.window // HEAD_WINDOW
        pooled = functional.avg_pool2d(decoded, pooling) if pooling > 1 else decoded
        rotation, translation, _ = self._run_pose_head(_BEV_HEAD_PREFIX, self.conv121_2(self.conv121_1(pooled)))
        quaternion, pv_translation, pv_hidden = self._run_pose_head(_PV_HEAD_PREFIX, self.pvflow_conv(pv_volume))
        outputs = {
            model_format.PLANAR_ROTATION: rotation,
            model_format.PLANAR_TRANSLATION: translation,
            model_format.BEV_FLOW: self.flow_net.outc(decoded).float(),
            model_format.PV_TRANSLATION: pv_translation,
            model_format.PV_ROTATION: self._convert_quaternion_to_matrix(quaternion),
        }
        if self.fisher_rotation:
            sigmas = pv_translation.detach() * 0 + INITIAL_ROTATION_SIGMA
            mode, precision = self.fisher_rotation(pv_hidden, outputs[model_format.PV_ROTATION], sigmas)
            outputs |= {model_format.PV_ROTATION: mode, model_format.ROTATION_PRECISION: precision}
        return outputs

    def run_pair_graph(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Compute the outputs of the pair graph."""
        earlier, later = (
            {name: inputs[prefix + name] for name in model_format.FULL_SIZE_FRAME_OUTPUTS}
            for prefix in model_format.FRAME_PREFIXES
        )
        return self.match_frames(earlier, later, inputs[model_format.INTERVAL])

    def create_example_inputs(self) -> dict[str, Tensor]:
        """Create inputs of the frame graph, for tracing."""
        camera = self.config.camera or self.variant.camera
        return {model_format.IMAGE: torch.zeros(1, camera.height, camera.width, 3)}
