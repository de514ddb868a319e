"""ResNet-50 and its two necks. Attribute names are the keys of the released checkpoints."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.network.layers import create_conv_block


class Bottleneck(nn.Module):
    def __init__(self, input_channels: int, width: int, stride: int) -> None:
        super().__init__()
        output_channels = 4 * width
        self.conv1 = nn.Conv2d(input_channels, width, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = nn.Conv2d(width, output_channels, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(output_channels)
        self.downsample = nn.Sequential()
        if input_channels != output_channels:
            self.downsample.append(nn.Conv2d(input_channels, output_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(output_channels))

    def forward(self, maps: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(maps)).relu_()
        hidden = self.bn2(self.conv2(hidden)).relu_()
        return torch.relu_(self.bn3(self.conv3(hidden)) + self.downsample(maps))


def _create_stage(input_channels: int, width: int, block_count: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        Bottleneck(input_channels, width, stride), *(Bottleneck(4 * width, width, 1) for _ in range(block_count - 1))
    )


class ResNet50(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = _create_stage(64, 64, block_count=3, stride=1)
        self.layer2 = _create_stage(256, 128, block_count=4, stride=2)
        self.layer3 = _create_stage(512, 256, block_count=6, stride=2)
        self.layer4 = _create_stage(1024, 512, block_count=3, stride=2)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the feature maps at strides 4, 8, 16 and 32."""
        maps = functional.max_pool2d(self.bn1(self.conv1(image)).relu_(), 3, 2, 1)
        levels = []
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            maps = stage(maps)
            levels.append(maps)
        return levels


class ConcatenatingNeck(nn.Module):
    """The neck of the released networks: resamples the four levels to stride 16 and concatenates them."""

    def __init__(self) -> None:
        super().__init__()
        levels = (nn.Conv2d, 256, 4), (nn.Conv2d, 512, 2), (nn.ConvTranspose2d, 1024, 1), (nn.ConvTranspose2d, 2048, 2)
        self.deblocks = nn.ModuleList(
            nn.Sequential(
                layer_type(channels, 128, stride, stride, bias=False),
                nn.BatchNorm2d(128, eps=1e-3),
                nn.ReLU(inplace=True),
            )
            for layer_type, channels, stride in levels
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        return torch.cat([block(level) for block, level in zip(self.deblocks, levels, strict=True)], 1)


class FeaturePyramid(nn.Module):
    """The neck of `paper`: a feature pyramid network (FPN) whose levels are resampled to stride 16 and concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(channels, 128, 1) for channels in (256, 512, 1024, 2048))
        self.output_layer = nn.ModuleList(create_conv_block(128, 128, kernel) for kernel in (4, 4, 3, 3))

    def forward(self, levels: list[Tensor]) -> Tensor:
        stride4, stride8, stride16, stride32 = (layer(level) for layer, level in zip(self.lateral, levels, strict=True))
        upsampled_stride32 = functional.interpolate(stride32, scale_factor=2.0)
        stride16 = stride16 + upsampled_stride32
        stride8 = stride8 + functional.interpolate(stride16, scale_factor=2.0)
        stride4 = stride4 + functional.interpolate(stride8, scale_factor=2.0)
        merged = functional.avg_pool2d(stride4, 2), stride8, stride16, upsampled_stride32
        return torch.cat([layer(level) for layer, level in zip(self.output_layer, merged, strict=True)], 1)
