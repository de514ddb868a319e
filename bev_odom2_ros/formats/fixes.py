"""GNSS fixes from NavSatFix messages and from files, and their use as a reference trajectory."""

import logging
import math
from collections.abc import Iterable
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.formats import fix_table, messages, nmea, rtklib, tables
from bev_odom2_ros.formats.trajectories import read_trajectory
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.geometry.trajectory import Trajectory

COURSE_BASELINE_M = 2.0  # a fix's heading is that of the chord from this far behind it to this far ahead
_SAMPLE_LINE_COUNT = 200  # the format is detected from this many lines

_logger = logging.getLogger(__name__)


class FixFile(NamedTuple):
    fixes: list[Fix]  # in order of time, including those that report no position
    dropped_line_count: int  # damaged NMEA sentences


def parse_fix_message(message: Any) -> Fix:
    """Convert a NavSatFix. A covariance of 0 or NaN is unknown, whatever `position_covariance_type` states."""
    variance = float(np.reshape(message.position_covariance, (3, 3)).diagonal()[:2].max())
    sigma_m = math.sqrt(variance) if variance > 0 else math.nan
    stamp_ns = messages.get_stamp_ns(message)
    return Fix(stamp_ns, message.latitude, message.longitude, message.altitude, sigma_m, message.status.status)


def _read_sample_lines(path: Path) -> list[str]:
    return [line.text for line in islice(tables.iterate_lines(path), _SAMPLE_LINE_COUNT)]


def is_fix_file(path: Path) -> bool:
    patterns = (nmea.POSITION_SENTENCE, rtklib.HEADER, fix_table.HEADER)
    return any(pattern.search(text) for text in _read_sample_lines(path) for pattern in patterns)


def read_fixes(path: Path, reference_stamp_ns: int | None = None) -> FixFile:
    """Read NMEA, an RTKLIB solution or delimited text. `reference_stamp_ns` dates an NMEA log that has no date."""
    sample = _read_sample_lines(path)
    dropped_line_count = 0
    if any(map(nmea.POSITION_SENTENCE.search, sample)):
        fixes, dropped_line_count = nmea.read_nmea(path, reference_stamp_ns)
    elif any(map(rtklib.HEADER.search, sample)):
        fixes = rtklib.read_solution(path)
    else:
        fixes = fix_table.read_fix_table(path)
    if not fixes:
        raise RecordingError(f"{path} has no fixes")
    return FixFile(sorted(fixes, key=attrgetter("stamp_ns")), dropped_line_count)


def convert_fixes_to_trajectory(fixes: Iterable[Fix], source: object) -> Trajectory:
    """Return the valid fixes in the east-north plane of the first, with their course as the heading."""
    all_fixes = list(fixes)
    fix_by_stamp = {fix.stamp_ns: fix for fix in all_fixes if fix.is_valid}
    if len(fix_by_stamp) < 2:
        raise RecordingError(f"{source} has fewer than two valid fixes")
    if dropped_count := len(all_fixes) - len(fix_by_stamp):
        _logger.warning("%s: dropped %d fixes with no position or a duplicate stamp", source, dropped_count)
    rows = sorted((fix.stamp_ns / NS_PER_S, fix.latitude, fix.longitude) for fix in fix_by_stamp.values())
    stamps_s, latitudes, longitudes = np.array(rows).T
    positions = Datum(latitudes[0], longitudes[0]).to_local(latitudes, longitudes, 0.0)[:, :2]
    distances_m = np.append(0, np.cumsum(np.linalg.norm(np.diff(positions, axis=0), axis=1)))
    east, north = (
        np.interp(distances_m + COURSE_BASELINE_M, distances_m, axis)
        - np.interp(distances_m - COURSE_BASELINE_M, distances_m, axis)
        for axis in positions.T
    )
    return Trajectory.from_planar(np.column_stack([positions, np.arctan2(north, east)]), stamps_s)


def read_reference_trajectory(path: Path) -> Trajectory:
    """Read a trajectory file or a file of fixes."""
    return convert_fixes_to_trajectory(read_fixes(path).fixes, path) if is_fix_file(path) else read_trajectory(path)
