"""The pixel grid of the virtual camera that `lite` sees.

It is a level panorama. A column is one azimuth, so yaw is a horizontal translation and a
column's pixels all fall on one line of the bird's-eye view. Rows are densest at the horizon,
where a car's camera looks, and reach 64 degrees below it, where a small robot's does.
Pixel centres are at integer coordinates.
"""

import math

import numpy as np

from bev_odom2_ros.utils.arrays import Array

ROWS, COLUMNS = 128, 224
RADIANS_PER_PIXEL = math.radians(0.4)
HORIZON_ROW = 31.5
CENTRE_COLUMN = (COLUMNS - 1) / 2
ROW_STRETCH = 52.0  # rows from the horizon at which the spacing has grown by cosh(1)
CELL_SIZE_PX = 4  # pixels per side of a cell in the network's flow, depth and ground maps


def compute_azimuth(column: Array) -> Array:
    """Radians, positive to the left."""
    return np.asarray((CENTRE_COLUMN - column) * RADIANS_PER_PIXEL)


def compute_elevation(row: Array) -> Array:
    """Radians, positive upwards."""
    return np.asarray(RADIANS_PER_PIXEL * ROW_STRETCH * np.sinh((HORIZON_ROW - row) / ROW_STRETCH))


def compute_rays(pixels: Array) -> Array:
    """Unit rays (..., 3) in level body axes through pixels (..., 2) given as (column, row)."""
    azimuth = compute_azimuth(pixels[..., 0])
    elevation = compute_elevation(pixels[..., 1])
    horizontal = np.cos(elevation)
    return np.stack([horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(elevation)], axis=-1)


def project_points(points: Array) -> Array:
    """The inverse of `compute_rays`, for points at any distance."""
    x, y, z = points[..., 0], points[..., 1], points[..., 2]
    scaled_elevation = np.arctan2(z, np.sqrt(x * x + y * y)) / (RADIANS_PER_PIXEL * ROW_STRETCH)
    column = CENTRE_COLUMN - np.arctan2(y, x) / RADIANS_PER_PIXEL
    return np.stack([column, HORIZON_ROW - ROW_STRETCH * np.arcsinh(scaled_elevation)], axis=-1)


def compute_cell_centres(stride: float = 1) -> Array:
    """Pixel positions (rows, columns, 2) of the centres of cells `stride` pixels wide."""
    columns, rows = (np.arange(0, size, stride) + (stride - 1) / 2 for size in (COLUMNS, ROWS))
    return np.stack(np.meshgrid(columns, rows), axis=-1)
