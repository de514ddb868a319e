"""The covariance of each source's motion estimate. Time-correlated biases are in `pose_integrator`."""

import math

import numpy as np

from bev_odom2_ros.inference.presets import Prediction
from bev_odom2_ros.odometry.estimation.config import NoiseConfig
from bev_odom2_ros.odometry.estimation.solver import PLANAR_PARAMETERS, Solution
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.types import CameraMotion
from bev_odom2_ros.utils.arrays import Array


def build_network_estimate(prediction: Prediction, config: NoiseConfig) -> MotionEstimate:
    scale_error = prediction.motion * [config.network_scale_sigma, config.network_scale_sigma, 0]
    covariance = np.diag((config.network_sigma_gain * prediction.sigma) ** 2) + np.outer(scale_error, scale_error)
    return MotionEstimate(prediction.motion, covariance)


def compute_false_ground_sigma(solution: Solution, ground_count: int, config: NoiseConfig) -> float:
    """Return a relative sigma of the scale: some patches of any wall fit a ground plane, at any scale."""
    ground_priors = solution.problem.observations.ground_priors
    rejected_ground_count = float(ground_priors @ (1 - solution.patches.ground_probabilities))
    false_ground_count = config.false_ground_count + config.false_ground_fraction * rejected_ground_count
    return min(math.pow(false_ground_count / (ground_count + 1), config.false_ground_exponent), 1.0)


def build_solver_estimate(solution: Solution, scale_sigma: float, config: NoiseConfig) -> MotionEstimate:
    scale_error = solution.motion.planar_motion * [scale_sigma, scale_sigma, 0]
    covariance = config.correlation_inflation * solution.covariance[np.ix_(PLANAR_PARAMETERS, PLANAR_PARAMETERS)]
    return MotionEstimate(solution.motion.planar_motion, covariance + np.outer(scale_error, scale_error))


def compute_attitude_covariance(motion: CameraMotion) -> Array:
    """A change of pitch or roll moves the camera by that angle times its height, but does not move the base."""
    pitch_change, roll_change, _ = motion.rotation[2]
    return np.diag([pitch_change**2, roll_change**2, 0])


def compute_unconfirmed_covariance(motion: Array, previous_distance: float, config: NoiseConfig) -> Array:
    """Return the covariance that spans a grossly wrong mount.

    The scale's error is common to all steps, so each adds the growth of the variance of the total distance.
    """
    dx, dy, dyaw = motion
    total_distance = previous_distance + math.hypot(dx, dy)
    translation_sigma = config.unconfirmed_translation_fraction * math.sqrt(total_distance**2 - previous_distance**2)
    return np.diag(np.square([translation_sigma, translation_sigma, config.unconfirmed_yaw_fraction * dyaw]))


def compute_unmodelled_covariance(motion: Array, height_m: float, config: NoiseConfig) -> Array:
    """Return the covariance of the white errors from stamps, shutter and lens, for the base's `motion` in metres."""
    dx, dy, dyaw = motion
    lateral_error = np.array([-dy, dx, 0]) * config.lateral_fraction
    yaw_sigma = math.hypot(config.yaw_per_distance * math.hypot(dx, dy) / height_m, config.yaw_fraction * dyaw)
    return np.asarray(np.outer(lateral_error, lateral_error) + np.diag([0, 0, yaw_sigma**2]))
