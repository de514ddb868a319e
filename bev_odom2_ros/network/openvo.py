"""Optional modules from OpenVO, for any preset. Each is zero-initialised, so it has no effect until it is trained."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bev_odom2_ros.network.layers import (
    CayleyTransform,
    ModuleWithConstants,
    compute_symlog,
    create_zero_init_head,
    disable_autocast,
)

ATTENTION_HEAD_COUNT = 2


class TimeCondition(ModuleWithConstants):
    """Feature-wise linear modulation (FiLM) by a sinusoidal encoding of the frame interval."""

    OCTAVE_COUNT = 8
    frequencies: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_constant("frequencies", math.pi * 2.0 ** torch.arange(self.OCTAVE_COUNT))
        self.affine = create_zero_init_head(2 * self.OCTAVE_COUNT + 1, 2 * channels, gain=0.0)

    def forward(self, maps: Tensor, interval_s: Tensor) -> Tensor:
        phases = interval_s * self.frequencies
        encoding = torch.cat([interval_s, phases.sin(), phases.cos()], 1)
        scale, bias = self.affine(encoding[..., None, None]).chunk(2, 1)
        output: Tensor = maps * (1 + scale) + bias
        return output


class _TransformerLayer(nn.Module):
    """A pre-norm encoder layer. `nn.TransformerEncoderLayer` uses a fused kernel that cannot be exported."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv_projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output_projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv_projection(tokens).reshape(*tokens.shape[:2], 3 * ATTENTION_HEAD_COUNT, -1).transpose(1, 2)
        query, key, value = heads.chunk(3, 1)
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.output_projection(attended)
        output: Tensor = tokens + self.feed_forward(tokens)
        return output


class _PatchAttention(nn.Module):
    """Self-attention over a feature map, with one token per 2 x 2 cells."""

    def __init__(self, input_channels: int, output_channels: int, width: int, layer_count: int) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(input_channels, width, 2, 2)
        self.output_layer = create_zero_init_head(width, output_channels, gain=0.0)
        self.layers = nn.Sequential(*(_TransformerLayer(width) for _ in range(layer_count)))

    def forward(self, maps: Tensor) -> Tensor:
        patches = self.patch_embedding(maps)
        tokens = self.layers(patches.flatten(2).transpose(1, 2))
        output: Tensor = functional.interpolate(
            self.output_layer(tokens.transpose(1, 2).reshape(patches.shape)), scale_factor=2.0
        )
        return output


class GeometryTokens(nn.Module):
    """Context features from each cell's ray, depth and 3-D point."""

    def __init__(self, output_channels: int, width: int, layer_count: int) -> None:
        super().__init__()
        self.attention = _PatchAttention(7, output_channels, width, layer_count)

    def forward(self, rays: Tensor, depth: Tensor) -> Tensor:
        """`rays` is (1, 3, h, w) and `depth` is (b, 1, h, w)."""
        points = rays * depth
        output: Tensor = self.attention(torch.cat([rays.expand_as(points), compute_symlog(points), depth.log()], 1))
        return output


class SceneFlow(ModuleWithConstants):
    """Features of the 3-D scene flow, differentiable in the optical flow and in both frames' depths."""

    grid: Tensor
    grid_units_per_cell: Tensor

    def __init__(self, shape: tuple[int, int], output_channels: int, width: int, layer_count: int) -> None:
        super().__init__()
        self.attention = _PatchAttention(6, output_channels, width, layer_count)
        self.register_constant("grid_units_per_cell", 2 / torch.tensor(shape[::-1]))
        cells = torch.cartesian_prod(*map(torch.arange, shape)).flip(1).reshape(*shape, 2)
        self.register_constant("grid", (cells + 0.5) * self.grid_units_per_cell - 1)

    def compute_vectors(self, first_points: Tensor, second_points: Tensor, flow: Tensor) -> Tensor:
        """Compute the scene flow from both frames' points (b, 3, h, w) and `flow` (b, 2, h, w) in cells."""
        with disable_autocast(flow):
            grid = self.grid + flow.permute(0, 2, 3, 1) * self.grid_units_per_cell
            warped = functional.grid_sample(second_points, grid, padding_mode="border", align_corners=False)
            return warped - first_points

    def forward(self, first_points: Tensor, second_points: Tensor, flow: Tensor) -> Tensor:
        vectors = self.compute_vectors(first_points, second_points, flow)
        output: Tensor = self.attention(compute_symlog(torch.cat([vectors, first_points], 1)))
        return output


class FisherRotation(nn.Module):
    """A matrix Fisher distribution around an initial estimate of the rotation.

    Its parameter is F = R diag(s). The head predicts the mode R and the precision about each axis, sum(s) - s. This
    avoids the SVD, which ONNX lacks and which is inaccurate in float32 at such concentrations.
    """

    def __init__(self, input_channels: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Conv2d(input_channels, 32, 1), nn.ReLU())
        self.output_layer = create_zero_init_head(32, 6, gain=0.0)
        self.cayley = CayleyTransform()

    def forward(self, features: Tensor, rotation: Tensor, sigmas: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mode (b, 3, 3) and the precisions (b, 3). `sigmas` (b, 3) belong to the initial `rotation`."""
        with disable_autocast(features):
            outputs = self.output_layer(self.hidden(features.float()[..., None, None])).flatten(1)
            correction, log_sigma_scale = outputs.chunk(2, 1)
            return rotation @ self.cayley(correction * sigmas), (sigmas * log_sigma_scale.clamp(-6, 6).exp()) ** -2
