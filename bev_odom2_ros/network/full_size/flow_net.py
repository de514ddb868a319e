"""The U-Net that decodes the BEV correlation volumes. Attribute names are the keys of the released checkpoints."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from bev_odom2_ros.network.full_size.variants import Variant


def create_conv_stack(
    variant: Variant,
    channels: tuple[int, ...],
    has_norm: bool,
    first_stride: int = 1,
    padding_mode: Literal["zeros", "replicate"] = "zeros",
) -> nn.Sequential:
    """Create a 3 x 3 convolution with activation between each two consecutive `channels`."""
    layers = nn.Sequential()
    for index, (input_channels, output_channels) in enumerate(pairwise(channels)):
        stride = first_stride if index == 0 else 1
        layers.append(nn.Conv2d(input_channels, output_channels, 3, stride, 1, padding_mode=padding_mode))
        if has_norm:
            layers.append(nn.BatchNorm2d(output_channels))
        layers.append(nn.LeakyReLU(variant.negative_slope) if variant.negative_slope else nn.ReLU())
    return layers


class FlowNet(nn.Module):
    """`forward` returns the decoded features, and `outc` maps them to the BEV flow."""

    def __init__(self, variant: Variant, input_channels: int) -> None:
        super().__init__()

        def create_block(*channels: int, has_norm: bool = True) -> nn.Sequential:
            block = nn.Sequential()
            block.double_conv = create_conv_stack(variant, channels, has_norm)
            return block

        hidden_channels = (2 * input_channels, input_channels) if variant.is_released else (64,)
        self.inc = create_block(input_channels, *hidden_channels, 32)
        self.down1, self.down2, self.down3 = (
            nn.Sequential(nn.MaxPool2d(2), create_block(width, 2 * width, 2 * width)) for width in (32, 64, 128)
        )
        self.up1, self.up2, self.up3 = (nn.ConvTranspose2d(width, width, 2, 2) for width in (256, 128, 64))
        self.conv_up1, self.conv_up2, self.conv_up3 = (
            create_block(3 * width, width, width, has_norm=variant.has_decoder_norm) for width in (128, 64, 32)
        )
        self.outc = nn.Conv2d(32, 2, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        skips = [self.inc(volumes)]
        for down_block in (self.down1, self.down2, self.down3):
            skips.append(down_block(skips[-1]))
        maps: Tensor = skips.pop()
        for upsample, block in ((self.up1, self.conv_up1), (self.up2, self.conv_up2), (self.up3, self.conv_up3)):
            maps = block(torch.cat([upsample(maps), skips.pop()], 1))
        return maps
