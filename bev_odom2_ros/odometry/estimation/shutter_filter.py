"""Estimates a rolling shutter's readout time, and the vibration that makes its images wobble."""

import math

import numpy as np

from bev_odom2_ros.odometry.estimation.config import ShutterConfig
from bev_odom2_ros.odometry.estimation.residuals import WOBBLE
from bev_odom2_ros.odometry.estimation.shrinkage import compute_slab_probability
from bev_odom2_ros.odometry.estimation.solver import Solution
from bev_odom2_ros.utils.arrays import Array


class ShutterFilter:
    """A robust scalar Kalman filter, which assumes a global shutter until the estimate is significant."""

    def __init__(self, readout_s: float | None, config: ShutterConfig) -> None:
        """A given `readout_s` is held fixed."""
        self._config = config
        self._is_fixed = readout_s is not None
        self._mean_s = 0.0
        self._variance = config.prior_sigma_s**2
        self._wobble_variances = np.full(3, config.initial_wobble_sigma**2)
        self.readout_s = readout_s or 0.0  # negative if the image is read from the bottom up

    @property
    def sigma_s(self) -> float:
        return 0.0 if self._is_fixed else math.sqrt(self._variance + self._config.systematic_sigma_s**2)

    def compute_readout_ratio(self, interval_s: float) -> float:
        """A readout cannot last longer than the frame interval, whatever the stamps say."""
        return self.readout_s / max(interval_s, abs(self.readout_s), 1e-9)

    def compute_wobble_sigmas(self, yaw_wobble: float) -> Array:
        """Return the wobble's prior (3,): vibration, and `yaw_wobble` from a change of the yaw rate."""
        config = self._config
        is_global = self._is_fixed and self.readout_s == 0
        variances = self._wobble_variances * (not is_global) + (self.readout_s * config.min_rate_change_sigma) ** 2
        return np.asarray(np.sqrt(variances + np.array([0, 0, yaw_wobble**2]) + 1e-12))

    def update_readout(self, hessian: float, gradient: float, readout_ratio: float, interval_s: float) -> None:
        """Take one keyframe's evidence on the readout ratio, linearised at `readout_ratio`."""
        if self._is_fixed or hessian <= 0:
            return
        config = self._config
        innovation = (readout_ratio - gradient / hessian) * interval_s - self._mean_s
        variance = config.correlation_inflation / hessian * interval_s**2
        # Weak evidence is dominated by the solver's priors, so it is biased, and must not accumulate.
        variance *= 1 + (variance / config.weak_evidence_sigma_s**2) ** 2
        variance += config.keyframe_sigma_s**2
        variance *= max(innovation**2 / (variance + self._variance) / config.chi2_threshold, 1)
        gain = self._variance / (self._variance + variance)
        self._mean_s = float(np.clip(self._mean_s + gain * innovation, -config.max_readout_s, config.max_readout_s))
        self._variance = min((1 - gain) * self._variance / config.decay, config.prior_sigma_s**2)
        chi2 = (self._mean_s / self.sigma_s) ** 2
        self.readout_s = self._mean_s * compute_slab_probability(chi2, config.significance_chi2)

    def update_vibration(self, solution: Solution) -> None:
        """Apply one step of online expectation-maximisation to the wobble's variance.

        It does not depend on the readout time, which a slow robot cannot observe even if its camera shakes.
        """
        config = self._config
        second_moments = solution.motion.wobble**2 + np.diag(solution.covariance)[WOBBLE:]
        second_moments = np.clip(second_moments, *np.square(config.wobble_sigma_range))
        self._wobble_variances += config.vibration_learning_rate * (second_moments - self._wobble_variances)
