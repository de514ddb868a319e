"""The camera-aware depth and context network. Attribute names are the keys of the released checkpoints."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.network.layers import ModuleWithConstants, create_conv_block, disable_autocast

NECK_CHANNELS = 512
CONTEXT_CHANNELS = 80
CAMERA_VALUE_COUNT = 27


def _create_named_sequence(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _create_atrous_branch(kernel: int, dilation: int) -> nn.Sequential:
    convolution, norm, activation = create_conv_block(NECK_CHANNELS, NECK_CHANNELS, kernel, dilation)
    return _create_named_sequence(atrous_conv=convolution, bn=norm, relu=activation)


def _create_camera_mlp() -> nn.Sequential:
    return _create_named_sequence(
        fc1=nn.Linear(CAMERA_VALUE_COUNT, NECK_CHANNELS), relu=nn.ReLU(), fc2=nn.Linear(NECK_CHANNELS, NECK_CHANNELS)
    )


def _create_squeeze_excitation() -> nn.Sequential:
    return _create_named_sequence(
        conv_reduce=nn.Conv2d(NECK_CHANNELS, NECK_CHANNELS, 1),
        relu=nn.ReLU(),
        conv_expand=nn.Conv2d(NECK_CHANNELS, NECK_CHANNELS, 1),
    )


class ResidualBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, _ = create_conv_block(NECK_CHANNELS, NECK_CHANNELS)
        self.conv2, self.bn2, _ = create_conv_block(NECK_CHANNELS, NECK_CHANNELS)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(maps)).relu_()
        return torch.relu_(self.bn2(self.conv2(hidden)) + maps)


class AtrousSpatialPyramidPooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.aspp1 = _create_atrous_branch(kernel=1, dilation=1)
        self.aspp2 = _create_atrous_branch(kernel=3, dilation=6)
        self.aspp3 = _create_atrous_branch(kernel=3, dilation=12)
        self.aspp4 = _create_atrous_branch(kernel=3, dilation=18)
        self.global_avg_pool = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), *create_conv_block(NECK_CHANNELS, NECK_CHANNELS, 1)
        )
        self.conv1, self.bn1, _ = create_conv_block(5 * NECK_CHANNELS, NECK_CHANNELS, 1)

    def forward(self, maps: Tensor) -> Tensor:
        branches = [branch(maps) for branch in (self.aspp1, self.aspp2, self.aspp3, self.aspp4)]
        return torch.relu_(self.bn1(self.conv1(torch.cat([*branches, self.global_avg_pool(maps).expand_as(maps)], 1))))


class DeformableConvolution(ModuleWithConstants):
    """A grouped deformable 3 x 3 convolution as one 4-D grid sample and a matrix product, which needs no plugin."""

    GROUP_COUNT = 4
    tap_positions: Tensor  # (9, cells, 2) as (row, column)
    grid_units_per_cell: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(NECK_CHANNELS, NECK_CHANNELS // self.GROUP_COUNT, 3, 3) / 30)
        self.conv_offset = nn.Conv2d(NECK_CHANNELS, 18, 3, padding=1)
        cells = torch.cartesian_prod(*map(torch.arange, shape))
        kernel_offsets = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
        self.register_constant("tap_positions", kernel_offsets[:, None] + cells + 0.5)
        self.register_constant("grid_units_per_cell", 2 / torch.tensor(shape))

    def forward(self, maps: Tensor) -> Tensor:
        tap_count, cell_count, _ = self.tap_positions.shape
        offsets = self.conv_offset(maps).float().reshape(-1, tap_count, 2, cell_count).transpose(2, 3)
        with disable_autocast(maps):
            row, column = ((self.tap_positions + offsets) * self.grid_units_per_cell - 1).chunk(2, 3)
            grid = torch.cat([column, row], 3)
            samples = functional.grid_sample(maps.float().contiguous(), grid, align_corners=False)
        weights = self.weight.reshape(self.GROUP_COUNT, NECK_CHANNELS // self.GROUP_COUNT, -1)
        return (weights @ samples.reshape(-1, self.GROUP_COUNT, weights.shape[2], cell_count)).reshape(maps.shape)


class DepthNet(nn.Module):
    def __init__(self, depth_bin_count: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.reduce_conv = nn.Sequential(
            nn.Conv2d(NECK_CHANNELS, NECK_CHANNELS, 3, padding=1), nn.BatchNorm2d(NECK_CHANNELS), nn.ReLU(inplace=True)
        )
        self.context_conv = nn.Conv2d(NECK_CHANNELS, CONTEXT_CHANNELS, 1)
        self.bn = nn.BatchNorm1d(CAMERA_VALUE_COUNT)
        self.depth_mlp = _create_camera_mlp()
        self.context_mlp = _create_camera_mlp()
        self.depth_se = _create_squeeze_excitation()
        self.context_se = _create_squeeze_excitation()
        self.depth_conv = nn.Sequential(
            ResidualBlock(),
            ResidualBlock(),
            ResidualBlock(),
            AtrousSpatialPyramidPooling(),
            DeformableConvolution(shape),
            nn.Conv2d(NECK_CHANNELS, depth_bin_count, 1),
        )

    def compute_gates(self, camera_values: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the channel gates of the depth and the context branch, which depend only on the calibration."""
        normalised = self.bn(camera_values[None])
        depth_gate = self.depth_se(self.depth_mlp(normalised)[..., None, None]).sigmoid()
        context_gate = self.context_se(self.context_mlp(normalised)[..., None, None]).sigmoid()
        return depth_gate, context_gate

    def forward(self, neck: Tensor, depth_gate: Tensor, context_gate: Tensor) -> tuple[Tensor, Tensor]:
        """Return the depth distribution and the context features."""
        shared = self.reduce_conv(neck)
        return self.depth_conv(shared * depth_gate).float().softmax(1), self.context_conv(shared * context_gate)
