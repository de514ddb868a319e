"""Projection into the bird's-eye view (BEV), and the planar motion that a BEV flow implies."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bev_odom2_ros.geometry import bev_grid, panorama
from bev_odom2_ros.network.layers import ModuleWithConstants, compute_arctangent

DEPTH_BIN_COUNT = 24
# The horizontal ranges of the first and the last depth bin, in camera heights. The bins are spaced logarithmically.
MIN_RANGE = 0.35
MAX_RANGE = 60.0
LOG_BIN_SPACING = math.log(MAX_RANGE / MIN_RANGE) / (DEPTH_BIN_COUNT - 1)


def convert_range_to_bin(horizontal_range: Tensor) -> Tensor:
    return (horizontal_range / MIN_RANGE).log() / LOG_BIN_SPACING


class PolarSplat(ModuleWithConstants):
    """Lift-splat for a level panorama: one matrix product per column, then a polar-to-Cartesian resampling."""

    grid: Tensor

    def __init__(self) -> None:
        super().__init__()
        points = bev_grid.compute_cell_centres()
        column, _ = np.moveaxis(panorama.project_points(np.pad(points, ((0, 0), (0, 0), (0, 1)))), -1, 0)
        depth_bin = convert_range_to_bin(torch.from_numpy(points).norm(dim=-1)).numpy()
        positions = np.stack([(column + 0.5) / panorama.COLUMNS, (depth_bin + 0.5) / DEPTH_BIN_COUNT], axis=-1)
        self.register_constant("grid", 2 * positions[None] - 1)

    def forward(self, features: Tensor, depth: Tensor) -> Tensor:
        """Map `features` (b, c, h, w) with the distribution `depth` (b, bins, h, w) to (b, c, side, side)."""
        polar = features.permute(0, 3, 1, 2) @ depth.permute(0, 3, 2, 1)
        grid = self.grid.expand(features.shape[0], -1, -1, -1)
        return functional.grid_sample(polar.permute(0, 2, 3, 1).float(), grid, align_corners=False)


def _rotate_points(points: Tensor, yaw: Tensor) -> Tensor:
    x, y = points.chunk(2, 1)
    return torch.cat([yaw.cos() * x - yaw.sin() * y, yaw.sin() * x + yaw.cos() * y], 1)


class PlanarFlow(ModuleWithConstants):
    """Converts between planar motion and BEV flow (b, 2, side, side), the displacement of static points."""

    points: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_constant("points", np.moveaxis(bev_grid.compute_cell_centres(), -1, 0)[None])

    def compute_flow(self, translation: Tensor, yaw: Tensor) -> Tensor:
        """Compute the flow of a camera motion by `translation` (b, 2, ...) and `yaw` (b, 1, ...)."""
        return _rotate_points(self.points - translation, -yaw) - self.points

    def fit_motion(self, flow: Tensor, weights: Tensor, prior_yaw: Tensor, yaw_gain: Tensor) -> Tensor:
        """Fit the motion (b, 3) by weighted Procrustes analysis; `yaw_gain` scales the correction to `prior_yaw`."""

        def compute_weighted_mean(maps: Tensor) -> Tensor:
            return (maps * weights).sum((2, 3), keepdim=True)

        moved_points = self.points + flow
        centroid = compute_weighted_mean(self.points)
        moved_centroid = compute_weighted_mean(moved_points)
        x, y = (self.points - centroid).chunk(2, 1)
        moved_x, moved_y = _rotate_points(moved_points - moved_centroid, prior_yaw).chunk(2, 1)
        cross_product = compute_weighted_mean(moved_x * y - moved_y * x)
        dot_product = compute_weighted_mean(moved_x * x + moved_y * y)
        yaw = prior_yaw + yaw_gain * compute_arctangent(cross_product / (dot_product.abs() + 1e-3))
        return torch.cat([centroid - _rotate_points(moved_centroid, yaw), yaw], 1).flatten(1)
