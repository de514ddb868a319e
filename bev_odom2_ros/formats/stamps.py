"""Time stamps in text files: which column holds them, and in which unit."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.tables import Column, Table, open_table
from bev_odom2_ros.formats.units import UNITS_PER_SECOND, normalize_unit
from bev_odom2_ros.utils.arrays import Array

MIN_EPOCH_S, MAX_EPOCH_S = 3e8, 4.3e9  # 1979 to 2106
# The units are a factor of 1000 apart, so exactly one of them gives a sampling interval from 2 ms to 2 s.
_MAX_SAMPLING_INTERVAL_S = 2.0
_MAX_SPARSE_INTERVAL_S = 20.0  # keyframe trajectories

# In order of precedence. `rostopic echo -p` writes the receive time as `%time` before the header stamp.
_STAMP_NAME_PATTERNS = (
    r".*header[._/]stamp",
    r"(time_?)?stamps?",
    r"times?|t|ts",
    r"n?sec(ond)?s?|nanosec(ond)?s?",
    r".*stamp.*",
    r"(.*[._/]|unix|epoch|ros|sim|gps|utc)?time([._/].*)?|epoch|unix",
)

_logger = logging.getLogger(__name__)


def format_stamp(stamp_ns: int) -> str:
    """Return seconds with nine decimals, without the rounding of a float."""
    seconds, nanoseconds = divmod(abs(stamp_ns), NS_PER_S)
    sign = "-" if stamp_ns < 0 else ""
    return f"{sign}{seconds}.{nanoseconds:09d}"


def match_stamp_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of the columns whose names have the highest precedence as a stamp."""
    for pattern in _STAMP_NAME_PATTERNS:
        if indices := [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]:
            return indices
    return []


def _get_time_unit(column: Column) -> str:
    return column.unit or normalize_unit(column.name)


def find_stamp_columns(table: Table) -> list[int]:
    """Return the index of the stamp column, or the indices of a seconds and a nanoseconds column."""
    indices = match_stamp_columns(table.column_names)
    if len(indices) == 1 or [_get_time_unit(table.columns[index]) for index in indices] == ["s", "ns"]:
        return indices
    names = ", ".join(table.columns[index].name for index in indices)
    cause = f"several time columns ({names})" if indices else "no time column"
    raise RecordingError(f"{table.path} has {cause}: name exactly one column `stamp`")


def convert_stamp_columns(table: Table, indices: Sequence[int], values: Array) -> Array:
    """Return seconds from the `values` (n, 1 or 2) of the columns that `find_stamp_columns` returned."""
    if len(indices) == 1:
        unit = _get_time_unit(table.columns[indices[0]])
        return convert_to_seconds(values.ravel(), table.path, unit)
    seconds, nanoseconds = values.T
    if (seconds % 1).any() or (nanoseconds >= NS_PER_S).any():  # two complete stamps
        return np.asarray(nanoseconds / NS_PER_S)
    return np.asarray(seconds + nanoseconds / NS_PER_S)


def infer_units_per_second(stamps: Array, source: object, unit: str = "") -> int:
    """Return one unit for all `stamps`: the stated `unit`, or else the one that their size and interval imply."""
    if unit in UNITS_PER_SECOND:
        return UNITS_PER_SECOND[unit]
    distinct_stamps = np.unique(stamps[np.isfinite(stamps)])
    if not len(distinct_stamps):
        return 1
    interval = float(np.median(np.diff(distinct_stamps))) if len(distinct_stamps) > 1 else 0.0
    typical_stamp = float(np.median(distinct_stamps))
    for units_per_second in UNITS_PER_SECOND.values():
        if MIN_EPOCH_S < typical_stamp / units_per_second < MAX_EPOCH_S and interval / units_per_second < 3600:
            return units_per_second
    if interval <= _MAX_SAMPLING_INTERVAL_S:
        return 1
    if interval <= _MAX_SPARSE_INTERVAL_S:
        if (distinct_stamps % 1).any():
            return 1
        raise RecordingError(
            f"{source}: stamps that are {interval:g} apart can be seconds or milliseconds; "
            "state the unit in a header, as `stamp [s]` or `stamp [ms]`"
        )
    unit = next(
        (name for name, count in UNITS_PER_SECOND.items() if interval / count <= _MAX_SAMPLING_INTERVAL_S), "ns"
    )
    _logger.warning("%s: stamps are %g apart, so their unit is taken to be %s", source, interval, unit)
    return UNITS_PER_SECOND[unit]


def convert_to_seconds(stamps: Array, source: object, unit: str = "") -> Array:
    return np.asarray(stamps / infer_units_per_second(stamps, source, unit))


def check_increasing(path: Path, values: Array) -> None:
    decreasing_rows = np.flatnonzero(np.diff(values) <= 0)
    if len(decreasing_rows):
        previous, current = values[decreasing_rows[0] :][:2]
        raise RecordingError(f"{path}: the first column must increase, but {current:f} follows {previous:f}")


def read_times(path: Path) -> Array:
    """Read a file with one increasing stamp per row, such as KITTI's times.txt, and return seconds."""
    table = open_table(path, lambda names: len(names) == 1 and bool(match_stamp_columns(names)))
    if table.column_count != 1:
        raise RecordingError(
            f"{path} must have one time per row, with a decimal point, not {table.column_count} values"
        )
    unit = table.columns[0].unit if table.columns else ""
    times_s = convert_to_seconds(table.read_numbers().ravel(), path, unit)
    check_increasing(path, times_s)
    return times_s
