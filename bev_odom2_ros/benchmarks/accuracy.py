"""Runs the estimators over one case, and evaluates their trajectories and covariances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from bev_odom2_ros.benchmarks.accuracy_cases import AccuracyCase, CaseGroup
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.core.types import State, Step, StepDetails
from bev_odom2_ros.evaluation import consistency
from bev_odom2_ros.evaluation.association import interpolate_trajectory
from bev_odom2_ros.evaluation.metrics import Metrics, align_trajectories, evaluate_trajectory
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream
from bev_odom2_ros.utils.arrays import Array

ESTIMATORS = ("fused", "network", "geometry")
WINDOW_DURATION_S = 10.0
WINDOW_STRIDE = 5  # frames


@dataclass(frozen=True)
class AccuracyResult:
    metrics: Metrics
    consistency: consistency.Consistency
    final_position_error_m: float
    degraded_percent: float
    lost_percent: float
    steps_inside: Array  # (n, 3): whether each step's 95 % interval contains the ground truth
    windows_inside: Array  # (m, 3): the same for the motion over WINDOW_DURATION_S; only for CaseGroup.ROADS


def measure_case(
    case: AccuracyCase, estimators: Sequence[str] = ESTIMATORS, model: str = "lite"
) -> dict[str, AccuracyResult]:
    cv2.setNumThreads(1)
    dataset = case.load_dataset()
    assert dataset.ground_truth is not None
    rng = np.random.default_rng(0)
    frames = list(dataset.frames)[case.first_frame :: case.stride]
    frames = [frame for frame in frames if rng.random() >= case.drop_probability]
    results = {}
    for name in estimators:
        stream = OdometryStream(replace(dataset, frames=frames), Settings(estimator=name, model=model), benchmark=True)
        steps = [replace(step, details=StepDetails()) for _, step in stream]  # the details would fill the memory
        results[name] = _evaluate_steps(case, stream.odometer, steps, dataset.ground_truth)
    return results


def _evaluate_steps(
    case: AccuracyCase, odometer: Odometer, steps: Sequence[Step], ground_truth: Trajectory
) -> AccuracyResult:
    table = StepTable.from_steps(steps)
    estimate = consistency.build_trajectory(steps)
    indices, ground_truth = interpolate_trajectory(ground_truth, np.asarray(estimate.stamps_s))
    rows, step_errors = consistency.compute_step_errors(table, ground_truth)
    position_errors_m, _ = consistency.compute_pose_errors(*align_trajectories(estimate, ground_truth))
    window_steps = [steps[index] for index in indices]
    windows_inside = _test_windows(odometer, window_steps, ground_truth) if case.group is CaseGroup.ROADS else []
    return AccuracyResult(
        metrics=evaluate_trajectory(estimate, ground_truth, case.segments_m),
        consistency=consistency.evaluate_consistency(table, estimate, ground_truth),
        final_position_error_m=float(position_errors_m[-1]),
        degraded_percent=float(100 * np.mean(table.states == State.DEGRADED.value)),
        lost_percent=float(100 * np.mean(table.states == State.LOST.value)),
        steps_inside=consistency.is_inside_95_interval(step_errors, table.variances[rows]),
        windows_inside=np.reshape(windows_inside, (-1, 3)),
    )


def _test_windows(odometer: Odometer, steps: Sequence[Step], ground_truth: Trajectory) -> list[Array]:
    """For each window, return whether the 95 % interval of its integrated motion contains the ground truth."""
    stamps_s = np.asarray(ground_truth.stamps_s)
    true_poses = ground_truth.planar_poses
    results = []
    for start in range(0, len(steps), WINDOW_STRIDE):
        end = int(np.searchsorted(stamps_s, stamps_s[start] + WINDOW_DURATION_S))
        if end < len(steps):
            motion, covariance = _integrate_steps(odometer, steps[start + 1 : end + 1])
            errors = consistency.compute_motion_errors(motion, true_poses[start], true_poses[end])
            results.append(consistency.is_inside_95_interval(errors, np.diag(covariance)))
    return results


def _integrate_steps(odometer: Odometer, steps: Sequence[Step]) -> tuple[Array, Array]:
    """Return the pose and covariance that `odometer` would report if its pose had been zeroed before `steps`."""
    integrator = odometer.create_integrator()
    for step in steps:
        bias_jacobian = integrator.compute_bias_jacobian(step.motion)
        integrator.integrate_measurement(MotionEstimate(step.motion, step.covariance - bias_jacobian @ bias_jacobian.T))
        integrator.insert_keyframe()
    return integrator.pose, integrator.pose_covariance
