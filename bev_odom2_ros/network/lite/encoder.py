"""The part of `lite` that runs once per frame."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.network.layers import (
    ModuleWithConstants,
    UNet,
    compute_channel_softmax,
    create_conv_block,
    create_zero_init_head,
    disable_autocast,
    upsample_bilinear,
)
from bev_odom2_ros.network.lite import bev
from bev_odom2_ros.network.openvo import GeometryTokens

COARSE_STRIDE = 8  # of the perspective-view correlation
ATTENTION_WIDTH = 32
ATTENTION_LAYER_COUNT = 2


class FrameFeatures(NamedTuple):
    """One encoded frame, in the order of `model_format.LITE_FRAME_OUTPUTS`."""

    fine: Tensor  # stride 2, for alignment; the last channel is the validity mask
    middle: Tensor  # stride 4, for alignment; the last channel is the validity mask
    coarse: Tensor  # stride 8, L2-normalised, for correlation
    context: Tensor  # stride 8
    detail: Tensor  # stride 4
    depth: Tensor  # stride 8: a distribution over the depth bins
    bev: Tensor

    @property
    def valid_mask(self) -> Tensor:
        """(b, 1, h, w) at stride 4: 1 inside the real camera's field of view."""
        return self.middle[:, -1:]


def _normalise_image(image: Tensor, mask: Tensor) -> Tensor:
    """Return three nearly exposure-invariant channels: local contrast, zero-mean intensity and `mask`."""
    intensity = (image / 255 + 0.04).sqrt()
    moments = functional.avg_pool2d(torch.cat([intensity * mask, intensity * intensity * mask, mask], 1), 4)
    first_moment, second_moment, valid_fraction = functional.avg_pool2d(moments, 3, 1, 1).chunk(3, 1)
    mean = first_moment / (valid_fraction + 1e-4)
    inverse_sigma = ((second_moment / (valid_fraction + 1e-4) - mean * mean).abs() + 1e-4).rsqrt()
    local_mean, local_gain = upsample_bilinear(torch.cat([mean, inverse_sigma], 1), 4).chunk(2, 1)
    global_mean = first_moment.sum((2, 3), keepdim=True) / (valid_fraction.sum((2, 3), keepdim=True) + 1e-4)
    contrast = ((intensity - local_mean) * local_gain).clamp(-4, 4)
    return torch.cat([contrast * mask, (intensity - global_mean) * 4 * mask, mask], 1)


class ExpectedInverseRange(ModuleWithConstants):
    """Maps a depth distribution to the expected inverse range along each coarse cell's unit ray."""

    rays: Tensor  # (1, 3, h, w)
    bin_inverse_ranges: Tensor  # horizontal
    horizontal_norm: Tensor  # of each ray

    def __init__(self) -> None:
        super().__init__()
        rays = panorama.compute_rays(panorama.compute_cell_centres(COARSE_STRIDE))
        bins = torch.arange(bev.DEPTH_BIN_COUNT)[:, None, None]
        self.register_constant("rays", np.moveaxis(rays, -1, 0)[None])
        self.register_constant("bin_inverse_ranges", (-bins * bev.LOG_BIN_SPACING).exp() / bev.MIN_RANGE)
        self.register_constant("horizontal_norm", self.rays[:, :2].norm(dim=1, keepdim=True))

    def forward(self, depth: Tensor) -> Tensor:
        return (depth * self.bin_inverse_ranges).sum(1, keepdim=True) * self.horizontal_norm


class Encoder(ModuleWithConstants):
    position_encoding: Tensor
    ground_prior: Tensor  # depth logits that peak where each ray meets the ground plane

    def __init__(self, flags: FeatureFlags) -> None:
        super().__init__()
        self.stride2_block = create_conv_block(3, 16, 4)
        self.stride4_block = nn.Sequential(create_conv_block(16, 32, 4), create_conv_block(32, 32))
        self.stride8_block = nn.Sequential(create_conv_block(32, 48, 4), create_conv_block(48, 48))
        self.position_embedding = nn.Conv2d(3, 48, 1)
        self.context_unet = UNet(48, 48, 64)
        self.field_of_view_gate = nn.Sequential(
            nn.Linear((panorama.ROWS + panorama.COLUMNS) // COARSE_STRIDE, 32), nn.ReLU(), nn.Linear(32, 48)
        )
        self.fine_projection = nn.Conv2d(16, 4, 1, bias=False)
        self.middle_projection = nn.Conv2d(32, 11, 1, bias=False)
        self.coarse_projection = nn.Conv2d(48, 32, 3, padding=1)
        self.detail_projection = create_conv_block(32, 16, 1)
        self.depth_head = create_zero_init_head(48, bev.DEPTH_BIN_COUNT)
        self.bev_projection = nn.Conv2d(48, 8, 1)
        self.splat = bev.PolarSplat()
        self.expected_inverse_range = ExpectedInverseRange()
        self.geometry_tokens = (
            GeometryTokens(48, ATTENTION_WIDTH, ATTENTION_LAYER_COUNT) if flags.geometry_tokens else None
        )

        _, ray_y, ray_z = self.expected_inverse_range.rays.chunk(3, 1)
        self.register_constant("position_encoding", torch.cat([ray_y.abs(), ray_z, (8 * ray_z).tanh()], 1) * 3)
        ground_bin = bev.convert_range_to_bin(self.expected_inverse_range.horizontal_norm / (-ray_z).clamp(min=0.03))
        bins_past_ground = torch.arange(bev.DEPTH_BIN_COUNT)[:, None, None] - ground_bin
        below_ground_penalty = bins_past_ground.clamp(min=0).square().clamp(max=12)
        self.register_constant("ground_prior", -below_ground_penalty - (-bins_past_ground).clamp(0, 3))

    def forward(self, image: Tensor, mask: Tensor) -> FrameFeatures:
        """`image` (b, 1, rows, columns) is in [0, 255]; `mask` is 1 inside the real camera's field of view."""
        with disable_autocast(image):
            normalised = _normalise_image(image, mask)
            mask_stride2 = (functional.avg_pool2d(mask, 4, 2, 1) > 0.99).float()
            mask_stride4 = (functional.avg_pool2d(mask_stride2, 2) > 0.99).float()
            mask_stride8 = functional.avg_pool2d(mask_stride4, 2)
        stride2 = self.stride2_block(normalised.contiguous(memory_format=torch.channels_last))
        stride4 = self.stride4_block(stride2)
        stride8 = self.stride8_block(stride4)
        # All cameras are warped to one virtual camera, so they differ only in their field of view.
        field_of_view = torch.cat([mask_stride8.mean(3), mask_stride8.mean(2)], 2).flatten(1)
        gate = 2 * self.field_of_view_gate(field_of_view).sigmoid()[..., None, None]
        context = self.context_unet(stride8 * gate + self.position_embedding(self.position_encoding))
        depth = compute_channel_softmax(self.depth_head(context).float() + self.ground_prior)
        if self.geometry_tokens:
            ranges = 1 / self.expected_inverse_range(depth)
            context = context + self.geometry_tokens(self.expected_inverse_range.rays, ranges)
        return FrameFeatures(
            fine=torch.cat([self.fine_projection(stride2).float(), mask_stride2], 1),
            middle=torch.cat([self.middle_projection(stride4).float(), mask_stride4], 1),
            coarse=functional.normalize(self.coarse_projection(stride8).float(), eps=1e-4) * (mask_stride8 > 0),
            context=context,
            detail=self.detail_projection(stride4),
            depth=depth,
            bev=functional.normalize(self.splat(self.bev_projection(context) * mask_stride8, depth), eps=0.1),
        )
