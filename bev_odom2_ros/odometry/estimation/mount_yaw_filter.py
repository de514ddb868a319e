"""Estimates the error of the mount's yaw from the nonholonomic constraint, on robots that prove to obey it.

Along the chord of each step, lateral = -e forward + l yaw, for the yaw error e and the base's offset l from the axle.
"""

import cmath

import numpy as np

from bev_odom2_ros.odometry.estimation.config import MountYawConfig
from bev_odom2_ros.odometry.estimation.shrinkage import compute_slab_probability
from bev_odom2_ros.utils.arrays import Array


class MountYawFilter:
    """Recursive least squares, with each step weighted by its length."""

    def __init__(self, config: MountYawConfig) -> None:
        self._config = config
        self._moments = np.zeros((3, 3))  # of (forward, yaw, lateral), per length
        self.correction = 0.0  # radians to add to the mount's yaw

    def update_correction(self, motion: Array) -> None:
        """Take a keyframe's base `motion` under the stated mount, in camera heights."""
        config = self._config
        dx, dy, dyaw = motion
        chord = complex(dx, dy) * cmath.exp(-0.5j * dyaw)
        length = abs(chord) + abs(dyaw) + 1e-9
        sample = np.array([chord.real, dyaw, chord.imag])
        self._moments = np.exp(-length / config.memory_length) * self._moments + np.outer(sample, sample) / length
        information = self._moments[:2, :2] + np.diag([config.prior_length, config.offset_regularization])
        coefficients = np.linalg.solve(information, self._moments[:2, 2])
        slip_variance = (self._moments[2, 2] - coefficients @ self._moments[:2, 2]) / information[0, 0]
        yaw_error = -float(coefficients[0])
        variance = max(slip_variance, 0) * config.correlation_length * np.linalg.inv(information)[0, 0]
        chi2 = yaw_error**2 / (variance + config.systematic_sigma**2)
        is_plausible = slip_variance < config.max_slip**2 and abs(yaw_error) < config.max_correction
        self.correction = yaw_error * compute_slab_probability(chi2, config.significance_chi2) if is_plausible else 0.0
