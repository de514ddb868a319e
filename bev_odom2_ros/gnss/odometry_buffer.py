"""Turns any odometry source into one continuous trajectory, across its gaps, resets and restarts."""

import cmath
import math
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, OdometrySample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.utils.arrays import Array

HISTORY_DURATION_NS = 3 * NS_PER_S  # the maximum latency of a fix
MIN_GAP_S, MIN_GAP_INTERVALS = 0.25, 3  # an interval that exceeds both is a gap
MAX_EXTRAPOLATION_S = 1.0
ACCELERATION_SIGMA, YAW_RATE_SIGMA = 1.5, 0.15  # m/s^2 and rad/s, of the motion during a gap
UNMEASURED_YAW_VARIANCE_PER_S = 0.1
# An increment that deviates from constant velocity by more than these limits is a jump of the source's pose.
JUMP_M, JUMP_ACCELERATION, JUMP_RAD, JUMP_YAW_RATE = 1.0, 10.0, 0.3, 2.0
RESET_LATENCY_S, RESET_RADIUS_M = 0.3, 0.05  # bound the distance from the origin of the first pose after a reset
BASELINE_VARIANCE_FACTOR = 9.0  # a reported variance counts only above this multiple of its running geometric mean
BASELINE_GAIN, INTERVAL_GAIN = 0.01, 0.1
MIN_TWIST_VARIANCE, MAX_TWIST_VARIANCE = 1e-6, 1e4
VELOCITY_TIME_CONSTANT_S = 0.2


@dataclass(frozen=True)
class OdometryIncrement:
    """The motion between two stamps. Vectors are forward + i left, in the base axes at the first stamp."""

    duration_s: float
    translation: complex = 0j
    delta_yaw: float = 0.0
    velocity: complex = 0j  # low-pass filtered, at the second stamp
    velocity_change: complex = 0j
    excess_position_variance: float = 0.0  # in addition to the filter's process noise
    excess_yaw_variance: float = 0.0
    is_measured: bool = True  # False: the source was silent, and the translation is unknown


def _is_jump(motion: Array, twist: Array, duration_s: float, speed_tolerance: float) -> bool:
    max_error_m = JUMP_M + JUMP_ACCELERATION * duration_s**2 + speed_tolerance * duration_s
    error_x, error_y, error_yaw = motion - twist * duration_s
    return bool(math.hypot(error_x, error_y) > max_error_m or abs(error_yaw) > JUMP_RAD + JUMP_YAW_RATE * duration_s)


class OdometryBuffer:
    """Many sources report a constant covariance, so only an increase over its baseline is used."""

    def __init__(self) -> None:
        self.path_length_m = 0.0
        self.velocity = 0j  # low-pass filtered, in the base axes
        self.is_measured = True  # False from `advance_without_odometry` until the next sample
        self._stamps_ns: deque[int] = deque()
        self._poses: deque[Array] = deque()  # yaw is unwrapped, so that it can be interpolated
        self._last_sample: OdometrySample | None = None
        self._twist = np.zeros(3)
        self._raw_twist = np.zeros(3)  # of the last increment, even if that was a jump
        self._interval_s = math.inf
        self._baseline_log_variance: Array | None = None

    @property
    def stamp_ns(self) -> int | None:
        return self._stamps_ns[-1] if self._stamps_ns else None

    @property
    def pose(self) -> Array:
        return self._poses[-1]

    @property
    def gap_threshold_s(self) -> float:
        return max(MIN_GAP_S, MIN_GAP_INTERVALS * self._interval_s)

    def interpolate_pose(self, stamp_ns: int) -> Array | None:
        """Return None if `stamp_ns` precedes the history."""
        index = bisect_left(self._stamps_ns, stamp_ns)
        if index == 0:
            return self._poses[0] if stamp_ns == self._stamps_ns[0] else None
        fraction = (stamp_ns - self._stamps_ns[index - 1]) / (self._stamps_ns[index] - self._stamps_ns[index - 1])
        return np.asarray(self._poses[index - 1] + fraction * (self._poses[index] - self._poses[index - 1]))

    def add_sample(self, sample: OdometrySample) -> OdometryIncrement | None:
        """Return the increment since `stamp_ns`, or None for the first sample."""
        previous, self._last_sample = self._last_sample, sample
        if previous is None:
            self._append_pose(sample.stamp_ns, np.zeros(3))
            return None
        if not self.is_measured:
            # The source's pose across the silence is unreliable, so the trajectory resumes at this sample.
            increment = self.advance_without_odometry(sample.stamp_ns)
            self.is_measured = True
            self.velocity = 0j
            return increment
        duration_s = (sample.stamp_ns - previous.stamp_ns) / NS_PER_S
        motion, excess_variances = self._estimate_motion(previous, sample, duration_s)
        increment = self._build_increment(motion, excess_variances, duration_s)
        pose = se2.compose_poses(self.pose, motion)
        pose[2] = self.pose[2] + increment.delta_yaw
        self.path_length_m += abs(increment.translation)
        if duration_s > MAX_EXTRAPOLATION_S and duration_s > self.gap_threshold_s:
            self._stamps_ns.clear()
            self._poses.clear()
        self._append_pose(sample.stamp_ns, pose)
        return increment

    def advance_without_odometry(self, stamp_ns: int) -> OdometryIncrement:
        duration_s = (stamp_ns - self._stamps_ns[-1]) / NS_PER_S
        self.is_measured = False
        self._append_pose(stamp_ns, self.pose)
        yaw_variance = UNMEASURED_YAW_VARIANCE_PER_S * duration_s
        return OdometryIncrement(duration_s, excess_yaw_variance=yaw_variance, is_measured=False)

    def _append_pose(self, stamp_ns: int, pose: Array) -> None:
        self._stamps_ns.append(stamp_ns)
        self._poses.append(pose)
        while self._stamps_ns[0] < stamp_ns - HISTORY_DURATION_NS:
            self._stamps_ns.popleft()
            self._poses.popleft()

    def _build_increment(self, motion: Array, excess_variances: Array, duration_s: float) -> OdometryIncrement:
        dx, dy, delta_yaw = motion.tolist()
        rotation = cmath.rect(1.0, delta_yaw)
        previous_velocity = self.velocity
        gain = -math.expm1(-duration_s / VELOCITY_TIME_CONSTANT_S)
        self.velocity += gain * (complex(dx, dy) / cmath.sqrt(rotation) / duration_s - self.velocity)
        velocity = self.velocity * rotation
        variance_x, variance_y, variance_yaw = excess_variances.tolist()
        return OdometryIncrement(
            duration_s,
            complex(dx, dy),
            delta_yaw,
            velocity,
            velocity - previous_velocity,
            max(variance_x, variance_y),
            variance_yaw,
        )

    def _estimate_motion(
        self, previous: OdometrySample, sample: OdometrySample, duration_s: float
    ) -> tuple[Array, Array]:
        """Return (dx, dy, dyaw) and its excess variances. A reset or jump is replaced by constant velocity."""
        motion = se2.compute_relative_pose(previous.pose, sample.pose)
        excess_variances = self._compute_excess_variance(sample.twist_variance) * duration_s**2
        speed = math.hypot(*self._twist[:2])
        extrapolation_s = min(duration_s, MAX_EXTRAPOLATION_S)
        reset_radius_m = speed * RESET_LATENCY_S + RESET_RADIUS_M
        was_far_from_origin = math.hypot(*previous.pose[:2]) > 2 * reset_radius_m + speed * extrapolation_s
        is_reset = was_far_from_origin and math.hypot(*sample.pose[:2]) < reset_radius_m
        # Two consecutive increments that agree are real motion, whatever the previous twist was.
        is_jump = _is_jump(motion, self._twist, duration_s, speed) and _is_jump(motion, self._raw_twist, duration_s, 0)
        self._raw_twist = motion / duration_s
        if math.isinf(self._interval_s):
            self._interval_s = duration_s
        else:
            if is_reset or is_jump:
                motion = se2.exp(self._twist * extrapolation_s)
            if is_reset or is_jump or duration_s > self.gap_threshold_s:
                position_sigma = (speed * extrapolation_s + ACCELERATION_SIGMA * duration_s) * duration_s / 2
                yaw_sigma = (YAW_RATE_SIGMA + abs(self._twist[2])) * duration_s
                excess_variances += np.array([position_sigma, position_sigma, yaw_sigma]) ** 2
            self._interval_s += INTERVAL_GAIN * (min(duration_s, 2 * self._interval_s) - self._interval_s)
        self._twist = motion / duration_s
        return motion, excess_variances

    def _compute_excess_variance(self, twist_variance: Array) -> Array:
        log_variance = np.log(np.fmin(np.fmax(twist_variance, MIN_TWIST_VARIANCE), MAX_TWIST_VARIANCE))
        baseline = log_variance if self._baseline_log_variance is None else self._baseline_log_variance
        self._baseline_log_variance = baseline + BASELINE_GAIN * (log_variance - baseline)
        threshold = BASELINE_VARIANCE_FACTOR * np.exp(self._baseline_log_variance)
        return np.asarray(np.maximum(np.exp(log_variance) - threshold, 0))
