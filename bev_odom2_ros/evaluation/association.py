"""Associates the poses of an estimate with those of its ground truth."""

from dataclasses import replace

import numpy as np

from bev_odom2_ros.core.errors import EvaluationError
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

STAMP_TOLERANCE_S = 1e-4
# A gap in the ground truth that exceeds both limits is not interpolated.
MAX_GAP_INTERVALS = 5
MAX_GAP_S = 1.0


def associate_trajectories(estimate: Trajectory, ground_truth: Trajectory) -> tuple[Trajectory, Trajectory]:
    """Return both with one row per pair: by time if both have stamps, otherwise by frame index or row."""
    if min(len(estimate), len(ground_truth)) < 2:
        raise EvaluationError("a trajectory needs at least two poses to be evaluated")
    if estimate.stamps_s is None or ground_truth.stamps_s is None:
        return _associate_by_index(estimate, ground_truth)
    indices, interpolated = interpolate_trajectory(ground_truth, estimate.stamps_s)
    if len(indices) < 2:
        raise EvaluationError(
            f"the estimate ({_format_time_range(estimate.stamps_s)}) and the ground truth "
            f"({_format_time_range(ground_truth.stamps_s)}) do not overlap in time"
        )
    return estimate.select_poses(indices), interpolated


def interpolate_trajectory(trajectory: Trajectory, query_stamps_s: Array) -> tuple[Array, Trajectory]:
    """Return the indices of the `query_stamps_s` that `trajectory` covers, and its poses at those stamps.

    Positions are interpolated linearly. Rotations are too, and are then projected onto SO(3) by an SVD.
    """
    stamps_s = np.asarray(trajectory.stamps_s)
    upper = np.clip(np.searchsorted(stamps_s, query_stamps_s), 1, len(stamps_s) - 1)
    since_lower_s = query_stamps_s - stamps_s[upper - 1]
    until_upper_s = stamps_s[upper] - query_stamps_s
    gaps_s = stamps_s[upper] - stamps_s[upper - 1]
    max_gap_s = max(MAX_GAP_INTERVALS * np.median(np.diff(stamps_s)), MAX_GAP_S)
    is_between = (np.minimum(since_lower_s, until_upper_s) > 0) & (gaps_s <= max_gap_s)
    is_coincident = np.minimum(abs(since_lower_s), abs(until_upper_s)) < STAMP_TOLERANCE_S
    indices = np.flatnonzero(is_between | is_coincident)

    upper = upper[indices]
    weights = np.clip(since_lower_s / gaps_s, 0, 1)[indices, None]
    positions = trajectory.positions[upper - 1] * (1 - weights) + trajectory.positions[upper] * weights
    weights = weights[..., None]
    left, _, right = np.linalg.svd(
        trajectory.rotations[upper - 1] * (1 - weights) + trajectory.rotations[upper] * weights
    )
    return indices, Trajectory(left @ right, positions, query_stamps_s[indices])


def find_stamp_indices(stamps_s: Array, query_stamps_s: Array) -> tuple[Array, Array]:
    """Return each query's index in the sorted `stamps_s`, and whether the stamp at that index equals it."""
    indices = np.minimum(np.searchsorted(stamps_s, query_stamps_s - STAMP_TOLERANCE_S), len(stamps_s) - 1)
    return indices, np.abs(stamps_s[indices] - query_stamps_s) < STAMP_TOLERANCE_S


def get_frame_indices(trajectory: Trajectory) -> Array:
    return np.arange(len(trajectory)) if trajectory.frame_indices is None else trajectory.frame_indices


def _associate_by_index(estimate: Trajectory, ground_truth: Trajectory) -> tuple[Trajectory, Trajectory]:
    if estimate.frame_indices is None and ground_truth.frame_indices is None and len(estimate) != len(ground_truth):
        raise EvaluationError(
            f"{len(estimate)} estimated and {len(ground_truth)} ground-truth poses cannot be associated row by row; "
            "give the KITTI file's stamps with --times"
        )
    frame_indices, estimate_rows, ground_truth_rows = np.intersect1d(
        get_frame_indices(estimate), get_frame_indices(ground_truth), return_indices=True
    )
    if len(frame_indices) < 2:
        raise EvaluationError("the estimate and the ground truth have fewer than two frame indices in common")
    ground_truth = replace(ground_truth.select_poses(ground_truth_rows), frame_indices=frame_indices)
    return estimate.select_poses(estimate_rows), ground_truth


def _format_time_range(stamps_s: Array) -> str:
    return f"{stamps_s[0]:.3f} to {stamps_s[-1]:.3f} s"
