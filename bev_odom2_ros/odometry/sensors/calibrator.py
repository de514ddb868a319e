"""Online calibration of a motion sensor against the camera."""

from collections import deque
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.odometry.config import SensorConfig, SensorModelConfig
from bev_odom2_ros.utils.arrays import Array

_SIGMA_PER_MEDIAN = 1.4826  # of the absolute values of a Gaussian


class CalibrationSegment(NamedTuple):
    features: Array  # (offsets, axes + 1): the sensor's displacement and the duration, at each time offset
    displacement: Array  # (axes,) by the camera
    sigmas: Array  # (axes,) of their difference


class SensorCalibrator:
    """Fits camera displacement(t) = coefficients x (sensor displacement(t + time offset), duration).

    The coefficients come from iteratively reweighted least squares over a sliding window, with a Gaussian prior and a
    Cauchy loss, so slip does not bias them. The time offset is searched on a grid, as the loss is not convex in it.
    """

    def __init__(self, model: SensorModelConfig, config: SensorConfig) -> None:
        self._config = config
        prior_sigmas = np.array(model.coefficient_sigmas)
        axis_count, feature_count = prior_sigmas.shape
        step_count = round(config.max_time_offset_s / config.time_offset_step_s)
        self.candidate_offsets_s = np.arange(-step_count, step_count + 1) * config.time_offset_step_s
        self.coefficients = self._prior_mean = np.eye(axis_count, feature_count)
        self.covariances = np.eye(feature_count) * prior_sigmas[:, None] ** 2  # one per row of the coefficients
        self._prior_variances = prior_sigmas**2
        self._prior_information = np.linalg.inv(self.covariances)
        self.residual_scales = np.ones(axis_count)  # the robust ratio of the residuals to their sigmas
        self.time_offset_s = 0.0
        self.time_offset_sigma_s = config.time_offset_sigma_s
        # Standstills show only a bias, so they must not displace the segments with motion.
        self._moving_segments: deque[CalibrationSegment] = deque(maxlen=config.moving_segment_count)
        self._stationary_segments: deque[CalibrationSegment] = deque(maxlen=config.stationary_segment_count)
        self._new_segment_count = 0

    def add_segment(self, segment: CalibrationSegment, is_moving: bool) -> None:
        (self._moving_segments if is_moving else self._stationary_segments).append(segment)
        self._new_segment_count += 1
        segments = [*self._moving_segments, *self._stationary_segments]
        if self._new_segment_count < self._config.refit_ratio * len(segments):
            return
        self._new_segment_count = 0
        features, displacements, sigmas = (np.array(column) for column in zip(*segments, strict=True))
        self._fit_coefficients(self._interpolate_features(features), displacements, sigmas)
        self._fit_time_offset(features, displacements, sigmas)

    def _interpolate_features(self, features: Array) -> Array:
        """Return the features (n, axes + 1) at the current time offset."""
        position = (self.time_offset_s - self.candidate_offsets_s[0]) / self._config.time_offset_step_s
        index = min(int(position), len(self.candidate_offsets_s) - 2)
        return np.asarray(features[:, index] + (position - index) * (features[:, index + 1] - features[:, index]))

    def _fit_coefficients(self, features: Array, displacements: Array, sigmas: Array) -> None:
        """Start from equal weights each time, so that an early wrong solution cannot persist."""
        config = self._config
        whitened_features = features / sigmas.T[:, :, None]  # (axes, n, features)
        targets = ((displacements - features @ self._prior_mean.T) / sigmas).T[:, :, None]
        prior_variances = 1 + whitened_features**2 @ self._prior_variances[:, :, None]
        is_plausible = targets**2 < config.max_prior_sigmas**2 * prior_variances
        weights = is_plausible.astype(float)
        scale_rows = slice(len(self._moving_segments) or None)
        for _ in range(config.irls_iteration_count):
            weighted_features = (whitened_features * weights).transpose(0, 2, 1) / config.segment_correlation
            covariances = np.linalg.inv(weighted_features @ whitened_features + self._prior_information)
            corrections = covariances @ (weighted_features @ targets)
            residuals = np.abs(targets - whitened_features @ corrections)
            scales = _SIGMA_PER_MEDIAN * np.median(residuals[:, scale_rows], axis=1, keepdims=True)
            scales = np.maximum(scales, config.min_residual_scale)
            weights = is_plausible / (scales**2 + (residuals / config.cauchy_scale) ** 2)
        self.coefficients = self._prior_mean + corrections[:, :, 0]
        self.covariances = covariances
        self.residual_scales = scales.ravel()

    def _fit_time_offset(self, features: Array, displacements: Array, sigmas: Array) -> None:
        """Take the parabola's vertex at the grid's minimum; the sigma is that of the posterior over the grid."""
        config = self._config
        offsets_s = self.candidate_offsets_s
        kernel_widths = config.cauchy_scale * self.residual_scales * sigmas
        residuals = (features @ self.coefficients.T - displacements[:, None]) / kernel_widths[:, None]
        losses = config.cauchy_scale**2 / 2 * np.log1p(residuals**2).sum(axis=(0, 2))
        costs = losses / config.segment_correlation + (offsets_s / config.time_offset_sigma_s) ** 2 / 2
        index = int(np.clip(np.argmin(costs), 1, len(costs) - 2))
        before, minimum, after = costs[index - 1 : index + 2]
        curvature = max(before - 2 * minimum + after, 1e-9)
        vertex = np.clip((before - after) / (2 * curvature), -1, 1)
        self.time_offset_s = float(offsets_s[index] + vertex * config.time_offset_step_s)
        variance = np.average((offsets_s - self.time_offset_s) ** 2, weights=np.exp(costs.min() - costs))
        self.time_offset_sigma_s = float(np.sqrt(variance))
