"""Learns and removes a gain pattern that is fixed to the camera: dirt on the lens, or a headlight's beam."""

import cv2
import numpy as np

from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import PYRAMID_LEVEL_COUNT, VirtualCamera
from bev_odom2_ros.odometry.frontend.config import FlatFieldConfig
from bev_odom2_ros.odometry.types import Pyramid
from bev_odom2_ros.utils.arrays import Array

_LEVEL = 1  # of the pyramid, for detection


def rebuild_pyramid(image: Array) -> Pyramid:
    levels = [image]
    while len(levels) < PYRAMID_LEVEL_COUNT:
        levels.append(cv2.pyrDown(levels[-1]))
    return tuple(levels)


class FlatField:
    """The ground's texture averages out of the running mean of the images, and a fixed pattern does not.

    Lane markings also persist, but only across the optical flow, so the pattern is detected by gradients along it.
    """

    def __init__(self, camera: VirtualCamera, mount: Mount, config: FlatFieldConfig) -> None:
        self._config = config
        rows, columns = np.indices(camera.mask[:: 2**_LEVEL, :: 2**_LEVEL].shape) * 2**_LEVEL
        pixels = np.stack([columns, rows], axis=-1)
        rays = camera.compute_rays(pixels)
        flow = camera.project_points(rays - 0.01 * np.array([np.cos(mount.yaw), -np.sin(mount.yaw), 0])) - pixels
        directions = (flow / (np.linalg.norm(flow, axis=-1, keepdims=True) + 1e-9)).astype(np.float32)
        self._flow_x, self._flow_y = cv2.split(directions)
        self._is_near = -rays[..., 2] > config.min_ground_inverse_range
        self._mean = np.zeros(camera.mask.shape, np.float32)
        self._mean_gradient = np.zeros(rows.shape, np.float32)
        self._mean_squared_gradient = np.zeros(rows.shape, np.float32)
        self._sample_count = 0
        self._distance_heights = 0.0
        self.correction: Array | None = None  # the factor that removes the pattern from pyramid level 0

    def update_pattern(self, pyramid: Pyramid, distance_heights: float) -> None:
        """Take a keyframe, `distance_heights` after the previous one."""
        config = self._config
        self._distance_heights += distance_heights
        if self._distance_heights < config.sample_distance:
            return
        self._distance_heights = 0.0
        self._sample_count = min(self._sample_count + 1, config.max_sample_count)
        rate = 1 / self._sample_count
        logarithm = cv2.log(pyramid[_LEVEL] + np.float32(config.black_level))
        gradient = self._flow_x * cv2.Sobel(logarithm, -1, 1, 0) + self._flow_y * cv2.Sobel(logarithm, -1, 0, 1)
        cv2.accumulateWeighted(pyramid[0], self._mean, rate)
        cv2.accumulateWeighted(gradient, self._mean_gradient, rate)
        cv2.accumulateWeighted(gradient * gradient, self._mean_squared_gradient, rate)

        window = (config.window_px, config.window_px)
        energy = cv2.blur(self._mean_squared_gradient, window) + np.float32(config.min_gradient_energy)
        persistence = cv2.blur(self._mean_gradient**2, window) / energy
        is_pattern = (persistence > config.min_persistence + config.chance_persistence * rate) & self._is_near
        self.correction = None
        if np.count_nonzero(is_pattern) > config.min_area_fraction * np.count_nonzero(self._is_near):
            shape = self._mean.shape[::-1]
            weights = cv2.resize(cv2.blur(cv2.dilate(is_pattern.astype(np.float32), np.ones(window)), window), shape)
            mean = self._mean + np.float32(config.black_level)
            background = cv2.blur(mean, (config.background_px, config.background_px))
            self.correction = 1 + weights * (background / mean - 1)
