"""The information matrix of a tracked patch's position."""

import math

from bev_odom2_ros.odometry.frontend.config import MatchNoiseConfig
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel

Symmetric = tuple[float, float, float]  # xx, xy and yy of a symmetric 2 x 2 matrix


@compile_kernel
def compute_eigenvalues(matrix: Symmetric) -> tuple[float, float]:
    """Return the larger and the smaller eigenvalue; they always differ."""
    xx, xy, yy = matrix
    half_gap = math.sqrt((xx - yy) ** 2 / 4 + xy * xy) + 1e-9
    return (xx + yy) / 2 + half_gap, (xx + yy) / 2 - half_gap


@compile_kernel
def compute_match_information(
    photometric: Symmetric, squared_flow: float, level: int, config: MatchNoiseConfig
) -> Symmetric:
    """Return the information of a position found on `level`, given the one that image noise alone implies.

    Along an eigenvector of `photometric` with the eigenvalue l, the variance is
    (variance_gain / l + (2^level min_sigma_px)^2 + (flow_fraction |flow|)^2) level_variance_gain^level.
    """
    major, minor = compute_eigenvalues(photometric)
    min_variance = (config.min_sigma_px * (1 << level)) ** 2 + config.flow_fraction**2 * squared_flow
    weight = config.level_variance_gain**-level
    new_major = weight / (config.variance_gain / max(major, 1e-3) + min_variance)
    new_minor = weight / (
        config.variance_gain / max(minor - config.edge_aliasing_fraction * major, 1e-3) + min_variance
    )
    gain = (new_major - new_minor) / (major - minor)
    xx, xy, yy = photometric
    return new_minor + gain * (xx - minor), gain * xy, new_minor + gain * (yy - minor)


@compile_kernel
def fill_square_root(matrix: Symmetric, root: Array) -> None:
    """Set `root` (2, 2) to the upper Cholesky factor of the positive definite `matrix`."""
    xx, xy, yy = matrix
    root[0, 0], root[0, 1] = math.sqrt(xx), xy / math.sqrt(xx)
    root[1, 0], root[1, 1] = 0.0, math.sqrt(yy - xy * xy / xx)
