"""Dense labels for `lite` on recorded frames, from the landmarks of the geometric refinement.

With pose labels alone the network can fit a scale bias that suits one road. Labels of ground, inverse range and flow
supervise the causes of a scale error instead.
"""

import numpy as np

from bev_odom2_ros.core.types import RefinementDetails
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.training.pair import Pair
from bev_odom2_ros.utils.arrays import Array

CELL_CENTRES = panorama.compute_cell_centres(panorama.CELL_SIZE_PX)
CELL_RAYS = panorama.compute_rays(CELL_CENTRES)
SHAPE = (2, *CELL_CENTRES.shape[:2])  # inverse range, or 0 where it is unknown; and whether the cell is ground
DTYPE = np.float16
# Distances from the ground plane, in camera heights.
GROUND_TOLERANCE = 0.035
NEAR_GROUND_TOLERANCE = 0.25


def rasterize_landmarks(refinement: RefinementDetails | None) -> Array:
    """Return one frame's cell labels, of shape `SHAPE`."""
    labels = np.zeros(SHAPE, DTYPE)
    if refinement is None:
        return labels
    down = -np.append(refinement.ground_normal_xy, 1)
    down /= np.linalg.norm(down)
    pixels = panorama.project_points(refinement.landmark_rays)
    columns, rows = np.floor((pixels + 0.5) / panorama.CELL_SIZE_PX).astype(int).T
    _, row_count, column_count = SHAPE
    is_inside = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
    rows, columns = rows[is_inside], columns[is_inside]
    inverse_ranges = refinement.landmark_inverse_ranges[is_inside]
    depths_below_camera = refinement.landmark_rays[is_inside] @ down / inverse_ranges
    plane_distances = np.abs(depths_below_camera - 1)
    # The ground's range varies strongly within a cell, so near the ground it is evaluated at the cell's centre.
    centre_inverse_ranges = CELL_RAYS[rows, columns] @ down / np.maximum(depths_below_camera, 0.5)
    inverse_ranges = np.where(plane_distances < NEAR_GROUND_TOLERANCE, centre_inverse_ranges, inverse_ranges)
    labels[:, rows, columns] = inverse_ranges, plane_distances < GROUND_TOLERANCE
    return labels


def build_dense_labels(cell_labels: Array, first_from_second: Array, mask: Array) -> Pair:
    """Return a pair's dense labels, from the first frame's `cell_labels` and the second camera's pose (4, 4)."""
    inverse_range, is_ground = cell_labels.astype(np.float32)
    scaled_points = CELL_RAYS - inverse_range[..., None] * first_from_second[:3, 3]
    target_pixels = panorama.project_points(scaled_points @ first_from_second[:3, :3])
    return build_flow_labels(target_pixels, mask) | {
        "has_dense_label": inverse_range[None] > 0,
        "inverse_range": inverse_range[None],
        "is_ground": is_ground[None] > 0,
    }


def build_flow_labels(target_pixels: Array, mask: Array) -> Pair:
    """`target_pixels` (h, w, 2) are the positions of the cells' centres in the second panorama."""
    columns, rows = np.moveaxis(np.round(target_pixels).astype(int), -1, 0)
    padded_mask = np.pad(mask, 1)
    is_covisible = padded_mask[np.clip(rows + 1, 0, panorama.ROWS + 1), np.clip(columns + 1, 0, panorama.COLUMNS + 1)]
    flow = np.moveaxis(target_pixels - CELL_CENTRES, -1, 0)
    return {"flow": flow, "is_covisible": is_covisible[None], "mask": mask[None]}
