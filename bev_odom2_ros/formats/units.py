"""The units that column headings state, with their SI values."""

import math

from bev_odom2_ros.core.errors import RecordingError

UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "km": 1000.0, "ft": 0.3048, "in": 0.0254}
RADIANS_PER_UNIT = {"rad": 1.0, "deg": math.pi / 180}
RADIANS_PER_SECOND_PER_UNIT = {"rad/s": 1.0, "deg/s": math.pi / 180}

_SPELLINGS = {
    "s": ("sec", "secs", "second", "seconds"),
    "ms": ("msec", "millis", "milliseconds"),
    "us": ("µs", "μs", "usec", "usecs", "micros", "microseconds"),
    "ns": ("nsec", "nsecs", "nanos", "nanosec", "nanosecs", "nanoseconds"),
    "m": ("meter", "meters", "metre", "metres"),
    "cm": (),
    "mm": (),
    "km": (),
    "ft": ("feet",),
    "in": ("inch", "inches"),
    "rad": ("radian", "radians"),
    "deg": ("°", "degree", "degrees"),
    "rad/s": ("rad_s", "rad/sec", "rad s^-1", "radps"),
    "deg/s": ("deg_s", "deg/sec", "deg s^-1", "°/s", "dps"),
}
_UNIT_BY_SPELLING = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in (unit, *spellings)}


def normalize_unit(text: str) -> str:
    """Return the symbol of the unit that `text` names, or "" if it names none."""
    return _UNIT_BY_SPELLING.get(text.strip().lower(), "")


def get_unit_scale(source: object, column_name: str, unit: str, scales: dict[str, float]) -> float | None:
    """Return the SI value of a column's `unit`, or None if it has none."""
    if unit and unit not in scales:
        raise RecordingError(f"{source}: the unit of {column_name} must be one of {', '.join(scales)}, not {unit}")
    return scales.get(unit)
