"""Rejects measurements that cannot be trusted, and classifies each step's state."""

import math
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, State
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import MonitorConfig
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate, compute_innovation_chi2
from bev_odom2_ros.odometry.types import TrackingResult
from bev_odom2_ros.utils.arrays import Array

_TOLERANCE_SIGMAS = 3.0


class MatchContext(NamedTuple):
    """What is known about a frame before it is matched."""

    start_pose: Array  # of the last measured frame, relative to the keyframe
    predicted: MotionEstimate  # since that frame
    prior: MotionEstimate  # since the keyframe
    max_interval_s: float  # since that frame
    is_outage: bool
    is_time_jump: bool


class TrackingMonitor:
    def __init__(self, parallax_per_m: float, config: MonitorConfig) -> None:
        self._parallax_per_m = parallax_per_m
        self._config = config
        self.reset_state(0, np.zeros(3))

    def reset_state(self, stamp_ns: int, pose: Array) -> None:
        self._mean_support = 0.0
        self._last_motion_ns = stamp_ns
        self._last_motion_pose = pose

    def find_rejection_reason(self, result: TrackingResult, context: MatchContext) -> FailureReason | None:
        """Return why the estimate in `result` must not be published, if there is a reason."""
        assert result.estimate is not None
        if (context.is_outage or context.is_time_jump) and not self._is_reliable_recovery(result):
            return FailureReason.STALE_KEYFRAME
        if not self._is_physically_possible(result.estimate, context):
            return FailureReason.IMPLAUSIBLE_MOTION
        # The motion continues across a clock jump, but not when a recording loops.
        if (
            context.is_time_jump
            and compute_innovation_chi2(context.prior, result.estimate) > self._config.max_time_jump_chi2
        ):
            return FailureReason.NO_MATCH
        return None

    def _is_reliable_recovery(self, result: TrackingResult) -> bool:
        """Whether a match across an outage is nearly as good as one between consecutive frames.

        The prior no longer excludes false matches there, and distant or repetitive structure provides some.
        """
        if result.refinement is None or result.failure_reason:
            return False
        return result.refinement.support >= self._config.min_recovery_support_ratio * self._mean_support

    def _is_physically_possible(self, estimate: MotionEstimate, context: MatchContext) -> bool:
        config = self._config
        predicted = context.predicted
        interval_s = context.max_interval_s
        if not (np.isfinite(estimate.motion).all() and np.isfinite(estimate.covariance).all()):
            return False
        dx, dy, dyaw = se2.compute_relative_pose(context.start_pose, estimate.motion)
        if math.hypot(dx, dy) > config.max_speed * interval_s or abs(dyaw) > config.max_yaw_rate * interval_s:
            return False
        sigma_m = math.sqrt(np.trace((predicted.covariance + estimate.covariance)[:2, :2]))
        # The predicted distance is a tolerance too: a frame can hold no motion, or that of two frames.
        tolerance_m = math.hypot(*predicted.motion[:2]) + _TOLERANCE_SIGMAS * sigma_m
        return math.dist((dx, dy), predicted.motion[:2]) <= config.max_acceleration * interval_s**2 + tolerance_m

    def classify_step(self, stamp_ns: int, pose: Array, result: TrackingResult) -> tuple[State, FailureReason | None]:
        """Return the state of a measured step that ends at `pose`, and the reason if it is `degraded`."""
        config = self._config
        if result.refinement:
            rate = config.support_adaptation_rate if self._mean_support else 1.0
            self._mean_support += rate * (result.refinement.support - self._mean_support)
        displacement = se2.compute_relative_pose(self._last_motion_pose, pose)
        if self.compute_image_motion(displacement) > config.stationary_image_motion:
            self._last_motion_ns = stamp_ns
            self._last_motion_pose = pose
        if result.failure_reason:
            return State.DEGRADED, result.failure_reason
        if stamp_ns - self._last_motion_ns >= config.stationary_duration_s * NS_PER_S:
            return State.STATIONARY, None
        if self.is_scale_unobservable(result):
            return State.DEGRADED, FailureReason.SCALE_UNOBSERVABLE
        return State.TRACKING, None

    def is_scale_unobservable(self, result: TrackingResult) -> bool:
        if result.refinement is None or result.refinement.landmarks.scale_variance < self._config.max_scale_sigma**2:
            return False
        # Without a baseline the scale is unknown too, but irrelevant.
        estimate = result.refinement.estimate
        baseline = math.hypot(*estimate.motion[:2]) + self._config.min_scale_baseline_heights
        return math.sqrt(np.trace(estimate.covariance[:2, :2])) > self._config.max_scale_sigma * baseline

    def compute_image_motion(self, motion: Array) -> float:
        """Return an upper estimate of the image motion in radians, for a base `motion` in metres."""
        dx, dy, dyaw = motion
        return float(math.hypot(dx, dy) * self._parallax_per_m + abs(dyaw))
