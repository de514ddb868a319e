"""The affine warp of each patch between two frames: the Jacobian of the homography of the patch's plane."""

import numpy as np

from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.types import CameraMotion
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel

MIN_DEPTH = 0.05  # of a unit ray in the current camera; less is treated as behind the camera
_MIN_DETERMINANT = 0.02


def compute_row_phases(camera: VirtualCamera, pixels: Array) -> Array:
    """Return when a rolling shutter exposes `pixels` (n, 2), in readout times after the horizon's row.

    Distant points measure the rotation at that row, independently of the translation, so poses refer to its time.
    """
    _, row_numerator, depth = camera.pixel_from_level[:, 0].tolist()
    reference_row = min(max(row_numerator / depth, 0), camera.pinhole.height)
    return np.asarray((pixels[:, 1] - reference_row) / camera.pinhole.height)


def compute_warps(
    camera: VirtualCamera, rays: Array, motion: CameraMotion, inverse_ranges: Array, is_ground: Array
) -> Array:
    """Return matrices (n, 2, 2) from offsets in the current frame to offsets in the keyframe.

    A patch lies in the ground plane where `is_ground`, and is normal to its ray elsewhere.
    """
    projection = camera.pixel_from_level @ motion.rotation.T
    warps = np.empty((len(rays), 2, 2))
    _compute_warps(
        camera.pixel_from_level,
        camera.level_from_pixel,
        projection,
        projection @ camera.level_from_pixel,
        projection @ motion.translation,
        motion.ground_normal,
        rays,
        inverse_ranges,
        is_ground,
        warps,
    )
    return warps


@compile_kernel
def _multiply_row(matrix: Array, row: int, x: float, y: float, z: float) -> float:
    return matrix[row, 0] * x + matrix[row, 1] * y + matrix[row, 2] * z  # type: ignore[no-any-return]


@compile_kernel
def _compute_warps(
    keyframe_projection: Array,
    level_from_pixel: Array,
    projection: Array,
    infinite_homography: Array,
    epipole: Array,
    ground_normal: Array,
    rays: Array,
    inverse_ranges: Array,
    is_ground: Array,
    warps: Array,
) -> None:
    """The homography is `infinite_homography` - `epipole` p' `level_from_pixel`, for the plane p' X = 1."""
    for n in range(len(rays)):
        x, y, z = rays[n, 0], rays[n, 1], rays[n, 2]
        inverse_range = inverse_ranges[n]
        depth = max(_multiply_row(projection, 2, x, y, z) - inverse_range * epipole[2], MIN_DEPTH)
        u = (_multiply_row(projection, 0, x, y, z) - inverse_range * epipole[0]) / depth
        v = (_multiply_row(projection, 1, x, y, z) - inverse_range * epipole[1]) / depth
        depth_ratio = _multiply_row(keyframe_projection, 2, x, y, z) / depth
        if is_ground[n]:
            plane = -ground_normal[0], -ground_normal[1], -ground_normal[2]
        else:
            plane = x * inverse_range, y * inverse_range, z * inverse_range
        for k in range(2):
            slant = _multiply_row(level_from_pixel.T, k, plane[0], plane[1], plane[2])
            depth_gradient = infinite_homography[2, k] - epipole[2] * slant
            warps[n, 0, k] = (infinite_homography[0, k] - epipole[0] * slant - u * depth_gradient) * depth_ratio
            warps[n, 1, k] = (infinite_homography[1, k] - epipole[1] * slant - v * depth_gradient) * depth_ratio
        j00, j01, j10, j11 = warps[n, 0, 0], warps[n, 0, 1], warps[n, 1, 0], warps[n, 1, 1]
        determinant = max(j00 * j11 - j01 * j10, _MIN_DETERMINANT)
        warps[n, 0, 0], warps[n, 0, 1] = j11 / determinant, -j01 / determinant
        warps[n, 1, 0], warps[n, 1, 1] = -j10 / determinant, j00 / determinant
