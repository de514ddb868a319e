"""Refines the focal length and the radial distortion online, and corrects matches by them.

A pixel q, taken from the principal point in focal lengths, is corrected to q (1 - a - k |q|^2), where a is the relative
error of the focal length and k that of the first radial coefficient.
"""

import math

import numpy as np

from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.estimation.config import LensConfig
from bev_odom2_ros.odometry.estimation.residuals import Observations
from bev_odom2_ros.odometry.estimation.shrinkage import compute_slab_probability
from bev_odom2_ros.odometry.frontend.patch_warps import compute_row_phases
from bev_odom2_ros.odometry.types import Matches
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel


class LensFilter:
    """An information filter on (a, k), which keeps the stated calibration until it is significantly wrong."""

    def __init__(self, camera: VirtualCamera, config: LensConfig) -> None:
        self._camera = camera
        self._config = config
        self._information = np.zeros((2, 2))
        self._information_vector = np.zeros(2)
        self.correction = np.zeros(2)

    def correct_matches(self, matches: Matches, ground_priors: Array) -> Observations:
        count, pinhole = len(matches.indices), self._camera.pinhole
        first_rows, second_rows = (
            compute_row_phases(self._camera, pixels) for pixels in (matches.keyframe_pixels, matches.pixels)
        )
        observations = Observations(
            rays=np.empty((count, 3)),
            pixels=np.empty((count, 2)),
            whitening=matches.whitening,
            row_changes=second_rows - first_rows,
            mean_rows=(first_rows + second_rows) / 2,
            ground_priors=ground_priors,
            ray_jacobians=np.empty((count, 2, 3)),
            pixel_jacobians=np.empty((count, 2, 2)),
            gain_jacobians=np.empty((count, 2)),
        )
        intrinsics = float(pinhole.fx), float(pinhole.fy), float(pinhole.cx), float(pinhole.cy)
        level_from_pixel = self._camera.level_from_pixel
        _correct_matches(
            matches.keyframe_pixels, matches.pixels, intrinsics, self.correction, level_from_pixel, observations
        )
        return observations

    def update_correction(self, hessian: Array, gradient: Array, motion: Array, interval_s: float) -> None:
        """Take one keyframe's evidence, linearised at `correction`; `motion` is the camera's planar motion.

        Only rotation separates the lens from the shape of the ground, and only while the image is not blurred.
        """
        config = self._config
        dx, dy, dyaw = motion
        weight = 1 / (1 + (math.hypot(dx, dy) / (config.max_turn_radius * abs(dyaw) + 1e-6)) ** 4)
        weight /= (1 + (dyaw / interval_s / config.max_yaw_rate) ** 4) * config.correlation_inflation
        decay = config.decay ** (weight * config.correlation_inflation)
        self._information = decay * self._information + weight * hessian
        self._information_vector = decay * self._information_vector + weight * (hessian @ self.correction - gradient)
        covariance = np.linalg.inv(self._information + np.diag(np.power(config.prior_sigmas, -2)))
        estimate = covariance @ self._information_vector
        chi2 = estimate @ np.linalg.solve(covariance + np.diag(np.square(config.systematic_sigmas)), estimate)
        prior = np.diag(np.square(config.prior_sigmas))
        estimate = prior @ np.linalg.solve(prior + np.diag(np.square(config.model_sigmas)), estimate)
        self.correction = estimate * compute_slab_probability(chi2, config.significance_chi2)


@compile_kernel
def _correct_matches(
    keyframe_pixels: Array,
    pixels: Array,
    intrinsics: tuple[float, float, float, float],
    lens: Array,
    level_from_pixel: Array,
    observations: Observations,
) -> None:
    fx, fy, cx, cy = intrinsics
    for n in range(len(pixels)):
        u, v = pixels[n, 0] - cx, pixels[n, 1] - cy
        radius_squared = (u / fx) ** 2 + (v / fy) ** 2
        gain = 1 - lens[0] - lens[1] * radius_squared
        observations.pixels[n, 0], observations.pixels[n, 1] = cx + gain * u, cy + gain * v
        for i, factor in enumerate((-1.0, -radius_squared)):
            observations.pixel_jacobians[n, i, 0], observations.pixel_jacobians[n, i, 1] = factor * u, factor * v
            observations.gain_jacobians[n, i] = factor

        u, v = keyframe_pixels[n, 0] - cx, keyframe_pixels[n, 1] - cy
        radius_squared = (u / fx) ** 2 + (v / fy) ** 2
        gain = 1 - lens[0] - lens[1] * radius_squared
        inverse_norm = (1 + gain**2 * radius_squared) ** -0.5
        for k in range(3):
            axial = level_from_pixel[k, 0] * cx + level_from_pixel[k, 1] * cy + level_from_pixel[k, 2]
            radial = level_from_pixel[k, 0] * u + level_from_pixel[k, 1] * v
            observations.rays[n, k] = (axial + gain * radial) * inverse_norm
            observations.ray_jacobians[n, 0, k] = -radial * inverse_norm
            observations.ray_jacobians[n, 1, k] = -radial * inverse_norm * radius_squared
