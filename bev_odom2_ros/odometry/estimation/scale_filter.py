"""A Kalman filter on the logarithm of the scale, whose state is carried in the landmarks' inverse ranges.

The ground measures the scale without drift, but with errors that are correlated over seconds: camber, a tilted
junction, an occluding wall. Landmarks that were triangulated before measure the change of scale precisely, but drift.
"""

import math
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.odometry.estimation.config import ScaleFilterConfig
from bev_odom2_ros.odometry.frontend.patch_warps import MIN_DEPTH
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.types import CameraMotion, Landmarks
from bev_odom2_ros.utils.arrays import Array

_CHI2_1_MEDIAN = 0.45


class ScaleInnovation(NamedTuple):
    log_ratio: float  # of the observed inverse ranges to the prior ones
    variance: float
    dispersion: float  # median chi2 of the landmarks over its expected value; at least 1
    ground_probability: float  # that the solver's plane is the ground, and not a reflection below it


def update_scale(
    estimate: MotionEstimate,
    motion: CameraMotion,
    rays: Array,
    prior: Landmarks,
    observed: Landmarks,
    config: ScaleFilterConfig,
) -> tuple[MotionEstimate, Landmarks, ScaleInnovation]:
    """Return `estimate` at the filtered scale, the landmarks in the current frame, and the ground's innovation.

    `observed` has the current pixels of the landmarks along `rays`, and their keyframe inverse ranges as triangulated
    with `motion`. `prior` has the keyframe's values of the same landmarks.
    """
    distance = max(math.hypot(*estimate.motion[:2]), 1e-9)
    direction = np.append(estimate.motion[:2] / distance, 0)
    ground_variance = float(direction @ estimate.covariance @ direction) / distance**2
    solver_to_estimate = distance / max(math.hypot(*motion.planar_motion[:2]), 1e-9)
    observed = _scale_ranges(observed, solver_to_estimate)

    innovation = compute_scale_innovation(prior, observed, config)
    rotation_squared = max(3 - float(np.trace(motion.rotation)), 0)
    drift_variance = config.drift_sigma**2 * distance
    drift_variance += config.rotation_drift_sigma**2 * rotation_squared / max(distance, config.min_rotation_baseline)
    landmark_variance = prior.scale_variance + (innovation.variance + drift_variance) * innovation.dispersion**2

    correction = 1.0
    variance = config.initial_variance_gain * ground_variance
    if math.isfinite(landmark_variance):
        chi2 = innovation.log_ratio**2 / (ground_variance + landmark_variance)
        correlated_step_count = max(config.ground_correlation_length / distance, 1)
        measurement_variance = ground_variance * correlated_step_count * max(chi2 / config.chi2_threshold, 1)
        measurement_variance /= innovation.ground_probability
        landmark_variance += (innovation.log_ratio * distance / config.recovery_length) ** 2
        landmark_weight = measurement_variance / (measurement_variance + landmark_variance)
        correction = math.exp(innovation.log_ratio * landmark_weight)
        variance = landmark_variance * landmark_weight
        jacobian = np.eye(3) - np.outer(direction, direction) * (1 - math.sqrt(variance / ground_variance))
        covariance = jacobian @ estimate.covariance @ jacobian.T
        estimate = MotionEstimate(estimate.motion, covariance).scale_translation(correction)
    elif np.count_nonzero(prior.inverse_ranges) >= config.min_landmark_count:
        variance = min(variance, prior.scale_variance)  # without parallax, as in pure rotation, the prior still holds

    translation = motion.translation * solver_to_estimate * correction
    fused = _fuse_inverse_ranges(prior, _scale_ranges(observed, correction), config)
    range_ratios = np.maximum(np.linalg.norm(rays - fused.inverse_ranges[:, None] * translation, axis=1), MIN_DEPTH)
    current = Landmarks(fused.pixels, fused.inverse_ranges / range_ratios, fused.sigmas / range_ratios**2, variance)
    return (
        estimate,
        current.select_rows(current.sigmas < config.max_relative_sigma * current.inverse_ranges),
        innovation,
    )


def compute_scale_innovation(prior: Landmarks, observed: Landmarks, config: ScaleFilterConfig) -> ScaleInnovation:
    """Estimate the log ratio of the inverse ranges by iteratively reweighted least squares, from their median."""
    products = np.maximum(prior.inverse_ranges * observed.inverse_ranges, 1e-12)
    variances = (prior.sigmas**2 + observed.sigmas**2) / products
    is_usable = variances < config.max_relative_sigma**2
    if is_usable.sum() < config.min_landmark_count:
        return ScaleInnovation(0.0, math.inf, 1.0, 1.0)
    log_ratios = np.log(observed.inverse_ranges[is_usable] / prior.inverse_ranges[is_usable])
    variances = variances[is_usable] + config.patch_relative_sigma**2
    mean = _compute_median(log_ratios)
    for _ in range(config.reweighting_iterations):
        weights = 1 / (variances + (log_ratios - mean) ** 2 / config.student_dof)
        mean = float(weights @ log_ratios / weights.sum())
    dispersion = _compute_median((log_ratios - mean) ** 2 / variances) / _CHI2_1_MEDIAN
    ground_probability = math.exp(-((max(mean, 0) / config.reflection_log_sigma) ** 2) / 2)
    variance = config.correlation_inflation / float(weights.sum())
    return ScaleInnovation(mean, variance, max(dispersion, 1.0), max(ground_probability, config.min_ground_probability))


def _compute_median(values: Array) -> float:
    """Return the upper median, in a fifth of the time of `np.median` for a few hundred values."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _scale_ranges(landmarks: Landmarks, factor: float) -> Landmarks:
    return Landmarks(landmarks.pixels, landmarks.inverse_ranges / factor, landmarks.sigmas / factor)


def _fuse_inverse_ranges(prior: Landmarks, observed: Landmarks, config: ScaleFilterConfig) -> Landmarks:
    prior_variances = prior.sigmas**2 + (config.patch_relative_sigma * prior.inverse_ranges) ** 2
    gains = observed.sigmas**2 / (observed.sigmas**2 + prior_variances)
    inverse_ranges = observed.inverse_ranges + gains * (prior.inverse_ranges - observed.inverse_ranges)
    return Landmarks(observed.pixels, inverse_ranges, observed.sigmas * np.sqrt(1 - gains))
