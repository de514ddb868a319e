"""Reads NMEA 0183 logs: positions from GGA or else RMC, dates from RMC, and standard deviations from GST."""

import logging
import math
import re
from dataclasses import replace
from datetime import date, time
from pathlib import Path
from typing import Any, NamedTuple

import pynmea2  # type: ignore[import-untyped]

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.formats import tables

POSITION_SENTENCE = re.compile(r"\$[A-Z]{2}(GGA|RMC),")

_SENTENCE = re.compile(r"\$[A-Z]{2}(GGA|RMC|GST),[^$*\"]*(\*\w{0,2})?")
_MIN_FIELD_COUNT = 8
_NS_PER_DAY = 86_400 * NS_PER_S
# The nominal standard deviation per axis at an HDOP of 1, by GGA quality: autonomous, differential, PPS, RTK fixed,
# RTK float, simulated and SBAS. The other qualities are not satellite fixes.
_SIGMA_BY_QUALITY_M = {1: 2.0, 2: 1.0, 3: 2.0, 4: 0.02, 5: 0.5, 8: math.nan, 9: 1.0}
_NO_FIX_RMC_MODES = ("E", "M", "N")  # estimated, manual, not valid

_logger = logging.getLogger(__name__)


class _Sentence(NamedTuple):
    sentence_type: str
    midnight_ns: int | None  # None if the sentence has no date
    fix: Fix  # stamped with the time of day; only `sigma_m` is set for GST


def _parse_position(message: Any, time_of_day_ns: int, is_valid: bool) -> Fix:
    if not (is_valid and message.lat and message.lon):
        return Fix(time_of_day_ns, math.nan, math.nan, status=-1)
    if message.lat_dir not in ("N", "S") or message.lon_dir not in ("E", "W"):
        raise ValueError("the hemisphere is missing")
    return Fix(time_of_day_ns, message.latitude, message.longitude)


def _parse_sentence(text: str) -> _Sentence:
    message = pynmea2.parse(text)
    clock = message.timestamp
    if not isinstance(clock, time) or len(message.data) < _MIN_FIELD_COUNT:
        raise ValueError("a field is missing")
    time_of_day_ns = (3600 * clock.hour + 60 * clock.minute + clock.second) * NS_PER_S + 1000 * clock.microsecond
    midnight_ns = None
    if message.sentence_type == "GST":
        sigma_m = max(float(message.std_dev_latitude or "nan"), float(message.std_dev_longitude or "nan"))
        fix = Fix(time_of_day_ns, math.nan, math.nan, sigma_m=sigma_m)
    elif message.sentence_type == "GGA":
        fix = _parse_position(message, time_of_day_ns, message.gps_qual in _SIGMA_BY_QUALITY_M)
        sigma_m = _SIGMA_BY_QUALITY_M.get(message.gps_qual, math.nan) * max(float(message.horizontal_dil or 1), 1.0)
        altitude_m = math.nan if message.altitude is None else float(message.altitude) + float(message.geo_sep or 0)
        fix = replace(fix, altitude=altitude_m, sigma_m=sigma_m)
    else:
        is_valid = message.status == "A" and message.mode_indicator not in _NO_FIX_RMC_MODES
        fix = _parse_position(message, time_of_day_ns, is_valid)
        if is_valid and isinstance(message.datestamp, date):
            midnight_ns = (message.datestamp - date(1970, 1, 1)).days * _NS_PER_DAY
    return _Sentence(message.sentence_type, midnight_ns, fix)


def _read_sentences(path: Path) -> tuple[list[_Sentence], int]:
    sentences = []
    dropped_line_numbers = []
    for line_number, text in tables.iterate_lines(path):
        for match in _SENTENCE.finditer(text):
            try:
                sentences.append(_parse_sentence(match[0]))
            except ValueError:  # including pynmea2's parse and checksum errors
                dropped_line_numbers.append(line_number)
    if dropped_line_numbers:
        _logger.warning(
            "%s: dropped %d sentences with a wrong checksum or a missing field, the first in line %d",
            path,
            len(dropped_line_numbers),
            dropped_line_numbers[0],
        )
    return sentences, len(dropped_line_numbers)


def read_nmea(path: Path, reference_stamp_ns: int | None) -> tuple[list[Fix], int]:
    """Return one fix per epoch, and the number of damaged sentences.

    A sentence without a date takes the one that puts it nearest to the previous sentence. If the log has no date at
    all, it starts within 12 hours of `reference_stamp_ns`.
    """
    sentences, dropped_count = _read_sentences(path)
    dated_stamps_ns = (item.midnight_ns + item.fix.stamp_ns for item in sentences if item.midnight_ns is not None)
    stamp_ns = next(dated_stamps_ns, reference_stamp_ns)
    if stamp_ns is None:
        raise RecordingError(f"{path} has no valid RMC sentence, so the date of its fixes is unknown")
    epochs: dict[int, dict[str, Fix]] = {}
    for sentence_type, midnight_ns, fix in sentences:
        if midnight_ns is None:
            midnight_ns = round((stamp_ns - fix.stamp_ns) / _NS_PER_DAY) * _NS_PER_DAY
        stamp_ns = midnight_ns + fix.stamp_ns
        epochs.setdefault(stamp_ns, {})[sentence_type] = replace(fix, stamp_ns=stamp_ns)
    fixes = []
    for epoch in epochs.values():
        if position_fix := epoch.get("GGA") or epoch.get("RMC"):
            has_error_estimate = "GST" in epoch and epoch["GST"].sigma_m > 0
            fixes.append(replace(position_fix, sigma_m=epoch["GST"].sigma_m) if has_error_estimate else position_fix)
    return fixes, dropped_count
