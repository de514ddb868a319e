"""Estimates the mean ground normal in the camera's level axes: the error of the stated pitch and roll."""

import numpy as np

from bev_odom2_ros.odometry.estimation.config import GroundPlaneConfig
from bev_odom2_ros.odometry.types import CameraMotion
from bev_odom2_ros.utils.arrays import Array


class GroundPlaneFilter:
    """A Kalman filter per axis. Each frame's normal is the mean plus white attitude noise."""

    def __init__(self, config: GroundPlaneConfig) -> None:
        self._config = config
        self._mount_variance = np.square(config.mount_sigma)
        self._variance = self._mount_variance
        self.normal_xy = np.zeros(2)

    @property
    def prior_sigmas(self) -> Array:
        """The standard deviations (2,) of one frame's normal about `normal_xy`."""
        return np.asarray(np.sqrt(self._variance + np.square(self._config.attitude_sigma)))

    def update_normal(self, motion: CameraMotion, posterior_variance: Array) -> None:
        """Take a solution whose prior was `normal_xy` with `prior_sigmas`."""
        config = self._config
        prior_variance = self.prior_sigmas**2
        baseline_fourth_power = float(motion.translation @ motion.translation) ** 2
        observability = baseline_fourth_power / (baseline_fourth_power + config.min_baseline**4)
        gain = self._variance / prior_variance * observability
        self.normal_xy = self.normal_xy + gain * (motion.ground_normal_xy - self.normal_xy)
        reduction = config.information_fraction * gain**2 * np.maximum(prior_variance - posterior_variance, 0)
        self._variance = np.minimum(self._variance - reduction + config.drift_sigma**2, self._mount_variance)
        if np.hypot(*self.normal_xy) > config.max_slope:
            self._variance, self.normal_xy = self._mount_variance, np.zeros(2)
