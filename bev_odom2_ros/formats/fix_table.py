"""Reads GNSS fixes from delimited text with a header, including the output of `rostopic echo -p`."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.formats import stamps, tables
from bev_odom2_ros.formats.tables import Row, Table
from bev_odom2_ros.formats.units import METRES_PER_UNIT, RADIANS_PER_UNIT

HEADER = re.compile(r"^(?=.*(?<![a-z])lat(itude)?(?![a-z]))(?=.*(?<![a-z])(lon|lng|long|longitude)(?![a-z]))", re.I)

# A name may have a prefix, such as `field.` or `gps_`.
_COLUMN_PATTERNS = {
    "latitude": r"lat|latitude",
    "longitude": r"lon|lng|long|longitude",
    "altitude": r"alt|altitude",
    "sigma": r"sigma",
    "east_variance": r"position_covariance[._/]?0",
    "north_variance": r"position_covariance[._/]?4",
    "status": r"status",
}
_UNIT_FACTORS = METRES_PER_UNIT | {unit: math.degrees(radians) for unit, radians in RADIANS_PER_UNIT.items()}
_UTC_DATE_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ][\d:.]+)(?:Z| ?UTC|\+00:?00)?")


def _match_columns(names: Sequence[str], pattern: str) -> list[int]:
    for prefix in ("", r".*[._/]"):
        if indices := [index for index, name in enumerate(names) if re.fullmatch(f"{prefix}({pattern})", name)]:
            return indices
    return []


def _is_header(names: Sequence[str]) -> bool:
    return all(_match_columns(names, _COLUMN_PATTERNS[field]) for field in ("latitude", "longitude"))


def _find_columns(table: Table) -> dict[str, int]:
    # The table reader takes the index in `position_covariance[0]` for a unit.
    names = [column.name + column.unit if column.unit.isdigit() else column.name for column in table.columns]
    columns = {}
    for field, pattern in _COLUMN_PATTERNS.items():
        indices = _match_columns(names, pattern)
        if len(indices) > 1:
            duplicates = ", ".join(names[index] for index in indices)
            raise RecordingError(f"{table.path} has several {field} columns ({duplicates}): name exactly one `{field}`")
        if indices:
            columns[field] = indices[0]
    return columns


def _parse_stamp(path: Path, row: Row, index: int) -> Decimal:
    """Return the cell's number, or the seconds since 1970 of an ISO 8601 time in UTC."""
    text = row.cells[index]
    try:
        if date_time := _UTC_DATE_TIME.fullmatch(text):
            return Decimal(int(np.datetime64(date_time[1], "ns").astype(np.int64))) / NS_PER_S
        if abs(stamp := Decimal(text)) < 2**63:
            return stamp
    except (ValueError, InvalidOperation):
        pass
    raise RecordingError(f"{path}, line {row.line_number}: stamp {text[:40]!r} is not a number or an ISO 8601 UTC time")


def _read_stamps_ns(table: Table, rows: Sequence[Row], indices: Sequence[int]) -> list[int]:
    columns = [[_parse_stamp(table.path, row, index) for row in rows] for index in indices]
    if len(columns) == 2:
        return [
            int(nanoseconds if nanoseconds >= NS_PER_S or seconds % 1 else seconds * NS_PER_S + nanoseconds)
            for seconds, nanoseconds in zip(*columns, strict=True)
        ]
    (values,) = columns
    column = table.columns[indices[0]]
    if len(values) > 1 and len(set(values)) == 1:
        raise RecordingError(f"{table.path}: the time column `{column.name}` is constant")
    units_per_second = stamps.infer_units_per_second(np.array(values, float), table.path, column.unit)
    return [int(value * NS_PER_S / units_per_second) for value in values]


def _parse_fix(table: Table, row: Row, columns: dict[str, int], stamp_ns: int) -> Fix:
    values = dict.fromkeys(_COLUMN_PATTERNS, math.nan)
    for field, index in columns.items():
        text = row.cells[index] if index < len(row.cells) else ""
        try:
            values[field] = float(text or "nan") * _UNIT_FACTORS.get(table.columns[index].unit, 1.0)
        except ValueError as error:
            raise RecordingError(
                f"{table.path}, line {row.line_number}: {field} {text[:40]!r} is not a number"
            ) from error
    latitude, longitude = values["latitude"], values["longitude"]
    if abs(latitude) > 90 or abs(longitude) > 360:
        raise RecordingError(f"{table.path}, line {row.line_number}: {latitude}, {longitude} is not in degrees")
    variance = max(values["east_variance"], values["north_variance"])
    sigma_m = math.sqrt(variance) if variance > 0 else values["sigma"]
    status = int(values["status"]) if math.isfinite(values["status"]) else 0
    return Fix(stamp_ns, latitude, longitude, values["altitude"], sigma_m if sigma_m > 0 else math.nan, status)


def read_fix_table(path: Path) -> list[Fix]:
    """A row with empty or NaN coordinates is a fix without a position, as in an outage."""
    table = tables.open_table(path, _is_header)
    if not table.columns:
        raise RecordingError(
            f"{path} is not NMEA or an RTKLIB solution, so it needs a header with stamp, latitude, longitude"
        )
    columns = _find_columns(table)
    stamp_indices = stamps.find_stamp_columns(table)
    min_cell_count = max(columns["latitude"], columns["longitude"], *stamp_indices) + 1
    rows = list(table.iterate_rows())
    for row in rows:
        if len(row.cells) < min_cell_count or any(row.cells[len(table.columns) :]):
            raise RecordingError(
                f"{path}, line {row.line_number}: {len(row.cells)} values, but the header has {len(table.columns)}"
            )
    stamps_ns = _read_stamps_ns(table, rows, stamp_indices)
    return [_parse_fix(table, row, columns, stamp_ns) for row, stamp_ns in zip(rows, stamps_ns, strict=True)]
