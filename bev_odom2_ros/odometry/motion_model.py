"""Motion models: the prior for the base's motion between two times."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.adaptive_variance import AdaptiveVariance
from bev_odom2_ros.odometry.config import MotionModelConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.utils.arrays import Array

_MAX_PERIOD_GROWTH = 1.2  # per measurement, so that an outage does not count as the frame period
_JUMP_PERIOD_COUNT = 2  # frames' motion across a forward jump of the clock, which costs one frame


class Extrapolation(NamedTuple):
    increment: MotionEstimate
    is_dead_reckoned: bool = False  # the wheels measured it


class MotionModel(Protocol):
    """Motions are the base's, in metres and radians, in its axes at `start_ns`."""

    def predict_motion(self, start_ns: int, end_ns: int) -> MotionEstimate:
        """Return the prior for tracking."""

    def extrapolate_motion(self, start_ns: int, end_ns: int, coast_s: float) -> Extrapolation:
        """Return the motion of a step without a measurement. A velocity is held for `coast_s` after the last one."""

    def update_velocity(self, start_ns: int, end_ns: int, increment: MotionEstimate, is_reliable: bool) -> None:
        """Take the motion between two measured frames. It `is_reliable` unless the step is degraded."""


class _Velocity(NamedTuple):
    """The mean twist over a measured interval."""

    twist: Array
    covariance: Array
    end_ns: int
    duration_s: float


class ConstantVelocityModel:
    """Holds the last measured twist. After a lag t, its error has the sigma min(acceleration x t, velocity range).

    The acceleration is learned from the innovations, and the velocity range from the twists themselves.
    """

    def __init__(self, height_m: float, config: MotionModelConfig) -> None:
        self._config = config
        self._min_frame_motion_sigma = np.multiply(config.min_frame_motion_sigma, [height_m, height_m, 1])
        self._acceleration_variance = AdaptiveVariance(
            np.square(config.initial_acceleration_sigma),
            np.square(config.min_acceleration_sigma),
            config.acceleration_adaptation_rate,
        )
        self._mean_squared_twist = np.zeros(3)
        self._velocity_range = np.zeros(3)
        self._measurement_count = 0
        self._period_s = math.inf
        self._velocity: _Velocity | None = None

    def predict_motion(self, start_ns: int, end_ns: int) -> MotionEstimate:
        duration_s = (end_ns - start_ns) / NS_PER_S
        velocity = self._velocity
        if velocity is None:
            return self._create_unknown_motion(duration_s)
        middle_s = (start_ns - velocity.end_ns) / NS_PER_S + duration_s / 2
        covariance = self._compute_twist_covariance(velocity, middle_s) * duration_s**2
        jump_s = _JUMP_PERIOD_COUNT * self._period_s
        moving_s = jump_s if duration_s > max(self._config.max_prediction_s, jump_s) else duration_s
        covariance += np.diag(np.square(velocity.twist * (duration_s - moving_s)))
        return integrate_displacement(velocity.twist * moving_s, covariance)

    def extrapolate_motion(self, start_ns: int, end_ns: int, coast_s: float) -> Extrapolation:
        """The twist's error is correlated over an outage, so a step adds the growth of the outage's variance."""
        velocity = self._velocity
        if velocity is None:
            return Extrapolation(self._create_unknown_motion((end_ns - start_ns) / NS_PER_S))

        def compute_variances(elapsed_s: float) -> Array:
            omitted_displacement = velocity.twist * max(elapsed_s - coast_s, 0)
            twist_variances = self._compute_twist_covariance(velocity, elapsed_s / 2).diagonal()
            variances = twist_variances * elapsed_s**2 + omitted_displacement**2
            variances[:2] += omitted_displacement[:2] @ omitted_displacement[:2] * min(variances[2] / 4, 1)
            return np.asarray(variances)

        start_s, end_s = ((time_ns - velocity.end_ns) / NS_PER_S for time_ns in (start_ns, end_ns))
        displacement = velocity.twist * (min(end_s, coast_s) - min(start_s, coast_s))
        return Extrapolation(
            integrate_displacement(displacement, np.diag(compute_variances(end_s) - compute_variances(start_s)))
        )

    def update_velocity(self, start_ns: int, end_ns: int, increment: MotionEstimate, is_reliable: bool) -> None:
        config = self._config
        duration_s = (end_ns - start_ns) / NS_PER_S
        twist = se2.log(increment.motion) / duration_s
        covariance = increment.covariance / duration_s**2
        if previous := self._velocity:
            lag_s = (start_ns - previous.end_ns) / NS_PER_S + (previous.duration_s + duration_s) / 2
            excess = np.square(twist - previous.twist) - (covariance + previous.covariance).diagonal()
            self._acceleration_variance.add_sample(np.maximum(excess, 0) * (config.tail_gain / lag_s) ** 2)
        self._velocity = _Velocity(twist, covariance, end_ns, duration_s)
        self._period_s = min(duration_s, _MAX_PERIOD_GROWTH * self._period_s)
        self._measurement_count += 1
        rate = max(config.velocity_adaptation_rate, 1 / self._measurement_count)
        self._mean_squared_twist += rate * (twist**2 - self._mean_squared_twist)
        observed_range = np.maximum(config.tail_gain * np.sqrt(self._mean_squared_twist), np.abs(twist))
        self._velocity_range = np.maximum(observed_range, self._min_frame_motion_sigma / self._period_s)

    def _create_unknown_motion(self, duration_s: float) -> MotionEstimate:
        return MotionEstimate(np.zeros(3), np.diag(np.square(self._config.initial_velocity_sigma)) * duration_s**2)

    def _compute_twist_covariance(self, velocity: _Velocity, elapsed_s: float) -> Array:
        """Return the covariance of `velocity` as an estimate of the twist `elapsed_s` after its interval's end."""
        lag_s = elapsed_s + velocity.duration_s / 2
        variances = np.minimum(self._acceleration_variance.value * lag_s**2, self._velocity_range**2)
        return np.asarray(velocity.covariance + np.diag(variances))


def add_timing_error(estimate: MotionEstimate, relative_sigma: float) -> MotionEstimate:
    """An error of the interval scales the whole motion."""
    return estimate.add_covariance(relative_sigma**2 * np.outer(estimate.motion, estimate.motion))


def integrate_displacement(displacement: Array, covariance: Array) -> MotionEstimate:
    """Return the arc of `displacement`, whose chord turns by half of the yaw error."""
    motion = se2.exp(displacement)
    dx, dy, _ = motion
    jacobian = np.array([[1, 0, -dy / 2], [0, 1, dx / 2], [0, 0, 1]])
    return MotionEstimate(motion, jacobian @ covariance @ jacobian.T)
