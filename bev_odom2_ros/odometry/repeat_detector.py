"""Distinguishes a repeated or frozen image from a base that stands still."""

from enum import Enum, auto

import cv2
import numpy as np

from bev_odom2_ros.odometry.config import RepeatConfig
from bev_odom2_ros.odometry.types import Pyramid
from bev_odom2_ros.utils.arrays import Array

_DIFFERENCE_LEVEL = 2  # of the pyramid; averaging suppresses codec noise
_BLOCK_SIZE = 12
_UNCLIPPED_RANGE = (5, 250)
_NOISE_KERNEL = np.outer([1, -2, 1], [1, -2, 1]) / 6  # Immerkaer's: unit gain for white noise, none for gradients


class ImageChange(Enum):
    MEASURABLE = auto()  # a new exposure, or a confirmed standstill
    REPEATED = auto()  # an old exposure: the base presumably moves on
    AMBIGUOUS = auto()  # an old exposure, or a noise-free simulator that has stopped


class RepeatDetector:
    """A noisy camera never delivers identical images, and a moving base never nearly identical ones."""

    def __init__(self, mask: Array, config: RepeatConfig) -> None:
        self._mask = mask
        self._config = config
        self._previous: Pyramid | None = None
        self._before_previous: Pyramid | None = None  # None if it equals the previous one
        self._distinct: Pyramid | None = None  # the last image that was no repeat
        self._distinct_difference = 0.0  # between that image and the distinct one before it
        self._unchanged_s = 0.0
        self._stop_speed = 0.0  # predicted when the image stopped changing
        self._has_spatial_noise = False
        self._has_temporal_noise = False
        self._has_changed = False  # whether any two images have differed
        self._is_starting = True  # no image after the first was measurable yet, so the velocity is unknown

    @property
    def is_initial_repeat(self) -> bool:
        """Whether all images so far resemble the first, for less time than confirms a standstill."""
        return self._is_starting and 0 < self._unchanged_s < self._config.confirmation_s

    def classify_image(
        self, pyramid: Pyramid, interval_s: float, image_motion: float, speed: float, has_wheels: bool
    ) -> ImageChange:
        """`image_motion` in radians and `speed` in m/s are predictions, by the wheels if `has_wheels`."""
        config = self._config
        previous, distinct = self._previous, self._distinct
        self._previous = pyramid
        if previous is None or distinct is None:
            self._distinct = pyramid
            return ImageChange.MEASURABLE
        difference = float(cv2.absdiff(distinct[_DIFFERENCE_LEVEL], pyramid[_DIFFERENCE_LEVEL]).mean())
        is_identical = difference < config.max_difference and np.array_equal(previous[0], pyramid[0])
        self._before_previous = None if is_identical else previous
        self._has_changed |= not is_identical
        is_moving = image_motion > config.min_image_motion
        max_difference = config.max_difference
        if not self._is_starting:
            max_difference = min(max_difference, config.max_difference_ratio * self._distinct_difference)
        is_similar = (is_moving or self._is_starting) and difference < max_difference
        change = ImageChange.MEASURABLE
        if is_identical or is_similar:
            change = self._classify_unchanged_image(pyramid, is_identical, interval_s, is_moving, speed, has_wheels)
        else:
            self._distinct = pyramid
            self._distinct_difference = difference
            self._unchanged_s = 0.0
        self._is_starting &= change is not ImageChange.MEASURABLE
        return change

    def _classify_unchanged_image(
        self, pyramid: Pyramid, is_identical: bool, interval_s: float, is_moving: bool, speed: float, has_wheels: bool
    ) -> ImageChange:
        config = self._config
        if self._unchanged_s == 0:
            self._stop_speed = speed
            self._has_spatial_noise = self._measure_spatial_noise(pyramid[0]) > config.min_spatial_noise
        self._unchanged_s += interval_s
        is_noisy = self._has_changed and not self._is_starting and (self._has_temporal_noise or self._has_spatial_noise)
        if is_identical and (is_noisy or (has_wheels and is_moving)):
            return ImageChange.REPEATED
        is_unconfirmed = self._unchanged_s < config.confirmation_s and (is_moving or self._is_starting)
        if is_unconfirmed or (is_moving and self._stop_speed > config.max_stop_speed):
            return ImageChange.AMBIGUOUS if is_identical else ImageChange.REPEATED
        return ImageChange.MEASURABLE

    def update_noise(self, image_motion: float) -> None:
        """Take the measured `image_motion` of the latest image: at a standstill, its change is sensor noise."""
        config = self._config
        if self._has_temporal_noise or image_motion > config.standstill_image_motion:
            return
        if self._previous is not None and self._before_previous is not None:
            image = self._previous[0]
            noise = self._compute_noise_floor(image, image - self._before_previous[0])
            self._has_temporal_noise = noise > config.min_temporal_noise

    def _measure_spatial_noise(self, image: Array) -> float:
        return self._compute_noise_floor(image, cv2.filter2D(image, -1, _NOISE_KERNEL))

    def _compute_noise_floor(self, image: Array, residual: Array) -> float:
        """Return a low quantile of the mean absolute `residual` over the unclipped blocks of `image`."""
        darkest, brightest = _UNCLIPPED_RANGE
        is_valid = self._mask & (image > darkest) & (image < brightest)
        block_means = _split_blocks(np.abs(residual)).mean(axis=(1, 3))[_split_blocks(is_valid).all(axis=(1, 3))]
        return float(np.quantile(block_means, self._config.noise_quantile)) if block_means.size else 0.0


def _split_blocks(image: Array) -> Array:
    """Return (block rows, size, block columns, size)."""
    row_count, column_count = (side // _BLOCK_SIZE for side in image.shape)
    cropped = image[: row_count * _BLOCK_SIZE, : column_count * _BLOCK_SIZE]
    return cropped.reshape(row_count, _BLOCK_SIZE, column_count, _BLOCK_SIZE)
