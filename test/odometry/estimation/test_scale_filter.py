import numpy as np
import pytest

from bev_odom2_ros.odometry.estimation.config import ScaleFilterConfig
from bev_odom2_ros.odometry.estimation.scale_filter import compute_scale_innovation, update_scale
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.types import Landmarks

from odometry_helpers import CAMERA, create_motion

CONFIG = ScaleFilterConfig()
PIXELS = np.random.default_rng(0).uniform((0, 0), (640, 480), (200, 2))
RAYS = CAMERA.compute_rays(PIXELS)
INVERSE_RANGES = np.linspace(0.1, 0.6, 200)


def create_landmarks(inverse_ranges, scale_sigma=np.inf):
    return Landmarks(PIXELS, inverse_ranges, 0.01 * inverse_ranges, scale_sigma**2)


def filter_step(ground_scale, ground_sigma, prior):
    """A true step of 0.3, which the ground measures `ground_scale` times too long."""
    motion = create_motion(0.3 * ground_scale, 0, 0)
    estimate = MotionEstimate(motion.planar_motion, np.diag([0.3 * ground_sigma, 1e-3, 1e-3]) ** 2)
    return update_scale(estimate, motion, RAYS, prior, create_landmarks(INVERSE_RANGES / ground_scale), CONFIG)[:2]


def test_innovation_ignores_outliers():
    observed = INVERSE_RANGES * np.where(np.arange(200) % 4 == 0, 2.0, 1.1)
    innovation = compute_scale_innovation(create_landmarks(INVERSE_RANGES), create_landmarks(observed), CONFIG)
    assert innovation.log_ratio == pytest.approx(np.log(1.1), abs=0.002)


def test_landmarks_correct_uncertain_ground():
    estimate, landmarks = filter_step(1.3, 0.3, create_landmarks(INVERSE_RANGES, 0.01))
    assert estimate.motion[0] == pytest.approx(0.3, rel=0.005)
    assert np.sqrt(estimate.covariance[0, 0]) < 0.02 * 0.3
    expected_ranges = np.linalg.norm(RAYS / INVERSE_RANGES[:, None] - [0.3, 0, 0], axis=1)
    assert 1 / landmarks.inverse_ranges == pytest.approx(expected_ranges, rel=0.005)


def test_precise_ground_corrects_uncertain_landmarks():
    estimate, landmarks = filter_step(1.0, 0.002, create_landmarks(1.2 * INVERSE_RANGES, 0.2))
    assert estimate.motion[0] == pytest.approx(0.3, rel=0.005)
    assert landmarks.scale_variance < 0.01**2


def test_first_keyframe_takes_ground_scale():
    estimate, landmarks = filter_step(1.1, 0.02, Landmarks(PIXELS, np.zeros(200), np.full(200, np.inf)))
    assert estimate.motion[0] == pytest.approx(0.33)
    assert 0.018**2 < landmarks.scale_variance < 0.05**2
