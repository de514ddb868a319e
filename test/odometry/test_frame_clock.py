import numpy as np
import pytest

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.odometry.config import ClockConfig
from bev_odom2_ros.odometry.frame_clock import FrameClock


def convert_to_ns(time_s):
    return 10**18 + round(float(time_s) * NS_PER_S)


def run_clock(times_s):
    """Return the timing of each accepted frame, by its index."""
    clock = FrameClock(ClockConfig())
    timings = {}
    for index, time_s in enumerate(times_s):
        try:
            timings[index] = clock.advance_to_frame(convert_to_ns(time_s))
        except FrameError:
            continue
    return timings


@pytest.mark.parametrize("period_s", [1 / 60, 0.1, 1.0])
def test_times_equal_stamps_with_dropped_frames(period_s):
    timings = run_clock(period_s * np.array([0, 1, 2, 4, 5, 9, 10, 11]))
    assert len(timings) == 8
    assert all(timing.time_ns == timing.stamp_ns and not timing.is_burst for timing in timings.values())
    assert timings[5].relative_sigma > 0.3 > timings[7].relative_sigma


@pytest.mark.parametrize("period_s", [0.004, 20.0])
def test_extreme_rates_are_accepted_after_start(period_s):
    timings = run_clock(period_s * np.arange(40))
    assert [timings[index].interval_s for index in range(20, 40)] == pytest.approx([period_s] * 20)


@pytest.mark.parametrize("error_s", [-1e6, -2, -0.3, 60, 1e6])
def test_one_wrong_stamp_costs_one_frame(error_s):
    times_s = np.arange(10) / 10
    times_s[5] += error_s
    timings = run_clock(times_s)
    assert set(range(10)) - set(timings) == {5}
    assert not any(timing.is_time_jump for timing in timings.values())


def test_backward_jump_keeps_time_monotonic():
    timings = run_clock(np.arange(10) / 10 - 4295 * (np.arange(10) >= 5))
    assert [index for index, timing in timings.items() if timing.is_time_jump] == [6]
    assert timings[6].stamp_ns - timings[6].previous_stamp_ns == pytest.approx(0.2 * NS_PER_S)
    assert timings[9].time_ns - timings[0].time_ns == pytest.approx(0.9 * NS_PER_S)


def test_forward_jump_is_gap():
    timings = run_clock(np.arange(10) / 10 + 3600 * (np.arange(10) >= 5))
    assert [timings[index].interval_s for index in (6, 7, 9)] == pytest.approx([3600.2, 0.1, 0.1])


@pytest.mark.parametrize("spacing_s", [1e-4, 0.003, 0.015])
@pytest.mark.parametrize("burst_size", [2, 3, 5])
def test_bursts_get_capture_intervals(burst_size, spacing_s):
    burst_indices, positions = np.divmod(np.arange(60), burst_size)
    timings = run_clock(burst_indices * burst_size / 10 + positions * spacing_s)
    assert [timings[index].interval_s for index in range(20, 60)] == pytest.approx([0.1] * 40, rel=0.06)


def test_silent_interval_keeps_camera_latency():
    clock = FrameClock(ClockConfig())
    for time_s in (0.0, 0.1, 0.2):
        clock.advance_to_frame(convert_to_ns(time_s))
    latency_s = 0.7
    assert clock.find_silent_interval(convert_to_ns(0.2 + latency_s)) is None
    assert clock.find_silent_interval(convert_to_ns(0.4 + latency_s)) is None
    _, end_ns = clock.find_silent_interval(convert_to_ns(0.6 + latency_s))
    assert end_ns == pytest.approx(convert_to_ns(0.6), abs=1000)
