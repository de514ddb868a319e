"""Estimators of the mount's parameters from odometry, each with a standard deviation.

Errors are correlated in time, so the statistical part is a block jackknife. It cannot see an error that is common to
the whole sequence. Samples scatter when the models do not fit, as with blur or uneven ground, so a fraction of their
scatter is added as a systematic part that does not average out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.evaluation.association import associate_trajectories
from bev_odom2_ros.evaluation.metrics import compute_path_lengths
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

BLOCK_COUNT = 8
SYSTEMATIC_SCATTER_FRACTION = 0.5
# Lower bounds from the intrinsics' error and the camber of roads.
MIN_PITCH_SIGMA = math.radians(0.1)
MIN_ROLL_SIGMA = math.radians(0.5)
MIN_YAW_SIGMA = math.radians(0.1)
MIN_LOG_HEIGHT_SIGMA = 0.01
MAX_ANGLE_SIGMA = math.radians(2)
MAX_LOG_HEIGHT_SIGMA = 0.05
MAX_SLIP_RATIO = 0.15  # lateral over total motion, above which the direction of travel does not give the yaw
# Path lengths are summed over chords of this many camera heights: short enough to be independent of yaw drift, and
# long enough not to be inflated by noise in the reference.
CHORD_HEIGHTS = 10.0


@dataclass(frozen=True)
class ParameterEstimate:
    """In radians or metres. Without a value, `failure_message` gives the cause."""

    value: float | None = None
    sigma: float = math.inf
    failure_message: str = ""


def _estimate_with_jackknife(
    estimate_value: Callable[[Array], float], sample_count: int, min_sigma: float, scatter: float
) -> tuple[float, float]:
    """Return the value and its standard deviation. `estimate_value` takes the indices of the samples to use."""
    indices = np.arange(sample_count)
    replicates = [estimate_value(np.setdiff1d(indices, block)) for block in np.array_split(indices, BLOCK_COUNT)]
    jackknife_sigma = float(np.std(np.unwrap(replicates))) * math.sqrt(BLOCK_COUNT - 1)
    return estimate_value(indices), math.hypot(jackknife_sigma, max(min_sigma, SYSTEMATIC_SCATTER_FRACTION * scatter))


def _accept_angle(value: float, sigma: float, hint: str) -> ParameterEstimate:
    if sigma < MAX_ANGLE_SIGMA:
        return ParameterEstimate(value, sigma)
    limit_deg = math.degrees(MAX_ANGLE_SIGMA)
    message = f"its standard deviation of {math.degrees(sigma):.1f} degrees exceeds {limit_deg:g}; {hint}"
    return ParameterEstimate(failure_message=message)


def compute_tilt(mount: Mount, ground_normals_xy: Array) -> tuple[float, float]:
    """Return the pitch and roll that level the mean of `ground_normals_xy` (n, 2), measured with `mount`."""
    x, y, z = rotations.from_angles(mount.roll, mount.pitch, 0.0).T @ np.append(ground_normals_xy.mean(axis=0), 1)
    return math.atan2(-x, math.hypot(y, z)), math.atan2(y, z)


def estimate_tilt(mount: Mount, ground_normals_xy: Array, iteration_sigmas: Array) -> list[ParameterEstimate]:
    """Return the estimates of pitch and roll, whose standard deviations include `iteration_sigmas` (2,)."""

    def estimate_angle(axis: int, min_sigma: float) -> ParameterEstimate:
        value, sigma = _estimate_with_jackknife(
            lambda indices: compute_tilt(mount, ground_normals_xy[indices])[axis],
            len(ground_normals_xy),
            min_sigma,
            scatter=float(ground_normals_xy[:, axis].std()),
        )
        sigma = math.hypot(sigma, iteration_sigmas[axis])
        return _accept_angle(value, sigma, "the ground is uneven, or too little of it is visible")

    return [estimate_angle(axis, min_sigma) for axis, min_sigma in enumerate((MIN_PITCH_SIGMA, MIN_ROLL_SIGMA))]


def estimate_yaw(camera_motions: Array) -> ParameterEstimate:
    """Fit the non-holonomic constraint to `camera_motions` (n, 3), after regressing out the lever arm's effect."""
    dx, dy, dyaw = camera_motions.T
    translations = (dx + 1j * dy) * np.exp(-0.5j * dyaw)

    def fit_travel_axis(indices: Array) -> tuple[float, float]:
        """Return the camera's yaw, and the slip ratio."""
        steps, yaws = translations[indices], dyaw[indices]
        straight_steps = steps - yaws * (yaws @ steps) / (yaws @ yaws + 1e-4 * len(indices))
        axis = np.exp(0.5j * np.angle((straight_steps**2).sum()))
        if (steps / axis).real.sum() < 0:
            axis = -axis
        return -float(np.angle(axis)), float(np.std((straight_steps / axis).imag) / np.abs(straight_steps).mean())

    _, slip_ratio = fit_travel_axis(np.arange(len(dyaw)))
    if slip_ratio > MAX_SLIP_RATIO:
        return ParameterEstimate(failure_message="the robot moved sideways, or only rotated")
    value, sigma = _estimate_with_jackknife(lambda indices: fit_travel_axis(indices)[0], len(dyaw), MIN_YAW_SIGMA, 0.0)
    return _accept_angle(value, sigma, "record some straight motion")


def _accept_height(assumed_height_m: float, log_scale: float, log_sigma: float) -> ParameterEstimate:
    if not log_sigma < MAX_LOG_HEIGHT_SIGMA:
        message = (
            f"its standard deviation of {log_sigma:.1%} exceeds {MAX_LOG_HEIGHT_SIGMA:.0%}; "
            "record a longer and slower sequence, or measure it"
        )
        return ParameterEstimate(failure_message=message)
    height_m = assumed_height_m * math.exp(log_scale)
    return ParameterEstimate(height_m, height_m * log_sigma)


def estimate_height_from_distance(
    assumed_height_m: float, trajectory: Trajectory, distance_m: float
) -> ParameterEstimate:
    """`distance_m` is the true length of `trajectory`."""
    log_scale = math.log(distance_m / compute_path_lengths(trajectory)[-1])
    return _accept_height(assumed_height_m, log_scale, math.sqrt(2) * MIN_LOG_HEIGHT_SIGMA)


def estimate_height_from_reference(
    assumed_height_m: float, trajectory: Trajectory, reference: Trajectory
) -> ParameterEstimate:
    """Scale the height by the ratio of the path lengths."""
    trajectory, reference = associate_trajectories(trajectory, reference)
    path_lengths = compute_path_lengths(trajectory)
    chord_count = max(round(path_lengths[-1] / (CHORD_HEIGHTS * assumed_height_m)), BLOCK_COUNT)
    end_indices = np.searchsorted(path_lengths, np.linspace(0, path_lengths[-1], chord_count + 1))
    estimated_lengths, reference_lengths = (
        np.linalg.norm(np.diff(path.positions[end_indices], axis=0), axis=1) for path in (trajectory, reference)
    )
    if not reference_lengths.any():
        return ParameterEstimate(failure_message="the reference does not move")
    scale = reference_lengths.sum() / estimated_lengths.sum()
    log_scale, log_sigma = _estimate_with_jackknife(
        lambda indices: math.log(reference_lengths[indices].sum() / estimated_lengths[indices].sum() + 1e-12),
        chord_count,
        MIN_LOG_HEIGHT_SIGMA,
        scatter=float(np.std(reference_lengths - scale * estimated_lengths) / reference_lengths.mean()),
    )
    return _accept_height(assumed_height_m, log_scale, log_sigma)
