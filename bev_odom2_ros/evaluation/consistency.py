"""Tests whether the reported covariances bound the actual errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.core.types import NS_PER_S, SIGMAS_95, Step
from bev_odom2_ros.evaluation.association import find_stamp_indices
from bev_odom2_ros.evaluation.metrics import align_trajectories
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

MOTION_AXES = ("dx", "dy", "dyaw")
VIOLATION_SIGMAS = 6.0
POSE_COVERAGE_SIGMAS = 3.0
# Allowances for the ground truth's own error.
POSITION_TOLERANCE_M = 0.05
YAW_TOLERANCE = math.radians(1.0)


@dataclass(frozen=True)
class Consistency:
    """A value is None, or empty, if the ground truth covers no step."""

    inside_95_percent: dict[str, float]  # by axis: the steps whose 95 % interval contains the ground truth
    violation_rows: Array  # of the step table: measured steps that are over VIOLATION_SIGMAS off on any axis
    pose_coverage_percent: float | None  # the poses whose position and yaw errors are within POSE_COVERAGE_SIGMAS
    sharpness: float | None  # median of position error / position sigma

    @property
    def violation_count(self) -> int:
        return len(self.violation_rows)


def evaluate_consistency(steps: StepTable, estimate: Trajectory, ground_truth: Trajectory) -> Consistency:
    """`estimate` holds the poses of `steps`. Violations are meaningful only against an exact `ground_truth`."""
    estimate, ground_truth = align_trajectories(estimate, ground_truth)
    rows, errors = compute_step_errors(steps, ground_truth)
    variances = steps.variances[rows]
    is_within_bound = (np.abs(errors) <= VIOLATION_SIGMAS * np.sqrt(variances)).all(axis=1)
    pose_coverage_percent, sharpness = _evaluate_pose_covariances(steps, estimate, ground_truth)
    return Consistency(
        inside_95_percent=_compute_step_coverage(errors, variances),
        violation_rows=rows[steps.is_measured[rows] & ~is_within_bound],
        pose_coverage_percent=pose_coverage_percent,
        sharpness=sharpness,
    )


def build_trajectory(steps: Sequence[Step]) -> Trajectory:
    stamps_s = np.array([step.stamp_ns / NS_PER_S for step in steps])
    return Trajectory.from_planar(np.array([step.pose for step in steps]), stamps_s)


def compute_motion_errors(motions: Array, start_poses: Array, end_poses: Array) -> Array:
    """Return `motions` minus the motions from `start_poses` to `end_poses`. Leading dimensions broadcast."""
    dx, dy, dyaw = np.moveaxis(motions - se2.compute_relative_pose(start_poses, end_poses), -1, 0)
    return np.stack([dx, dy, se2.wrap_angle(dyaw)], axis=-1)


def compute_step_errors(steps: StepTable, ground_truth: Trajectory) -> tuple[Array, Array]:
    """Return the rows of the steps whose two stamps are both in `ground_truth`, and their errors (n, 3)."""
    query_stamps_s = np.stack([steps.previous_stamps_ns, steps.stamps_ns]) / NS_PER_S
    indices, is_match = find_stamp_indices(np.asarray(ground_truth.stamps_s), query_stamps_s)
    rows = np.flatnonzero(is_match.all(axis=0))
    start_poses, end_poses = ground_truth.planar_poses[indices[:, rows]]
    return rows, compute_motion_errors(steps.motions[rows], start_poses, end_poses)


def compute_pose_errors(estimate: Trajectory, ground_truth: Trajectory) -> tuple[Array, Array]:
    """Return the position errors in metres and the absolute yaw errors in radians of two aligned trajectories."""
    x, y, yaw = (estimate.planar_poses - ground_truth.planar_poses).T
    return np.hypot(x, y), np.abs(se2.wrap_angle(yaw))


def is_inside_95_interval(errors: Array, variances: Array) -> Array:
    return np.asarray(np.abs(errors) <= SIGMAS_95 * np.sqrt(variances))


def _compute_step_coverage(errors: Array, variances: Array) -> dict[str, float]:
    if not len(errors):
        return {}
    percentages = 100 * is_inside_95_interval(errors, variances).mean(axis=0)
    return dict(zip(MOTION_AXES, percentages.tolist(), strict=True))


def _evaluate_pose_covariances(
    steps: StepTable, estimate: Trajectory, ground_truth: Trajectory
) -> tuple[float | None, float | None]:
    """Return the pose coverage in per cent and the sharpness."""
    indices, is_match = find_stamp_indices(np.asarray(estimate.stamps_s), steps.stamps_ns / NS_PER_S)
    if not is_match.any():
        return None, None
    position_errors, yaw_errors = (errors[indices[is_match]] for errors in compute_pose_errors(estimate, ground_truth))
    position_sigmas = steps.position_sigmas[is_match]
    is_position_covered = position_errors <= POSE_COVERAGE_SIGMAS * position_sigmas + POSITION_TOLERANCE_M
    is_yaw_covered = yaw_errors <= POSE_COVERAGE_SIGMAS * steps.yaw_sigmas[is_match] + YAW_TOLERANCE
    sharpness = np.median(position_errors / np.maximum(position_sigmas, 1e-9))
    return float(100 * np.mean(is_position_covered & is_yaw_covered)), float(sharpness)
