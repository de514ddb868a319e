"""Estimates the offset between the clocks of the fixes and of the odometry by correlating their displacements.

Within each window, a rotation and a scale map the odometry's displacements onto the fixes'. With an unknown noise
variance per window, the log likelihood of an offset is -(n - 1) log(residual sum of squares), summed over the windows.
An offset is observable only where the speed or the turn rate changes.
"""

from collections import deque

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.utils.arrays import Array

MIN_FIX_SPACING_S = 0.95
WINDOW_DISPLACEMENT_COUNT = 10
MAX_WINDOW_COUNT = 60
OFFSET_STEP_S = 0.05
MIN_OFFSET_S = 0.2  # smaller offsets are left to the filter's time offset state
PEAK_WIDTH_S = 2.0
MIN_LOG_LIKELIHOOD_RATIO = 20.0  # over an offset of 0, and over every offset outside the peak
MIN_WINDOW_LOG_LIKELIHOOD_RATIO = 3.0
RELATIVE_NOISE_FLOOR, NOISE_FLOOR_M = 0.01, 0.01  # per displacement

ONLINE_HISTORY_NS, ONLINE_PERIOD_NS, ONLINE_MAX_OFFSET_S = 43 * NS_PER_S, 5 * NS_PER_S, 3.0


def _select_windows(fix_times_s: Array) -> Array:
    """Return fix indices (window_count, WINDOW_DISPLACEMENT_COUNT + 1) that are at least MIN_FIX_SPACING_S apart."""
    indices: list[int] = []
    for index, time_s in enumerate(fix_times_s):
        if not indices or time_s - fix_times_s[indices[-1]] >= MIN_FIX_SPACING_S:
            indices.append(index)
    starts = np.arange(0, len(indices) - WINDOW_DISPLACEMENT_COUNT, WINDOW_DISPLACEMENT_COUNT)
    starts = starts[:: len(starts) // MAX_WINDOW_COUNT + 1]
    return np.take(np.array(indices, int), starts[:, None] + np.arange(WINDOW_DISPLACEMENT_COUNT + 1))


def estimate_clock_offset(
    fix_times_s: Array, fix_positions: Array, odometry_times_s: Array, odometry_positions: Array, max_offset_s: float
) -> float:
    """Return the seconds to add to the fixes' stamps, or 0 if no offset is significant. Positions are complex."""
    windows = _select_windows(fix_times_s)
    if not windows.size:
        return 0.0
    step_count = round((max_offset_s + PEAK_WIDTH_S) / OFFSET_STEP_S)
    offsets_s = OFFSET_STEP_S * np.arange(-step_count, step_count + 1)
    times_s = fix_times_s[windows] + offsets_s[:, None, None]
    predicted = np.diff(np.interp(times_s, odometry_times_s, odometry_positions))
    measured = np.diff(fix_positions[windows])
    energy = np.sum(np.abs(measured) ** 2, axis=-1)
    floor = WINDOW_DISPLACEMENT_COUNT * NOISE_FLOOR_M**2
    explained = np.abs(np.sum(predicted.conj() * measured, axis=-1)) ** 2 / (np.sum(np.abs(predicted) ** 2, -1) + 1e-12)
    scores = -(WINDOW_DISPLACEMENT_COUNT - 1) * np.log((1 + RELATIVE_NOISE_FLOOR**2) * energy + floor - explained)
    # A window that an offset moves outside the odometry gets its median score, which favours no offset.
    is_outside = (times_s[..., 0] < odometry_times_s[0]) | (times_s[..., -1] > odometry_times_s[-1])
    scores = np.where(is_outside, np.nan, scores)[:, ~is_outside.all(axis=0)]
    if not scores.size:
        return 0.0
    scores = np.nan_to_num(scores - np.nanmedian(scores, axis=0))
    totals = scores.sum(axis=1)
    offset_s = float(offsets_s[totals.argmax()])
    is_alternative = (np.abs(offsets_s - offset_s) > PEAK_WIDTH_S) | (offsets_s == 0)
    is_significant = totals.max() - totals[is_alternative].max() > MIN_LOG_LIKELIHOOD_RATIO
    # A jump of either position inside one window is not evidence.
    supporting_window_count = np.sum(scores[totals.argmax()] - scores[step_count] > MIN_WINDOW_LOG_LIKELIHOOD_RATIO)
    is_in_range = MIN_OFFSET_S <= abs(offset_s) <= max_offset_s
    return offset_s if is_significant and supporting_window_count > 1 and is_in_range else 0.0


class ClockOffsetMonitor:
    """Runs `estimate_clock_offset` on the recent fixes every ONLINE_PERIOD_NS."""

    def __init__(self) -> None:
        self._odometry: deque[tuple[int, complex]] = deque()
        self._fixes: deque[tuple[int, complex]] = deque()
        self._next_estimate_ns = 0

    def add_odometry(self, stamp_ns: int, antenna_position: complex) -> None:
        self._append_position(self._odometry, stamp_ns, antenna_position)

    def add_fix(self, stamp_ns: int, position: complex) -> float:
        """Return the seconds to add to the fixes' stamps, or 0."""
        self._append_position(self._fixes, stamp_ns, position)
        if stamp_ns < self._next_estimate_ns:
            return 0.0
        self._next_estimate_ns = stamp_ns + ONLINE_PERIOD_NS
        arrays: list[Array] = []
        for history in (self._fixes, self._odometry):
            stamps_ns, positions = zip(*history, strict=True)
            arrays += [(np.array(stamps_ns) - stamp_ns) / NS_PER_S, np.array(positions)]
        fix_times_s, fix_positions, odometry_times_s, odometry_positions = arrays
        margin_s = ONLINE_MAX_OFFSET_S + PEAK_WIDTH_S
        is_covered = (fix_times_s >= odometry_times_s[0] + margin_s) & (fix_times_s <= -margin_s)
        return estimate_clock_offset(
            fix_times_s[is_covered],
            fix_positions[is_covered],
            odometry_times_s,
            odometry_positions,
            ONLINE_MAX_OFFSET_S,
        )

    @staticmethod
    def _append_position(history: deque[tuple[int, complex]], stamp_ns: int, position: complex) -> None:
        history.append((stamp_ns, position))
        while history[0][0] < stamp_ns - ONLINE_HISTORY_NS:
            history.popleft()
