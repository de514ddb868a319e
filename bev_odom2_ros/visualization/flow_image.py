"""Renders the network's bird's-eye-view flow."""

from itertools import product

import cv2
import numpy as np

from bev_odom2_ros.geometry import bev_grid
from bev_odom2_ros.utils.arrays import Array

FLOW_IMAGE_SIZE_PX = 384
_SUBPIXEL_BITS = 4
_MAX_ARROW_CELLS = 6
_ARROW_TIP_FRACTION = 0.3
_CAMERA_RADIUS_PX = 9
_ARROW_RGB = (255, 255, 255)
_CAMERA_RGB = (255, 140, 0)
_BACKGROUND_RGB = np.array([18, 24, 38])
_FULL_WEIGHT_RGB = np.array([28, 154, 188])


def render_flow_image(flow: Array, weights: Array) -> Array:
    """Return an RGB image with forward up and the camera at the bottom.

    Arrows show the ground's motion, from `flow` (2, side, side) in camera heights. A cell's brightness shows its
    entry in `weights` (1, side, side).
    """
    cell_size_px = FLOW_IMAGE_SIZE_PX // bev_grid.CELLS_PER_SIDE
    brightness = np.sqrt(weights[0] / max(weights.max(), 1e-12))
    cells = (_BACKGROUND_RGB + brightness[..., None] * (_FULL_WEIGHT_RGB - _BACKGROUND_RGB)).astype(np.uint8)
    image: Array = cv2.resize(cells, (FLOW_IMAGE_SIZE_PX, FLOW_IMAGE_SIZE_PX), interpolation=cv2.INTER_NEAREST)
    for row, column in product(range(1, bev_grid.CELLS_PER_SIDE, 2), repeat=2):
        flow_cells = np.clip(flow[::-1, row, column] / bev_grid.CELL_HEIGHTS, -_MAX_ARROW_CELLS, _MAX_ARROW_CELLS)
        start_px = (np.array([column, row]) + 0.5) * cell_size_px
        end_px = start_px - flow_cells * cell_size_px
        tail, head = ((point * 2**_SUBPIXEL_BITS).astype(int).tolist() for point in (start_px, end_px))
        cv2.arrowedLine(image, tail, head, _ARROW_RGB, 1, cv2.LINE_AA, _SUBPIXEL_BITS, _ARROW_TIP_FRACTION)
    cv2.circle(image, (FLOW_IMAGE_SIZE_PX // 2, FLOW_IMAGE_SIZE_PX), _CAMERA_RADIUS_PX, _CAMERA_RGB, -1, cv2.LINE_AA)
    return image
