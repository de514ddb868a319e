"""Selects one patch per grid cell, by a Förstner-type corner score: det / trace of the structure tensor."""

import math

import numpy as np

from bev_odom2_ros.odometry.frontend.config import SelectorConfig
from bev_odom2_ros.odometry.types import Landmarks
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel


def select_patches(image: Array, valid_mask: Array, tracked: Landmarks, config: SelectorConfig) -> Landmarks:
    """Return, for each cell, its most precise `tracked` landmark, or else its best corner with an unknown range."""
    cell_px = max(round(math.sqrt(np.count_nonzero(valid_mask) / config.patch_count)), config.min_cell_px)
    corners = detect_corners(image, valid_mask, cell_px, config)
    tracked = tracked.select_rows(np.argsort(tracked.sigmas / tracked.inverse_ranges))
    candidates = Landmarks(
        np.concatenate([tracked.pixels, corners]),
        np.append(tracked.inverse_ranges, np.zeros(len(corners))),
        np.append(tracked.sigmas, np.full(len(corners), np.inf)),
        tracked.scale_variance,
    )
    _, first_in_cell = np.unique(candidates.pixels // cell_px @ [1, valid_mask.shape[1]], return_index=True)
    return candidates.select_rows(first_in_cell)


def detect_corners(image: Array, valid_mask: Array, cell_px: int, config: SelectorConfig) -> Array:
    """Return the pixel (n, 2) with the highest score in each square of `cell_px` pixels that has texture."""
    grid_shape = image.shape[0] // cell_px + 1, image.shape[1] // cell_px + 1
    best_pixels = np.zeros((*grid_shape, 2))
    best_scores = np.zeros(grid_shape, np.float32)
    row_buffers = np.zeros((4, image.shape[1]), np.float32)
    _score_cells(image, valid_mask, cell_px, np.float32(config.edge_weight), best_pixels, best_scores, row_buffers)
    return best_pixels[best_scores > config.min_corner_score]


@compile_kernel
def _score_cells(
    image: Array,
    valid_mask: Array,
    cell_px: int,
    edge_weight: np.float32,
    best_pixels: Array,
    best_scores: Array,
    row_buffers: Array,
) -> None:
    """Score every second pixel of every second row by the structure tensor of its 5 x 5 neighbourhood."""
    sums_xx, sums_xy, sums_yy, scores = row_buffers[0], row_buffers[1], row_buffers[2], row_buffers[3]
    height, width = image.shape
    for row in range(4, height - 3, 2):
        for j in range(width - 2):
            xx = xy = yy = np.float32(0)
            for i in range(5):
                above, centre, below = image[row + i - 3], image[row + i - 2], image[row + i - 1]
                dx, dy = centre[j + 2] - centre[j], below[j + 1] - above[j + 1]
                xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
            sums_xx[j], sums_xy[j], sums_yy[j] = xx, xy, yy
        for j in range(width - 6):
            xx, xy, yy = _average_window(sums_xx, j), _average_window(sums_xy, j), _average_window(sums_yy, j)
            scores[j] = (xx * yy - xy * xy) / (xx + yy + np.float32(1e-6)) + edge_weight * (xx + yy)
        i = row // cell_px
        for j in range(best_scores.shape[1]):
            first_even_column = j * cell_px + j * cell_px % 2
            for column in range(max(first_even_column, 4), min((j + 1) * cell_px, width - 3), 2):
                if scores[column - 3] > best_scores[i, j] and valid_mask[row, column]:
                    best_scores[i, j] = scores[column - 3]
                    best_pixels[i, j, 0], best_pixels[i, j, 1] = column, row


@compile_kernel
def _average_window(sums: Array, j: int) -> np.float32:
    """Return the mean gradient product over five column sums: 25 products of differences that span 2 pixels."""
    return (sums[j] + sums[j + 1] + sums[j + 2] + sums[j + 3] + sums[j + 4]) * np.float32(1 / (25 * 2 * 2))  # type: ignore[no-any-return]
