"""Integrates sensor samples over time, so that the displacement between any two stamps is a difference.

A displacement is the integral of the body twist. Unlike a pose, it is additive.
"""

import math
from collections import deque
from typing import Generic, TypeVar

import numpy as np

from bev_odom2_ros.core.types import MAX_COORDINATE, NS_PER_S, TIME_JUMP_NS, GyroSample, WheelSample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import SensorConfig
from bev_odom2_ros.utils.arrays import Array

MAX_SAMPLE_COUNT = 100_000
_VELOCITY_WINDOW_S = 0.05  # for extrapolation beyond the newest sample
_PERIOD_ADAPTATION_RATE = 0.1
_MAX_UNCOVERED_S = 1e-3
_HAMPEL_WINDOW_SIZE = 5
_MIN_IMPULSE_RATIO = 1.5  # to the median; a sample that holds two periods' motion has 1
_YAW_ROW = 2

SampleT = TypeVar("SampleT", WheelSample, GyroSample)


class IntegratedSignal(Generic[SampleT]):
    """Any thread may append to `queue`. Stamps are seconds in the sensor's clock."""

    def __init__(self, axis_count: int, config: SensorConfig) -> None:
        self.queue: deque[SampleT] = deque(maxlen=MAX_SAMPLE_COUNT)
        self.has_samples = False
        self.newest_s = -math.inf
        self._config = config
        self._axis_count = axis_count
        self._period_s = 0.0
        self._stamps_s = np.zeros(0)
        # A row per axis holds the cumulative displacement, and the last row the cumulative duration of gaps.
        self._integrals = np.zeros((axis_count + 1, 0))
        self._newest_rates = np.zeros(axis_count + 1)

    def integrate_queue(self, oldest_needed_s: float) -> None:
        """Integrate the queued samples, and discard the history before `oldest_needed_s`."""
        stamps_s: list[float] = []
        increments: list[list[float]] = []
        for _ in range(len(self.queue)):
            sample = self.queue.popleft()
            self.has_samples = True
            stamp_s = sample.stamp_ns / NS_PER_S
            if sample.stamp_ns <= 0 or 0 <= self.newest_s - stamp_s <= TIME_JUMP_NS / NS_PER_S:
                continue
            if stamp_s < self.newest_s:  # the clock went back, or the newest stamp was wrong
                self._append_increments(stamps_s, increments)
                stamps_s, increments = [], []
                self._select_samples(slice(int(np.searchsorted(self._stamps_s, stamp_s))))
            interval_s = stamp_s - self.newest_s if math.isfinite(self.newest_s) else 0.0
            if displacement := self._integrate_sample(sample, interval_s):
                stamps_s.append(stamp_s)
                increments.append(self._build_increment(displacement, interval_s))
                self.newest_s = stamp_s
        if stamps_s:
            self._append_increments(stamps_s, increments)
            if oldest_needed_s < self.newest_s:
                first_index = int(np.searchsorted(self._stamps_s, oldest_needed_s)) - 1
                self._select_samples(slice(max(first_index, 0), None))
            self._select_samples(slice(-MAX_SAMPLE_COUNT, None))

    def covers_interval(self, start_s: float, end_s: float, offset_s: float) -> bool:
        """Whether the interval plus `offset_s` has no gap, and ends soon enough after the newest sample."""
        if len(self._stamps_s) < 2 or start_s + offset_s < self._stamps_s[0] - _VELOCITY_WINDOW_S:
            return False
        if end_s + offset_s > self.newest_s + self._config.max_latency_s + self._period_s:
            return False
        gaps_before_s, gaps_after_s = np.interp(
            (start_s + offset_s, end_s + offset_s), self._stamps_s, self._integrals[-1]
        )
        return bool(gaps_after_s - gaps_before_s <= _MAX_UNCOVERED_S)

    def compute_displacement(self, start_s: float, end_s: float, offsets_s: Array) -> Array | None:
        """Return (offsets, axes + 1): the displacement and the duration, with each of `offsets_s` added to both stamps.

        Return None unless valid samples cover the interval at the middle offset.
        """
        if not self.covers_interval(start_s, end_s, offsets_s[len(offsets_s) // 2]):
            return None
        stamps_s = np.add.outer((start_s, end_s), offsets_s)
        integrals = np.array([np.interp(stamps_s, self._stamps_s, row) for row in self._integrals])
        integrals += np.multiply.outer(self._newest_rates, np.maximum(stamps_s - self.newest_s, 0))
        displacement = (integrals[:, 1] - integrals[:, 0]).T
        displacement[:, -1] = end_s - start_s
        return np.asarray(displacement)

    def _integrate_sample(self, sample: SampleT, interval_s: float) -> list[float] | None:
        """Return the displacement over the `interval_s` before `sample`, or None if the sample is invalid."""
        raise NotImplementedError

    def _remove_outliers(self, new_sample_count: int) -> None:
        """Correct the newest integrals in place."""

    def _build_increment(self, displacement: list[float], interval_s: float) -> list[float]:
        """Return a column of the integrals' increments. The first sample has `interval_s` 0."""
        config = self._config
        period_s = self._period_s or config.initial_sample_period_s
        max_interval_s = max(config.max_sample_gap_s, config.max_sample_gap_periods * period_s)
        rate = _PERIOD_ADAPTATION_RATE if self._period_s else 1.0
        self._period_s += rate * (min(interval_s, max_interval_s) - self._period_s)
        if interval_s > max_interval_s:
            return [0.0] * self._axis_count + [interval_s]
        return [*displacement, 0.0]

    def _append_increments(self, stamps_s: list[float], increments: list[list[float]]) -> None:
        if not stamps_s:
            return
        integrals = np.cumsum(increments, axis=0).T + (self._integrals[:, -1:] if len(self._stamps_s) else 0)
        self._stamps_s = np.concatenate([self._stamps_s, stamps_s])
        self._integrals = np.concatenate([self._integrals, integrals], axis=1)
        self._remove_outliers(len(stamps_s))
        index = max(int(np.searchsorted(self._stamps_s, self.newest_s - _VELOCITY_WINDOW_S)) - 1, 0)
        duration_s = max(self._stamps_s[-1] - self._stamps_s[index], _VELOCITY_WINDOW_S)
        self._newest_rates = (self._integrals[:, -1] - self._integrals[:, index]) / duration_s

    def _select_samples(self, selection: slice) -> None:
        self._stamps_s = self._stamps_s[selection]
        self._integrals = self._integrals[:, selection]
        self.newest_s = float(self._stamps_s[-1]) if len(self._stamps_s) else -math.inf


class GyroSignal(IntegratedSignal[GyroSample]):
    """Integrates the yaw rate with the trapezoidal rule."""

    def __init__(self, config: SensorConfig) -> None:
        super().__init__(1, config)
        self._previous_rate = 0.0

    def _integrate_sample(self, sample: GyroSample, interval_s: float) -> list[float] | None:
        _, max_yaw_rate = self._config.max_rates
        if not abs(sample.yaw_rate) < max_yaw_rate:
            return None
        yaw = (self._previous_rate + sample.yaw_rate) / 2 * interval_s
        self._previous_rate = sample.yaw_rate
        return [yaw]


class WheelSignal(IntegratedSignal[WheelSample]):
    """Differences the poses or, while they have never changed, integrates the twists."""

    def __init__(self, config: SensorConfig) -> None:
        super().__init__(3, config)
        self._previous_pose: list[float] | None = None
        self._has_changing_pose = False
        self._twist = [0.0, 0.0, 0.0]
        self._recent_rates = deque([(0.0, 0.0)] * 2, maxlen=2)  # speed and yaw rate of the poses, resets included

    def _integrate_sample(self, sample: WheelSample, interval_s: float) -> list[float] | None:
        max_speed, _ = self._config.max_rates
        pose = _parse_vector(sample.pose, MAX_COORDINATE)
        twist = _parse_vector(sample.twist, max_speed)
        if pose is None and twist is None:
            return None
        previous_pose, previous_twist = self._previous_pose, self._twist
        self._previous_pose = pose
        if pose and previous_pose and interval_s > 0:
            self._has_changing_pose |= pose != previous_pose
            if self._has_changing_pose or twist is None:
                displacement = _compute_displacement(previous_pose, pose)
                if not self._detect_reset(displacement, interval_s):
                    self._twist = twist or [value / max(interval_s, self._period_s) for value in displacement]
                    return displacement
        self._twist = twist or previous_twist
        return [(before + after) / 2 * interval_s for before, after in zip(previous_twist, self._twist, strict=True)]

    def _remove_outliers(self, new_sample_count: int) -> None:
        """Apply a Hampel filter to the yaw increments: a corrupt encoder reading is an impulse that no base follows."""
        config = self._config
        tail = slice(-new_sample_count - _HAMPEL_WINDOW_SIZE, None)
        yaws = self._integrals[_YAW_ROW, tail]
        increments = np.diff(yaws)
        if len(increments) < _HAMPEL_WINDOW_SIZE or np.ptp(increments) < config.min_yaw_impulse:
            return
        intervals_s = np.diff(self._stamps_s[tail])
        half_size = _HAMPEL_WINDOW_SIZE // 2
        for index in range(half_size, len(increments) - half_size):
            window = slice(index - half_size, index + half_size + 1)
            # Stamps that jitter distort the rates, and dropped samples the increments: an impulse distorts both.
            expected = np.median(increments[window] / intervals_s[window]) * intervals_s[index]
            median = np.median(increments[window])
            deviation = min(increments[index] - expected, increments[index] - median, key=abs)
            limit = max(
                config.min_yaw_impulse,
                config.max_yaw_acceleration * self._period_s**2,
                _MIN_IMPULSE_RATIO * abs(median),
            )
            if abs(deviation) > limit and median != 0:  # a pose that updates slower than its messages has median 0
                increments[index] -= deviation
                yaws[index + 1 :] -= deviation

    def _detect_reset(self, displacement: list[float], interval_s: float) -> bool:
        """A step of the pose that is far larger than one of the two before it is a reset or an outlier."""
        config = self._config
        dx, dy, dyaw = displacement
        duration_s = interval_s + config.max_stamp_jitter_s
        rates = math.hypot(dx, dy) / duration_s, abs(dyaw) / duration_s
        limits = zip(*self._recent_rates, config.max_wheel_velocity_change, config.max_rates, strict=True)
        is_reset = any(
            rate > min(2 * min(older, newer) + max_change, max_rate)
            for rate, (older, newer, max_change, max_rate) in zip(rates, limits, strict=True)
        )
        self._recent_rates.append(rates)
        return is_reset


def _parse_vector(vector: Array | None, max_magnitude: float) -> list[float] | None:
    """Return None for a missing vector, or one with a NaN or an excessive element."""
    if vector is None:
        return None
    values = [float(value) for value in vector]
    return values if all(abs(value) < max_magnitude for value in values) else None


def _compute_displacement(start_pose: list[float], end_pose: list[float]) -> list[float]:
    return list(se2.log(se2.compute_relative_pose(np.array(start_pose), np.array(end_pose))).tolist())
