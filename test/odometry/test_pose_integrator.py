import numpy as np
import pytest

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import BiasConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.pose_integrator import PoseIntegrator

from odometry_helpers import compute_numerical_jacobian

MOTION = np.array([0.4, 0.05, 0.2])
COVARIANCE = np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]) * 1e-4
CONSTANT_BIASES = BiasConfig(correlation_length_heights=np.inf)


def apply_biases(motion, biases):
    """Return `motion` of a camera 0.5 m high, with `biases` in units of their sigmas."""
    config = CONSTANT_BIASES
    scale, course, yaw_per_height, yaw_scale = biases
    translation = complex(*motion[:2]) * (1 + scale * config.scale_sigma) * np.exp(1j * course * config.course_sigma)
    yaw = motion[2] * (1 + yaw_scale * config.yaw_scale_sigma)
    yaw += yaw_per_height * config.yaw_per_height_sigma * np.hypot(*motion[:2]) / 0.5
    return np.array([translation.real, translation.imag, yaw])


def test_pose_covariance_matches_numerical_propagation():
    def compute_final_pose(errors):
        pose = np.zeros(3)
        for noise in errors[4:].reshape(-1, 3):
            pose = se2.compose_poses(pose, apply_biases(MOTION, errors[:4]) + np.linalg.cholesky(COVARIANCE) @ noise)
        return pose

    integrator = PoseIntegrator(0.5, CONSTANT_BIASES)
    for _ in range(6):
        integrator.integrate_measurement(MotionEstimate(MOTION, COVARIANCE))
        integrator.insert_keyframe()
    errors = np.zeros(4 + 6 * 3)
    jacobian = compute_numerical_jacobian(compute_final_pose, errors)
    assert integrator.pose == pytest.approx(compute_final_pose(errors))
    assert integrator.pose_covariance == pytest.approx(jacobian @ jacobian.T, rel=1e-5)


def test_noise_does_not_accumulate_against_one_keyframe():
    integrator = PoseIntegrator(0.5, BiasConfig())
    for _ in range(50):
        integrator.integrate_measurement(MotionEstimate(np.zeros(3), COVARIANCE))
    assert integrator.pose_covariance == pytest.approx(COVARIANCE)


def test_set_pose_between_keyframes_keeps_increments():
    integrator = PoseIntegrator(0.5, BiasConfig())
    integrator.integrate_measurement(MotionEstimate(MOTION, COVARIANCE))
    integrator.set_pose(np.array([5.0, 1.0, 2.0]), np.zeros((3, 3)))
    increment = integrator.integrate_measurement(MotionEstimate(se2.compose_poses(MOTION, MOTION), COVARIANCE))
    assert increment.motion == pytest.approx(MOTION)
    assert integrator.pose == pytest.approx(se2.compose_poses(np.array([5.0, 1.0, 2.0]), MOTION))
