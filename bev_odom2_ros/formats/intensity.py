"""Maps 16-bit, 32-bit and floating-point images to 8 bits."""

import math

import numpy as np

from bev_odom2_ros.utils.arrays import Array

_SAMPLE_COUNT = 20_000
_MAX_TAIL_SPREADS = 3.0  # beyond this many interdecile ranges from the median, a value is an outlier
_MIN_INTEGER_SPAN = 64  # limits the gain on sensor noise to 4
_MAX_CLIPPED_FRACTION = 0.05  # of the signal range; more than this selects a new window
_MIN_USED_FRACTION = 1 / 8  # of the window; less than this selects a new one


def _estimate_signal_range(image: Array) -> tuple[float, float] | None:
    """Return robust lower and upper bounds of the values, or None if the image is uniform.

    Dead and saturated pixels hold the extreme values, however many there are, so those are excluded first.
    """
    stride = max(round(math.sqrt(image.size / _SAMPLE_COUNT)), 1) | 1  # odd, to sample every Bayer channel
    values = image[::stride, ::stride].ravel()
    values = values[np.isfinite(values)].astype(float)
    if not len(values) or values.min() == values.max():
        return None
    interior_values = values[(values > values.min()) & (values < values.max())]
    if len(interior_values) and interior_values.min() < interior_values.max():
        values = interior_values
    low, first_decile, median, last_decile, high = np.percentile(values, [0.5, 10, 50, 90, 99.5]).tolist()
    max_deviation = _MAX_TAIL_SPREADS * (last_decile - first_decile) or math.inf
    low = max(low, median - max_deviation)
    high = min(high, median + max_deviation)
    return (low, high) if high > low else None


class IntensityMapper:
    """A linear window with hysteresis, so that the brightness of one stream does not flicker.

    The span of the window is a power of two. It starts at zero, which is a bit shift for 10- and 12-bit data, unless
    the signal occupies a narrow band, as that of a thermal camera does.
    """

    def __init__(self) -> None:
        self._offset = 0.0
        self._span = 0.0

    def convert_to_8_bits(self, image: Array) -> Array:
        if image.dtype == np.uint8:
            return np.ascontiguousarray(image)
        signal_range = _estimate_signal_range(image)
        if signal_range and not self._covers_range(*signal_range):
            self._select_window(*signal_range, is_integer=image.dtype.kind != "f")
        if not self._span:
            return np.zeros(image.shape, np.uint8)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(image, self._offset, dtype=np.float32)
            scaled *= 256 / self._span
        return np.asarray(np.fmin(np.fmax(scaled, 0), 255).astype(np.uint8))  # fmax also turns NaN into 0

    def _covers_range(self, low: float, high: float) -> bool:
        overlap = min(high, self._offset + self._span) - max(low, self._offset)
        return overlap >= (1 - _MAX_CLIPPED_FRACTION) * (high - low) and overlap >= _MIN_USED_FRACTION * self._span

    def _select_window(self, low: float, high: float, is_integer: bool) -> None:
        starts_at_zero = 0 <= low <= 0.6 * high
        extent = high if starts_at_zero else 1.25 * (high - low)
        self._span = max(2.0 ** math.ceil(math.log2(min(extent, 1e38))), _MIN_INTEGER_SPAN if is_integer else 1e-30)
        self._offset = 0.0 if starts_at_zero else (low + high - self._span) / 2
