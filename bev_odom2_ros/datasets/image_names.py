"""Derives the order and the stamps of images from their file names."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import images
from bev_odom2_ros.formats.stamps import MAX_EPOCH_S, MIN_EPOCH_S
from bev_odom2_ros.formats.units import UNITS_PER_SECOND

_NUMBER = re.compile(r"\d+(?:\.\d+)?", re.ASCII)
_DIGITS = re.compile(r"\d+", re.ASCII)
_DATE = r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3])[-_.:h]?([0-5]\d)[-_.:m]?([0-5]\d)"
_DATE_TIME = re.compile(rf"(?<!\d){_DATE}[-_Tt ]*{_TIME}(?:[-_.,s]?(\d{{1,9}}))?(?!\d)", re.ASCII)
_TIME_OF_DAY = re.compile(rf"(?<![\d.])(?!0000){_TIME}[-_.,s](\d{{1,9}})$", re.ASCII)
_SECONDS_AND_FRACTION = re.compile(r"(?<![\d.])(?=(\d+)[-_., ](\d{1,9})(?!\d))", re.ASCII)

_MIN_INTERVAL_NS = NS_PER_S // 2000
_MAX_INTERVAL_NS = 60 * NS_PER_S
_MAX_SESSION_NS = 12 * 3600 * NS_PER_S  # times of day that span more have wrapped at midnight
_MAX_FRAME_NUMBER = 100_000  # a larger number after the seconds is a fraction
_MAX_STRAY_FRACTION = 0.1  # of the images, such as a mask, whose names have another pattern

_logger = logging.getLogger(__name__)


class ImageSequence(NamedTuple):
    paths: list[Path]
    stamps_ns: list[int]


def list_images(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in images.SUFFIXES)


def _list_sequence_images(directory: Path) -> list[Path]:
    """Return the images whose names have the dominant pattern, which is the name without its numbers."""
    paths_by_pattern = defaultdict(list)
    for path in list_images(directory):
        if _DIGITS.search(path.stem):
            paths_by_pattern[_NUMBER.sub("0", path.stem.lower())].append(path)
    paths, *other_groups = sorted(paths_by_pattern.values(), key=len, reverse=True) or [[]]
    stray_paths = [path for group in other_groups for path in group]
    if len(stray_paths) > _MAX_STRAY_FRACTION * len(paths):
        raise RecordingError(
            f"{directory} has several sequences, named like {paths[0].name} and {stray_paths[0].name}: keep only one"
        )
    if stray_paths:
        _logger.warning("%d images are ignored, as their names differ: %s", len(stray_paths), stray_paths[0].name)
    return paths


def _check_unique(paths: Sequence[Path], keys: Sequence[object]) -> None:
    path_by_key: dict[object, Path] = {}
    for path, key in zip(paths, keys, strict=True):
        if path_by_key.setdefault(key, path) != path:
            raise RecordingError(
                f"{path.parent}: the names {path_by_key[key].name} and {path.name} have the same number or stamp, "
                "so their order is ambiguous"
            )


def list_numbered_images(directory: Path) -> dict[Decimal, Path]:
    """Return the images by the last number in their names, in its order."""
    paths = _list_sequence_images(directory)
    numbers = [Decimal(_NUMBER.findall(path.stem)[-1]) for path in paths]
    _check_unique(paths, numbers)
    return dict(sorted(zip(numbers, paths, strict=True)))


def _compute_intervals_ns(stamps_ns: Sequence[int]) -> list[int]:
    ordered = sorted(stamps_ns)
    return [later - earlier for earlier, later in pairwise(ordered)]


def _has_plausible_rate(stamps_ns: Sequence[int]) -> bool:
    return bool(_MIN_INTERVAL_NS <= np.median(np.array(_compute_intervals_ns(stamps_ns), float)) <= _MAX_INTERVAL_NS)


def _compute_irregularity(stamps_ns: Sequence[int]) -> float:
    """Return the mean absolute logarithm of the intervals over their median."""
    intervals = np.maximum(np.array(_compute_intervals_ns(stamps_ns), float), 1)
    return float(np.abs(np.log(intervals / np.median(intervals))).mean())


def _is_continuous_across_seconds(stamps_ns: Sequence[int]) -> bool:
    """A frame counter that is read as a fraction gives a jump at each full second."""
    ordered = sorted(stamps_ns)
    intervals = np.array(_compute_intervals_ns(ordered), float)
    crosses_second = np.diff([stamp_ns // NS_PER_S for stamp_ns in ordered]) > 0
    if crosses_second.all() or not crosses_second.any():
        return True
    typical_interval = max(np.median(intervals[~crosses_second]), 1)
    return bool(1 / 3 < np.median(intervals[crosses_second]) / typical_interval < 3)


def _list_fraction_hypotheses(fractions: Sequence[str]) -> list[list[int]]:
    """Return the possible values in nanoseconds of the digits after the seconds.

    Digits of varying length are either decimals without trailing zeros, or a count of milli-, micro- or nanoseconds
    without leading zeros.
    """
    decimals = [int(fraction.ljust(9, "0")) for fraction in fractions]
    long_fractions = [fraction for fraction in fractions if len(fraction) > 1]
    if len(set(map(len, fractions))) == 1 or any(fraction.startswith("0") for fraction in long_fractions):
        return [decimals]
    digit_count = 3 * math.ceil(max(map(len, fractions)) / 3)
    counts = [int(fraction.zfill(digit_count).ljust(9, "0")) for fraction in fractions]
    return [counts] if any(fraction.endswith("0") for fraction in long_fractions) else [decimals, counts]


def _combine_seconds_and_fractions(seconds: Sequence[int], fractions: Sequence[str]) -> list[int] | None:
    """Return the most regular stamps, or None if the fractions are a frame counter."""
    numbers = [int(fraction or 0) for fraction in fractions]
    if len(numbers) > 2 and len(set(numbers)) == len(numbers) == max(numbers) - min(numbers) + 1:
        return None
    candidates = []
    for fractions_ns in _list_fraction_hypotheses(fractions):
        stamps_ns = [second * NS_PER_S + fraction_ns for second, fraction_ns in zip(seconds, fractions_ns, strict=True)]
        is_fraction = max(numbers) > _MAX_FRAME_NUMBER or _is_continuous_across_seconds(stamps_ns)
        if is_fraction and _has_plausible_rate(stamps_ns):
            candidates.append(stamps_ns)
    return min(candidates, key=_compute_irregularity, default=None)


def _parse_clock_times(stems: Sequence[str]) -> tuple[list[int], list[str]] | None:
    """Return the seconds and the fraction digits of names with a date and time, taken as UTC, or a time of day."""
    for pattern, date_prefix in ((_DATE_TIME, ()), (_TIME_OF_DAY, ("1970", "1", "1"))):
        matches = [match for stem in stems if (match := pattern.search(stem))]
        if len(matches) < len(stems):
            continue
        seconds = []
        for match in matches:
            year, month, day, hour, minute, second = map(int, (*date_prefix, *match.groups()[:-1]))
            try:
                seconds.append(int(datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()))
            except ValueError:
                return None
        return seconds, [match.groups("")[-1] for match in matches]
    return None


def _parse_split_stamps(stems: Sequence[str]) -> list[int] | None:
    """Return the stamps of names that hold seconds and a fraction as two adjacent numbers."""
    pairs_by_stem = [_SECONDS_AND_FRACTION.findall(stem) for stem in stems]
    for pairs in zip(*pairs_by_stem, strict=False):
        seconds = [int(second) for second, _ in pairs]
        fractions = [fraction for _, fraction in pairs]
        is_epoch = min(seconds) > MIN_EPOCH_S and max(seconds) < MAX_EPOCH_S
        is_since_start = max(seconds) < MIN_EPOCH_S and max(map(len, fractions)) == 9 and len(set(seconds)) < len(pairs)
        if (is_epoch or is_since_start) and (stamps_ns := _combine_seconds_and_fractions(seconds, fractions)):
            return stamps_ns
    return None


def _parse_stamp_column(texts: Sequence[str]) -> list[int] | None:
    """Return one number per name as stamps: since 1970 in any unit, or since the start in seconds or nanoseconds."""
    numbers = [Decimal(text) for text in texts]
    if len(set(map(len, texts))) > 1 and all(text.isdecimal() and 10 < len(text) < 20 for text in texts):
        seconds = [int(text[:10]) for text in texts]  # seconds and nanoseconds, joined without padding
        if min(seconds) > MIN_EPOCH_S and max(seconds) - min(seconds) < _MAX_SESSION_NS / NS_PER_S:
            return _combine_seconds_and_fractions(seconds, [text[10:] for text in texts])
    units = [unit for unit in UNITS_PER_SECOND.values() if MIN_EPOCH_S < max(numbers) / unit < MAX_EPOCH_S]
    units.append(1 if any("." in text for text in texts) else NS_PER_S)
    candidates = ([int(number * NS_PER_S / unit) for number in numbers] for unit in units)
    return next(filter(_has_plausible_rate, candidates), None)


def _get_varying_columns(stems: Sequence[str], pattern: re.Pattern[str]) -> list[tuple[str, ...]]:
    return [column for column in zip(*map(pattern.findall, stems), strict=False) if len(set(column)) > 1]


def _is_counter(column: Sequence[str]) -> bool:
    return all(text.isdecimal() and int(text) < MIN_EPOCH_S for text in column) and len(set(column)) == len(column)


def _parse_stamps(stems: Sequence[str]) -> list[int] | None:
    clock_times = _parse_clock_times(stems)
    if clock_times and (stamps_ns := _combine_seconds_and_fractions(*clock_times)):
        has_wrapped = max(stamps_ns) < 2 * _MAX_SESSION_NS and max(_compute_intervals_ns(stamps_ns)) > _MAX_SESSION_NS
        return None if has_wrapped else stamps_ns
    if stamps_ns := _parse_split_stamps(stems):
        return stamps_ns
    columns = _get_varying_columns(stems, _NUMBER)
    candidates = [stamps_ns for column in columns if (stamps_ns := _parse_stamp_column(column))]
    epoch_candidates = [stamps_ns for stamps_ns in candidates if min(stamps_ns) > MIN_EPOCH_S * NS_PER_S]
    if epoch_candidates or len(columns) == 1:
        return next(iter(epoch_candidates or candidates), None)
    # Next to a counter, a decimal number is a stamp only if it increases with it; it may be a steering angle.
    counter_orders = [np.argsort([int(text) for text in column]).tolist() for column in columns if _is_counter(column)]
    return next((stamps_ns for stamps_ns in candidates if np.argsort(stamps_ns).tolist() in counter_orders), None)


def _parse_frame_numbers(paths: Sequence[Path]) -> list[int]:
    """Return the frame counter in the names, or else the rank of names that have a time and then a counter."""
    stems = [path.stem for path in paths]
    columns = _get_varying_columns(stems, _DIGITS)
    counters = [[int(text) for text in column] for column in columns if _is_counter(column)]
    if counters and (len(columns) == 1 or min(map(np.ptp, counters)) < 2 * len(paths)):
        return min(counters, key=np.ptp)
    keys = [tuple(map(int, _DIGITS.findall(stem))) for stem in stems]
    _check_unique(paths, keys)
    starts_with_time = _parse_clock_times(stems) is not None or min(map(int, columns[0])) > MIN_EPOCH_S
    if not starts_with_time:  # the first number may as well be that of a camera
        raise RecordingError(
            f"{paths[0].parent}: names like {paths[0].name} have several numbers, and none is a stamp or a frame "
            "counter: rename the images"
        )
    rank_by_key = {key: rank for rank, key in enumerate(sorted(keys))}
    return [rank_by_key[key] for key in keys]


def read_image_sequence(directory: Path, rate_hz: float | None) -> ImageSequence:
    """Return the images in temporal order. `rate_hz` overrides stamps in the names, and is required without them."""
    paths = _list_sequence_images(directory)
    if len(paths) < 2:
        raise RecordingError(f"{directory} needs at least two images with a stamp or a number in their names")
    _check_unique(paths, [path.stem for path in paths])
    stamps_ns = _parse_stamps([path.stem for path in paths])
    if stamps_ns and not rate_hz:
        _check_unique(paths, stamps_ns)
    elif stamps_ns and rate_hz:
        ranks = np.argsort(np.argsort(stamps_ns, kind="stable")).tolist()
        stamps_ns = [round(rank * NS_PER_S / rate_hz) for rank in ranks]
    elif rate_hz:
        stamps_ns = [int(number * NS_PER_S / Decimal(str(rate_hz))) for number in _parse_frame_numbers(paths)]
    else:
        raise RecordingError(
            f"the image names in {directory}, such as {paths[0].name}, are numbered and hold no usable stamp: "
            "give the frame rate with --rate"
        )
    ordered = sorted(zip(stamps_ns, paths, strict=True))
    return ImageSequence([path for _, path in ordered], [stamp_ns for stamp_ns, _ in ordered])
