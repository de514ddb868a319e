"""Layers shared by all presets. Feature maps are (batch, channels, rows, columns)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.utils.arrays import Array


class ModuleWithConstants(nn.Module):
    """A module with non-persistent buffers, which move with it between devices and are not in its state dict."""

    def register_constant(self, name: str, value: Array | Tensor) -> None:
        tensor = torch.as_tensor(value).contiguous()
        self.register_buffer(name, tensor.float() if tensor.is_floating_point() else tensor, persistent=False)


def create_conv_block(input_channels: int, output_channels: int, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    """Create convolution, batch norm and ReLU. An even `kernel` has stride 2, which keeps the output centred."""
    stride = 1 if kernel % 2 else 2
    padding = dilation * (kernel - 1) // 2
    convolution = nn.Conv2d(input_channels, output_channels, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True))


def create_zero_init_head(input_channels: int, output_channels: int, gain: float = 0.05) -> nn.Conv2d:
    """Create a 1 x 1 output layer with its initial weights scaled by `gain`: training starts from the geometry."""
    head = nn.Conv2d(input_channels, output_channels, 1)
    for parameter in head.parameters():
        parameter.data *= gain
    return head


def disable_autocast(tensor: Tensor) -> torch.autocast:
    """Return a context that keeps geometry in float32 on the device of `tensor` under mixed precision."""
    return torch.autocast(tensor.device.type, enabled=False)


def upsample_bilinear(maps: Tensor, factor: float = 2) -> Tensor:
    return functional.interpolate(maps, scale_factor=float(factor), mode="bilinear")


def compute_symlog(values: Tensor) -> Tensor:
    """Compute sign(x) log(1 + |x|)."""
    return values.sign() * (values.abs() + 1).log()


def sum_channels(maps: Tensor) -> Tensor:
    """Sum over axis 1 as a matrix product, which ONNX Runtime computes several times faster than ReduceSum."""
    batch_size, channel_count, row_count, column_count = maps.shape
    return (maps.new_ones(1, channel_count) @ maps.flatten(2)).reshape(batch_size, 1, row_count, column_count)


def compute_channel_softmax(logits: Tensor) -> Tensor:
    """Compute the softmax over axis 1. ONNX Runtime's Softmax is slow on any axis but the last."""
    exponentials = (logits - logits.detach().amax(1, keepdim=True)).exp()
    return exponentials / exponentials.sum(1, keepdim=True)


def blend_linearly(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    """Compute `torch.lerp`, which is exported as three times as many operators."""
    return start + weight * (end - start)


def compute_arctangent(values: Tensor) -> Tensor:
    """Compute atan by one Newton step from Shafer's approximation.

    ONNX Runtime's CUDA provider has no Atan, and a single operator on the CPU prevents CUDA graph capture.
    """
    estimate = (8 * values / (3 + (25 + (16 / math.pi) ** 2 * values.square()).sqrt())).detach()
    sine, cosine = estimate.sin(), estimate.cos()
    return torch.add(estimate, (values * cosine - sine) / (cosine + values * sine))


class UNet(nn.Module):
    """A two-level U-Net with global average pooling added at the bottleneck."""

    def __init__(self, input_channels: int, channels: int, bottleneck_channels: int) -> None:
        super().__init__()
        self.input_block = nn.Sequential(
            create_conv_block(input_channels, channels, 1), create_conv_block(channels, channels)
        )
        self.down_block = nn.Sequential(
            create_conv_block(channels, bottleneck_channels, 2),
            create_conv_block(bottleneck_channels, bottleneck_channels),
        )
        self.global_context = nn.Conv2d(bottleneck_channels, bottleneck_channels, 1)
        self.bottleneck = nn.Sequential(
            create_conv_block(bottleneck_channels, bottleneck_channels, dilation=2),
            create_conv_block(bottleneck_channels, channels, 1),
        )
        self.output_layer = create_conv_block(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        skip = self.input_block(maps)
        downsampled = self.down_block(skip)
        downsampled = self.bottleneck(downsampled + self.global_context(downsampled.mean((2, 3), keepdim=True)))
        output: Tensor = self.output_layer(skip + functional.interpolate(downsampled, scale_factor=2.0))
        return output


class Correlation(ModuleWithConstants):
    """A local correlation volume: each cell of one map times a window of cells of another, zero-padded.

    One all-pairs matrix product and a gather are much faster than one shifted product per offset.
    """

    offsets: Tensor  # (window_size, 2) as (column, row)
    gather_indices: Tensor
    in_bounds: Tensor

    def __init__(self, shape: tuple[int, int], radius: tuple[int, int]) -> None:
        super().__init__()
        row_count, column_count = shape
        offsets = torch.cartesian_prod(*(torch.arange(-extent, extent + 1) for extent in radius))
        cells = torch.cartesian_prod(torch.arange(row_count), torch.arange(column_count))
        row, column = (cells[:, None] + offsets).unbind(-1)
        in_bounds = (row >= 0) & (row < row_count) & (column >= 0) & (column < column_count)
        self.register_constant("offsets", offsets.flip(1).float())
        self.register_constant("gather_indices", torch.where(in_bounds, row * column_count + column, 0)[None])
        self.register_constant("in_bounds", in_bounds.float())

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        batch_size = first.shape[0]
        products = first.flatten(2).transpose(1, 2) @ second.flatten(2)
        volume = products.gather(2, self.gather_indices.expand(batch_size, -1, -1)) * self.in_bounds
        return volume.reshape(batch_size, *first.shape[2:], -1).permute(0, 3, 1, 2)


class BandedCorrelation(Correlation):
    """`Correlation` computed per row offset, for maps that are too large for the all-pairs product."""

    def __init__(self, shape: tuple[int, int], radius: tuple[int, int]) -> None:
        super().__init__((1, shape[1]), (0, radius[1]))
        self.row_radius = radius[0]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        batch_size, _, row_count, column_count = first.shape
        first_rows = first.transpose(1, 2).flatten(0, 1)[:, :, None]
        padded = functional.pad(second, (0, 0, self.row_radius, self.row_radius)).transpose(1, 2)
        bands = [
            Correlation.forward(self, first_rows, padded[:, offset : offset + row_count].flatten(0, 1)[:, :, None])
            for offset in range(2 * self.row_radius + 1)
        ]
        return torch.cat(bands, 1).reshape(batch_size, row_count, -1, column_count).transpose(1, 2)


class CayleyTransform(ModuleWithConstants):
    """Maps small rotation vectors w (b, 3) or (b, 3, 1) to R = I + ([w]x + [w]x^2 / 2) / (1 + |w|^2 / 4), (b, 3, 3)."""

    generators: Tensor
    identity: Tensor

    def __init__(self) -> None:
        super().__init__()
        axes = torch.eye(3)
        self.register_constant("identity", axes)
        self.register_constant("generators", torch.linalg.cross(axes[None], axes[:, None]).reshape(3, 9))

    def forward(self, vectors: Tensor) -> Tensor:
        rows = vectors.reshape(-1, 1, 3)
        skew = (rows @ self.generators).reshape(-1, 3, 3)
        return self.identity + (skew + skew @ skew * 0.5) / (1 + rows @ rows.transpose(1, 2) * 0.25)
