"""Reads RTKLIB solution files (.pos) with geodetic coordinates."""

import math
import re
from bisect import bisect_right
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.formats import tables

HEADER = re.compile(r"^\W*%\s*(GPST|UTC|JST)\b.*\bQ\b.*\bns\b", re.IGNORECASE)

_GPS_EPOCH_S = 315_964_800
_SECONDS_PER_WEEK = 604_800
_UTC_OFFSETS_S = {"utc": 0, "jst": 9 * 3600}
_GPS_UTC_OFFSET_1999_S = 13
_LEAP_SECOND_STAMPS_S = [
    datetime(year, month, 1, tzinfo=timezone.utc).timestamp()
    for year, month in ((2006, 1), (2009, 1), (2012, 7), (2015, 7), (2017, 1))
]
_NO_FIX_QUALITIES = (0, 7)  # no solution, dead reckoning
_SEPARATOR = re.compile(r"[\s,;]+")


def _parse_stamp_ns(day: str, time: str, time_system: str) -> int:
    """Convert `2024/05/01 12:00:00.200`, or a GPS week and its seconds, to UTC."""
    if "/" in day:
        whole_seconds, _, fraction = time.partition(".")
        date_time = datetime.strptime(f"{day} {whole_seconds} +0000", "%Y/%m/%d %H:%M:%S %z")
        stamp_s = int(date_time.timestamp()) + Decimal(f"0.{fraction}0")
    else:
        stamp_s = _GPS_EPOCH_S + int(day) * _SECONDS_PER_WEEK + Decimal(time)
    gps_offset_s = _GPS_UTC_OFFSET_1999_S + bisect_right(_LEAP_SECOND_STAMPS_S, float(stamp_s))
    return int((stamp_s - _UTC_OFFSETS_S.get(time_system, gps_offset_s)) * NS_PER_S)


def _parse_fix(text: str, time_system: str) -> Fix:
    day, time, *cells = _SEPARATOR.split(text.strip())
    latitude, longitude, height_m, quality, _, north_sigma_m, east_sigma_m = map(float, cells[:7])
    if abs(latitude) > 90 or abs(longitude) > 360:
        raise ValueError("the position is not in degrees")
    sigma_m = max(north_sigma_m, east_sigma_m) or math.nan
    status = -1 if quality in _NO_FIX_QUALITIES else 0
    return Fix(_parse_stamp_ns(day, time, time_system), latitude, longitude, height_m, sigma_m, status)


def read_solution(path: Path) -> list[Fix]:
    fixes = []
    time_system = ""
    for line_number, text in tables.iterate_lines(path):
        if header := HEADER.search(text):
            time_system = header[1].lower()
            if "latitude(deg)" not in text.lower():
                raise RecordingError(
                    f"{path} has no latitude(deg) column: select RTKLIB's lat/lon/height in ddd.ddddddd"
                )
        elif time_system and not text.lstrip().startswith(("%", "#")):
            try:
                fixes.append(_parse_fix(text, time_system))
            except (ValueError, ArithmeticError) as error:
                raise RecordingError(
                    f"{path}, line {line_number}: expected a time, latitude, longitude, height, Q, ns, sdn and sde, "
                    f"not {text[:80]!r}"
                ) from error
    return fixes
