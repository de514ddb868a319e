"""The bird's-eye-view grid of `lite`: forward is up, and lengths are camera heights."""

import numpy as np

from bev_odom2_ros.utils.arrays import Array

CELLS_PER_SIDE = 24
CELL_HEIGHTS = 0.5


def compute_cell_centres() -> Array:
    """Return the cell centres (rows, columns, 2) as x (forward) and y (left) from the camera."""
    x = (CELLS_PER_SIDE - 0.5 - np.arange(CELLS_PER_SIDE)) * CELL_HEIGHTS
    y = x - CELLS_PER_SIDE * CELL_HEIGHTS / 2
    return np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1)
