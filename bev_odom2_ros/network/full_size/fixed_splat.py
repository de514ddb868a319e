"""Lift-splat for a fixed camera, as gathers and one matrix product: TensorRT does not support scatter-add."""

import numpy as np
import torch
from torch import Tensor

from bev_odom2_ros.network.layers import ModuleWithConstants
from bev_odom2_ros.utils.arrays import Array

GRID_SIZE = 128
CELL_SIZE_M = 0.8


def compute_frustum_cells(
    frustum: Array, intrinsics: Array, body_from_optical: Array, z_range_m: tuple[float, float], truncate: bool
) -> Array:
    """Compute the BEV cell GRID_SIZE * y + x of each frustum point (bins, h, w), or -1 outside the grid.

    With `truncate`, indices are rounded towards zero, as in the authors' code, instead of down.
    """
    u, v, depth, _ = np.moveaxis(frustum.astype(float), -1, 0)
    fx, fy, cx, cy = intrinsics
    min_z, max_z = z_range_m
    points = np.stack([(u - cx) * depth / fx, (v - cy) * depth / fy, depth, np.ones_like(u)], -1) @ body_from_optical.T
    half_extent = GRID_SIZE * CELL_SIZE_M / 2
    coordinates = (points - [-half_extent, -half_extent, min_z]) / [CELL_SIZE_M, CELL_SIZE_M, max_z - min_z]
    x, y, z = np.moveaxis((np.trunc(coordinates) if truncate else np.floor(coordinates)).astype(int), -1, 0)
    in_bounds = (x >= 0) & (x < GRID_SIZE) & (y >= 0) & (y < GRID_SIZE) & (z == 0)
    return np.where(in_bounds, GRID_SIZE * y + x, -1)


class FixedSplat(ModuleWithConstants):
    """Sums features times depth probabilities into `target_cells`, where -1 is a cell of zeros.

    A run is the set of one pixel's depth bins that fall into one cell. Each index table is padded with an index that
    selects zero.
    """

    point_indices: Tensor  # (runs + 1, longest run): the frustum points of each run
    run_indices: Tensor  # (pixels, occupied cells + 1): the run of each pixel and cell
    cell_indices: Tensor  # target_cells.shape: the index among the occupied cells

    def __init__(self, frustum_cells: Array, target_cells: Array) -> None:
        super().__init__()
        pixel_count = frustum_cells[0].size
        point_cells = frustum_cells.ravel()
        points = np.flatnonzero(np.isin(point_cells, target_cells[target_cells >= 0]))
        occupied_cells, point_columns = np.unique(point_cells[points], return_inverse=True)
        column_count = len(occupied_cells) + 1
        run_keys, point_runs, run_lengths = np.unique(
            points % pixel_count * column_count + point_columns, return_inverse=True, return_counts=True
        )
        order = np.argsort(point_runs, kind="stable")
        offsets_in_run = np.arange(len(points)) - np.repeat(np.cumsum(run_lengths) - run_lengths, run_lengths)
        point_indices = np.full((len(run_keys) + 1, run_lengths.max(initial=1)), point_cells.size)
        point_indices[point_runs[order], offsets_in_run] = points[order]
        run_indices = np.full(pixel_count * column_count, len(run_keys))
        run_indices[run_keys] = np.arange(len(run_keys))
        is_occupied = np.isin(target_cells, occupied_cells)
        cell_indices = np.where(is_occupied, np.searchsorted(occupied_cells, target_cells), len(occupied_cells))
        self.register_constant("point_indices", point_indices)
        self.register_constant("run_indices", run_indices.reshape(pixel_count, column_count))
        self.register_constant("cell_indices", cell_indices)

    def forward(self, features: Tensor, depth: Tensor) -> Tensor:
        """Map `features` (b, c, h, w) with the distribution `depth` (b, bins, h, w) to (b, c, *target_cells.shape)."""
        zero_padded = torch.cat([depth.flatten(1), depth[:, :1, 0, 0] * 0], 1)
        run_probabilities = zero_padded[:, self.point_indices].sum(2)
        return (features.flatten(2) @ run_probabilities[:, self.run_indices])[:, :, self.cell_indices]
