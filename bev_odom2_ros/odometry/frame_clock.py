"""Converts frame stamps, which may jump or arrive in bursts, into monotonic capture times."""

import statistics
from collections import deque
from typing import NamedTuple

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.core.types import NS_PER_S, is_time_jump
from bev_odom2_ros.odometry.config import ClockConfig

_DEFAULT_PERIOD_S = 0.1  # across a clock jump that precedes the first regular interval


class StepTiming(NamedTuple):
    """Stamps are in the camera's clock, and times in the odometer's monotonic one."""

    previous_stamp_ns: int
    stamp_ns: int
    previous_time_ns: int
    time_ns: int
    relative_sigma: float = 0.0  # of the capture interval
    is_burst: bool = False
    is_time_jump: bool = False

    @property
    def interval_s(self) -> float:
        return (self.time_ns - self.previous_time_ns) / NS_PER_S


class FrameClock:
    """Accepts a jump of the clock only when a second frame confirms it, so that one wrong stamp costs one frame."""

    def __init__(self, config: ClockConfig) -> None:
        self._config = config
        self._intervals_s: deque[float] = deque(maxlen=config.window_size)
        self._period_s: float | None = None
        self._burst_interval_s = 0.0  # the longest interval between two bursts; 0 without bursts
        self._unconfirmed_stamp_ns: int | None = None
        self._silence_start: tuple[int, int] | None = None  # a sensor's newest stamp and the step's time, at its start
        self.timing: StepTiming | None = None  # of the latest step
        self.offset_ns = 0  # time minus stamp, which backward jumps increase

    @property
    def period_s(self) -> float:
        return self._period_s or _DEFAULT_PERIOD_S

    def is_outage(self, duration_ns: int) -> bool:
        config = self._config
        return duration_ns / NS_PER_S > max(config.outage_s, config.outage_periods * self.period_s)

    def advance_to_frame(self, stamp_ns: int) -> StepTiming:
        """Return the timing of the step to a new frame. Raise `FrameError` if its stamp cannot be used."""
        self._silence_start = None
        previous = self.timing
        if previous is None:
            return self.advance_to_time(stamp_ns)
        if stamp_ns == 0:
            raise FrameError("the image's stamp is zero: the camera's driver must stamp its images")
        interval_s = (stamp_ns - previous.stamp_ns) / NS_PER_S
        max_gap_s = max(self._config.max_gap_s, self._config.max_gap_periods * self.period_s)
        if interval_s > max_gap_s or is_time_jump(stamp_ns, previous.stamp_ns):
            unconfirmed_stamp_ns = self._confirm_jump(stamp_ns, previous.stamp_ns)
            if interval_s < 0:
                return self._apply_backward_jump(previous, stamp_ns, stamp_ns - unconfirmed_stamp_ns)
        if interval_s <= 0:
            raise FrameError(f"stamps must increase, but {stamp_ns} ns follows {previous.stamp_ns} ns")
        self._unconfirmed_stamp_ns = None
        frame_count = 1 if self._period_s else self._count_initial_frames(interval_s)
        self.timing = self._estimate_timing(previous, stamp_ns, frame_count)
        return self.timing

    def advance_to_time(self, time_ns: int) -> StepTiming:
        """Return the timing of a step that needs no estimate: the first one, or one without a frame."""
        stamp_ns = time_ns - self.offset_ns
        previous = self.timing or StepTiming(stamp_ns, stamp_ns, time_ns, time_ns)
        self.timing = StepTiming(previous.stamp_ns, stamp_ns, previous.time_ns, time_ns)
        return self.timing

    def find_silent_interval(self, sensor_stamp_ns: int) -> tuple[int, int] | None:
        """If the camera is silent, return the newest part of the interval that a step without a frame should cover.

        `sensor_stamp_ns` is another sensor's newest stamp. Steps advance as it does from the first call after a frame,
        so they keep the camera's latency, and frames that resume are not older than they are.
        """
        config = self._config
        sensor_time_ns = sensor_stamp_ns + self.offset_ns
        if self._silence_start is None or sensor_time_ns < self._silence_start[0]:
            self._silence_start = sensor_time_ns, self.timing.time_ns if self.timing else sensor_time_ns
        first_sensor_time_ns, first_time_ns = self._silence_start
        elapsed_ns = sensor_time_ns - first_sensor_time_ns
        period_s = max(self._period_s or config.outage_s, self._burst_interval_s)
        if elapsed_ns / NS_PER_S <= max(config.silence_s, config.outage_periods * period_s):
            return None
        end_ns = min(first_time_ns + elapsed_ns, sensor_time_ns)
        start_ns = end_ns - round(config.silence_s * NS_PER_S)
        if self.timing is None:
            return first_time_ns, end_ns
        if end_ns - self.timing.time_ns < config.max_burst_spacing_s * NS_PER_S:
            return None
        return max(start_ns, self.timing.time_ns), end_ns

    def _confirm_jump(self, stamp_ns: int, previous_stamp_ns: int) -> int:
        """Return the stamp of the rejected frame that this one continues, or reject this one."""
        unconfirmed_ns = self._unconfirmed_stamp_ns
        self._unconfirmed_stamp_ns = None
        if (
            unconfirmed_ns is not None
            and unconfirmed_ns < stamp_ns
            and (unconfirmed_ns < previous_stamp_ns) == (stamp_ns < previous_stamp_ns)
        ):
            return unconfirmed_ns
        self._unconfirmed_stamp_ns = stamp_ns
        raise FrameError(
            f"the stamp jumps by {(stamp_ns - previous_stamp_ns) / NS_PER_S:+.1f} s: "
            "tracking continues if the next stamp confirms the jump"
        )

    def _apply_backward_jump(self, previous: StepTiming, stamp_ns: int, confirmation_ns: int) -> StepTiming:
        period_ns = round(self.period_s * NS_PER_S)
        interval_ns = period_ns + min(confirmation_ns, round(self._config.outage_periods * period_ns))
        time_ns = previous.time_ns + interval_ns
        self.offset_ns = time_ns - stamp_ns
        self.timing = StepTiming(
            stamp_ns - interval_ns, stamp_ns, previous.time_ns, time_ns, self._config.burst_sigma, is_time_jump=True
        )
        return self.timing

    def _count_initial_frames(self, elapsed_s: float) -> int:
        """Reject frames that closely follow the first, until a burst can be told from a high rate. Count them all."""
        config = self._config
        interval_s = elapsed_s - sum(self._intervals_s)
        if interval_s < config.max_burst_spacing_s and elapsed_s < config.max_initial_burst_s:
            self._intervals_s.append(interval_s)
            raise FrameError(f"the stamp is only {1000 * elapsed_s:.2g} ms after the first frame's")
        return len(self._intervals_s) + 1

    def _estimate_timing(self, previous: StepTiming, stamp_ns: int, frame_count: int) -> StepTiming:
        """In a burst, frames were captured one period apart, whatever their stamps say."""
        config = self._config
        interval_s = (stamp_ns - previous.stamp_ns) / NS_PER_S
        is_gap = interval_s > config.outage_periods * self._burst_interval_s > 0
        if self._period_s:
            self._update_period(min(interval_s, config.max_gap_periods * self.period_s + config.outage_s))
        else:
            self._update_period(interval_s - sum(self._intervals_s))
        is_burst = self._burst_interval_s > 0 and not is_gap
        if is_burst:
            capture_interval_ns = round(frame_count * self.period_s * NS_PER_S)
            relative_sigma = config.burst_sigma
        else:
            capture_interval_ns = stamp_ns - previous.stamp_ns
            relative_sigma = config.irregularity_sigma_gain * abs(1 - self.period_s / interval_s)
        drift_ns = stamp_ns + self.offset_ns - previous.time_ns - capture_interval_ns
        correction_ns = round(config.drift_gain * max(-capture_interval_ns, min(drift_ns, capture_interval_ns)))
        time_ns = previous.time_ns + capture_interval_ns + correction_ns
        return StepTiming(previous.stamp_ns, stamp_ns, previous.time_ns, time_ns, relative_sigma, is_burst)

    def _update_period(self, interval_s: float) -> None:
        """The period is the median interval or, with bursts, the mean over complete bursts."""
        self._intervals_s.append(interval_s)
        intervals_s = list(self._intervals_s)
        threshold_s = self._config.burst_interval_ratio * statistics.fmean(intervals_s)
        long_indices = [index for index, value in enumerate(intervals_s) if value >= threshold_s]
        is_single_gap = len(long_indices) == 1 and min(intervals_s) >= self._config.max_burst_spacing_s
        if len(long_indices) == len(intervals_s) or is_single_gap:
            self._period_s = statistics.median_low(intervals_s)
            self._burst_interval_s = 0.0
            return
        complete_bursts = intervals_s[long_indices[0] : long_indices[-1]]
        initial_intervals_s = intervals_s[: long_indices[0] + 1] if long_indices[0] else intervals_s
        self._period_s = statistics.fmean(complete_bursts or initial_intervals_s)
        self._burst_interval_s = max(intervals_s)
