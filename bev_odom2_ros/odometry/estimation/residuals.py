"""The reprojection residual of one match under a rolling shutter, and its Jacobian.

A match between the keyframe ray r and the pixel p, with the whitening W, has at the inverse range rho the residual

    e = W (pi(R' Y) - p),    Y = X - (d w + m b) x X,    X = r - rho (t + d v)

R = exp(w) and t are the motion between the two frames' reference rows, and pi the projection. The match spans 1 + d
frame intervals, where d is the readout ratio times its change of row; v = t + w x t / 2 is the final velocity. The
wobble b rotates the match in proportion to its mean row m. Rows are in image heights from the reference row.
"""

from typing import NamedTuple

from bev_odom2_ros.odometry.estimation.linear_algebra import Vector, compute_cross_product, compute_dot_product
from bev_odom2_ros.odometry.frontend.patch_warps import MIN_DEPTH
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel

# Columns of a linearised residual: the Jacobian by each motion parameter, the residual, the Jacobian by each
# calibration parameter (readout ratio, and two of the lens), and the Jacobian by the inverse range.
ROTATION, TRANSLATION, NORMAL, WOBBLE = 0, 3, 6, 8
PARAMETER_COUNT = RESIDUAL = 11
READOUT, LENS = 12, 13
INVERSE_RANGE = 15
COLUMN_COUNT = 16


class Observations(NamedTuple):
    """Matches after the lens correction."""

    rays: Array  # (n, 3) in the keyframe
    pixels: Array  # (n, 2) in the current frame
    whitening: Array  # (n, 2, 2)
    row_changes: Array  # (n,)
    mean_rows: Array  # (n,)
    ground_priors: Array  # (n,)
    ray_jacobians: Array  # (n, 2, 3) by each lens parameter
    pixel_jacobians: Array  # (n, 2, 2) likewise
    gain_jacobians: Array  # (n, 2) of the correction's magnification, likewise


class LinearizationPoint(NamedTuple):
    projection: Array  # (3, 3): the current camera's, from the keyframe's level axes
    rotation_vector: Vector
    translation: Vector
    velocity: Vector
    normal: Vector
    wobble: Vector
    readout_ratio: float


@compile_kernel
def linearize_match(
    observations: Observations,
    n: int,
    point: LinearizationPoint,
    inverse_range: float,
    rows: Array,
    has_calibration: bool,
) -> bool:
    """Fill `rows` (2, COLUMN_COUNT) for match `n`; return whether it is in front of the camera.

    The Jacobian is exact for a global shutter, and neglects products of the two small rotations otherwise.
    """
    projection = point.projection
    delay = point.readout_ratio * observations.row_changes[n]
    mean_row = observations.mean_rows[n]
    translation = _add_scaled(point.translation, delay, point.velocity)
    ray = observations.rays[n, 0], observations.rays[n, 1], observations.rays[n, 2]
    position = _add_scaled(ray, -inverse_range, translation)
    row_rotation = _add_scaled(_add_scaled((0.0, 0.0, 0.0), delay, point.rotation_vector), mean_row, point.wobble)
    position = _add_scaled(position, -1.0, compute_cross_product(row_rotation, position))
    depth = compute_dot_product(_get_row(projection, 2), position)
    if depth < MIN_DEPTH:
        return False
    u = compute_dot_product(_get_row(projection, 0), position) / depth
    v = compute_dot_product(_get_row(projection, 1), position) / depth
    for k in range(2):
        weight_u, weight_v = observations.whitening[n, k, 0], observations.whitening[n, k, 1]
        whitened = weight_u * u + weight_v * v
        gradient = _add_scaled((0.0, 0.0, 0.0), weight_u / depth, _get_row(projection, 0))
        gradient = _add_scaled(gradient, weight_v / depth, _get_row(projection, 1))
        gradient = _add_scaled(gradient, -whitened / depth, _get_row(projection, 2))
        by_rotation = compute_cross_product(gradient, position)
        for i in range(3):
            rows[k, ROTATION + i] = by_rotation[i] * (1 + delay)
            rows[k, TRANSLATION + i] = -inverse_range * gradient[i] * (1 + delay)
            rows[k, WOBBLE + i] = by_rotation[i] * mean_row
        rows[k, NORMAL] = rows[k, NORMAL + 1] = 0.0
        rows[k, RESIDUAL] = whitened - weight_u * observations.pixels[n, 0] - weight_v * observations.pixels[n, 1]
        rows[k, INVERSE_RANGE] = -compute_dot_product(gradient, translation)
        if has_calibration:
            by_delay = compute_dot_product(by_rotation, point.rotation_vector)
            by_delay -= inverse_range * compute_dot_product(gradient, point.velocity)
            rows[k, READOUT] = by_delay * observations.row_changes[n]
            for i in range(2):
                # The whitening applies before the correction; without that term, shrinking the image lowers the cost.
                by_pixel = (
                    weight_u * observations.pixel_jacobians[n, i, 0] + weight_v * observations.pixel_jacobians[n, i, 1]
                )
                by_pixel += observations.gain_jacobians[n, i] * rows[k, RESIDUAL]
                rows[k, LENS + i] = compute_dot_product(gradient, _get_row(observations.ray_jacobians[n], i)) - by_pixel
    return True


@compile_kernel
def add_ground_jacobian(observations: Observations, n: int, normal: Vector, rows: Array, has_calibration: bool) -> None:
    """Add the dependence of rho = -n . r on the normal, to first order in its tilt, and on the lens."""
    for k in range(2):
        for i in range(2):
            rows[k, NORMAL + i] = -rows[k, INVERSE_RANGE] * observations.rays[n, i] * normal[2]
            if has_calibration:
                ray_jacobian = _get_row(observations.ray_jacobians[n], i)
                rows[k, LENS + i] -= rows[k, INVERSE_RANGE] * compute_dot_product(normal, ray_jacobian)


@compile_kernel
def _get_row(matrix: Array, row: int) -> Vector:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]


@compile_kernel
def _add_scaled(first: Vector, factor: float, second: Vector) -> Vector:
    return first[0] + factor * second[0], first[1] + factor * second[1], first[2] + factor * second[2]
