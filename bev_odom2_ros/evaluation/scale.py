"""The scale error along a path, and how much of it one constant factor explains."""

import math
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.evaluation.metrics import compute_path_lengths
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

MAX_SEGMENT_LENGTH_M = 10.0
MIN_SEGMENT_COUNT = 20
SCALE_BIAS_SIGMA = 0.01  # relative; the estimator's constant scale error at the correct camera height


@dataclass(frozen=True)
class ScaleEstimate:
    ratio: float  # estimated path length / ground-truth path length
    relative_sigma: float  # of `ratio`, as a measurement of the error of the camera height


def compute_scale_curve(estimate: Trajectory, ground_truth: Trajectory) -> tuple[Array, Array]:
    """Split two aligned trajectories into segments; return each one's end in metres and its ratio of path lengths."""
    true_lengths_m = compute_path_lengths(ground_truth)
    spacing_m = max(min(MAX_SEGMENT_LENGTH_M, true_lengths_m[-1] / MIN_SEGMENT_COUNT), 1e-3)
    boundaries = np.unique(np.searchsorted(true_lengths_m, np.arange(0, true_lengths_m[-1], spacing_m)))
    ratios = np.diff(compute_path_lengths(estimate)[boundaries]) / np.diff(true_lengths_m[boundaries])
    return true_lengths_m[boundaries[1:]], ratios


def estimate_scale(estimate: Trajectory, ground_truth: Trajectory) -> ScaleEstimate | None:
    """Return the ratio of path lengths of two aligned trajectories, or None if either does not move.

    A wrong camera height scales all segments equally. Any spread between them has another cause, such as blur at
    speed or a noisy reference, which does not average out. The sigma is therefore the segments' standard deviation,
    not their standard error.
    """
    _, ratios = compute_scale_curve(estimate, ground_truth)
    if len(ratios) < 2 or not ratios.any():
        return None
    ratio = float(compute_path_lengths(estimate)[-1] / compute_path_lengths(ground_truth)[-1])
    return ScaleEstimate(ratio, math.hypot(np.std(ratios, ddof=1) / ratio, SCALE_BIAS_SIGMA))
