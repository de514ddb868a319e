"""Learns which pixels are static in the image while the robot moves: its own body, dirt, a text overlay."""

import cv2
import numpy as np

from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.frontend.config import StaticMaskConfig
from bev_odom2_ros.odometry.types import Pyramid
from bev_odom2_ros.utils.arrays import Array


class StaticPixelMask:
    """An exponential moving average of whether each neighbourhood correlates with itself in the previous keyframe."""

    def __init__(self, camera: VirtualCamera, config: StaticMaskConfig) -> None:
        self._config = config
        stride = 2**config.pyramid_level
        rows, columns = np.indices(camera.mask[::stride, ::stride].shape) * stride
        ground_inverse_range = np.maximum(-camera.compute_rays(np.stack([columns, rows], axis=-1))[..., 2], 0)
        self._ground_flow_px_per_height = ground_inverse_range**2 * camera.pinhole.fx
        visible_ranges = ground_inverse_range * camera.mask[::stride, ::stride]
        nearest_range = np.quantile(visible_ranges[visible_ranges > 0], 1 - config.nearest_ground_fraction)
        self._is_nearest_ground = visible_ranges >= nearest_range
        self._scores = np.zeros(rows.shape, np.float32)
        self._is_static = np.zeros(rows.shape, bool)
        self.scene_mask = np.ones(camera.mask.shape, bool)  # on pyramid level 0: true away from static pixels

    def update_mask(self, previous: Pyramid, current: Pyramid, distance_heights: float) -> None:
        config = self._config
        correlations, variances = self._correlate_windows(previous, current)
        is_unchanged = (variances > config.min_variance) & (correlations > config.min_correlation)
        is_observable = self._ground_flow_px_per_height * distance_heights > config.min_flow_px
        self._scores += np.float32(config.learning_rate) * is_observable * (is_unchanged - self._scores)
        is_static = self._scores > config.min_static_score
        if not np.array_equal(is_static, self._is_static):
            self._is_static = is_static
            dilated = cv2.dilate(is_static.view(np.uint8), np.ones((config.window_px, config.window_px), np.uint8))
            self.scene_mask = cv2.resize(dilated, self.scene_mask.shape[::-1], interpolation=cv2.INTER_NEAREST) == 0

    def has_ground_changed(self, previous: Pyramid, current: Pyramid, displacement_px: float) -> bool:
        """Return whether the nearest ground has changed by more than noise and `displacement_px` can explain."""
        config = self._config
        correlations, variances = self._correlate_windows(previous, current)
        displacement = (displacement_px + config.displacement_margin_px) / 2**config.pyramid_level
        is_changed = variances * (1 - correlations**2 - displacement**2) > config.noise_variance
        return bool(np.mean(is_changed[self._is_nearest_ground]) > config.min_changed_fraction)

    def _correlate_windows(self, previous: Pyramid, current: Pyramid) -> tuple[Array, Array]:
        """Return each neighbourhood's normalised cross-correlation, and its variance in `previous`."""
        first, second = previous[self._config.pyramid_level], current[self._config.pyramid_level]
        first_mean, second_mean = self._average_window(first), self._average_window(second)
        first_variance = self._average_window(first * first) - first_mean**2
        second_variance = self._average_window(second * second) - second_mean**2
        covariance = self._average_window(first * second) - first_mean * second_mean
        correlations = covariance / np.sqrt(np.abs(first_variance * second_variance) + np.float32(1e-6))
        return correlations, first_variance

    def _average_window(self, image: Array) -> Array:
        return cv2.blur(image, (self._config.window_px, self._config.window_px))
