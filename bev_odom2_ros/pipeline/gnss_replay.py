"""Replays recorded odometry and fixes through the GNSS fusion, and scores simulated outages."""

import cmath
import copy
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from operator import attrgetter

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.types import GnssEstimate, Mode

Event = Fix | OdometrySample
BASELINE_WINDOW_NS = 2 * NS_PER_S  # of the fixes that give the constant-velocity baseline its velocity
_get_stamp = attrgetter("stamp_ns")


@dataclass(frozen=True)
class Outage:
    start_ns: int
    end_ns: int

    def contains_stamp(self, stamp_ns: int) -> bool:
        return self.start_ns <= stamp_ns < self.end_ns


@dataclass(frozen=True)
class OutageScore:
    """The errors at the end of an outage, against the last held-out fix."""

    start_s: float  # after the first event
    duration_s: float
    error_m: float
    lateral_error_m: float
    lateral_bound_m: float
    constant_velocity_error_m: float


def _format_time_range(events: Sequence[Event]) -> str:
    return f"{events[0].stamp_ns / NS_PER_S:.1f} to {events[-1].stamp_ns / NS_PER_S:.1f} s"


def merge_events(samples: Sequence[OdometrySample], received_fixes: Sequence[Fix]) -> list[Event]:
    """Interleave two non-empty streams by stamp."""
    stamps_ns = [fix.stamp_ns for fix in received_fixes]
    if max(stamps_ns) < samples[0].stamp_ns or min(stamps_ns) > samples[-1].stamp_ns:
        raise RecordingError(
            f"the odometry ({_format_time_range(samples)}) and the fixes ({_format_time_range(received_fixes)}) "
            "do not overlap in time: check the unit of the stamps, or give --time-offset"
        )
    streams: list[Sequence[Event]] = [sorted(received_fixes, key=_get_stamp), samples]
    return list(merge(*streams, key=_get_stamp))


def replay_events(
    fusion: GnssFusion, events: Iterable[Event], outages: Sequence[Outage] = ()
) -> Iterator[GnssEstimate]:
    for event in events:
        if isinstance(event, Fix) and any(outage.contains_stamp(event.stamp_ns) for outage in outages):
            continue
        estimate = fusion.add_fix(event) if isinstance(event, Fix) else fusion.add_odometry(event)
        if estimate:
            yield estimate


def select_valid_fixes(events: Iterable[Event]) -> list[Fix]:
    return [event for event in events if isinstance(event, Fix) and event.is_valid]


def score_outage(
    fusion: GnssFusion, events: Sequence[Event], estimates: Sequence[GnssEstimate], outage: Outage
) -> OutageScore | None:
    """Return None if the heading was unknown at the outage's start, or no valid fix was held out."""
    if fusion.datum is None or len(estimates) < 2 or estimates[0].stamp_ns > outage.start_ns + NS_PER_S:
        return None
    valid_fixes = select_valid_fixes(events)
    held_out = [
        fix for fix in valid_fixes if outage.contains_stamp(fix.stamp_ns) and fix.stamp_ns <= estimates[-1].stamp_ns
    ]
    preceding = [fix for fix in valid_fixes if fix.stamp_ns < outage.start_ns]
    if not held_out or len(preceding) < 2:
        return None
    reference_fix = held_out[-1]
    last_fix = preceding[-1]
    first_index = bisect_left(preceding, last_fix.stamp_ns - BASELINE_WINDOW_NS, key=_get_stamp)
    first_fix = preceding[min(first_index, len(preceding) - 2)]
    first, last, reference = (
        fusion.datum.to_plane(fix.latitude, fix.longitude) for fix in (first_fix, last_fix, reference_fix)
    )
    velocity = (last - first) / max(last_fix.stamp_ns - first_fix.stamp_ns, 1)
    extrapolated = last + velocity * (reference_fix.stamp_ns - last_fix.stamp_ns)

    index = max(bisect_left(estimates, reference_fix.stamp_ns, key=_get_stamp), 1)
    before, after = estimates[index - 1 : index + 1]
    fraction = (reference_fix.stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
    position = before.pose[:2] + fraction * (after.pose[:2] - before.pose[:2])
    error = complex(*(reference - position)) * cmath.rect(1, -before.pose[2]) - fusion.lever_arm
    return OutageScore(
        start_s=(outage.start_ns - events[0].stamp_ns) / NS_PER_S,
        duration_s=(outage.end_ns - outage.start_ns) / NS_PER_S,
        error_m=abs(error),
        lateral_error_m=abs(error.imag),
        lateral_bound_m=before.lateral_bound_m,
        constant_velocity_error_m=math.dist(extrapolated, reference),
    )


def sweep_outages(
    fusion: GnssFusion, events: Sequence[Event], duration_s: float, spacing_s: float = 1.0
) -> Iterator[tuple[Outage, list[GnssEstimate]]]:
    """Simulate an outage on a copy of `fusion` every `spacing_s` while it is in mode `gnss`."""
    next_start_ns = 0
    for index, event in enumerate(events):
        for estimate in replay_events(fusion, [event]):
            start_ns = estimate.stamp_ns + 1
            outage = Outage(start_ns, start_ns + round(duration_s * NS_PER_S))
            if estimate.mode is Mode.GNSS and start_ns >= next_start_ns and outage.end_ns <= events[-1].stamp_ns:
                end_index = bisect_left(events, outage.end_ns + NS_PER_S // 2, key=_get_stamp)
                samples = [sample for sample in events[index + 1 : end_index] if isinstance(sample, OdometrySample)]
                yield outage, [estimate, *replay_events(copy.deepcopy(fusion), samples)]
                next_start_ns = start_ns + round(spacing_s * NS_PER_S)
