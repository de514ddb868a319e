import numpy as np
import pytest

from bev_odom2_ros.calibration.mount_estimators import estimate_height_from_reference, estimate_tilt
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory


def create_trajectory(step_lengths, yaw_per_step):
    yaw = np.arange(len(step_lengths)) * yaw_per_step
    positions = np.cumsum(step_lengths * np.exp(1j * yaw))
    return Trajectory.from_planar(np.column_stack([positions.real, positions.imag, yaw]), np.arange(len(yaw)) / 10)


def test_height_is_independent_of_yaw_drift():
    reference = create_trajectory(np.full(2000, 0.1), 0.01)
    estimate = create_trajectory(np.full(2000, 0.08), 0.013)
    assert estimate_height_from_reference(0.2, estimate, reference).value == pytest.approx(0.25, rel=0.003)


def test_height_sigma_covers_bias_in_part_of_the_sequence():
    reference = create_trajectory(np.full(4000, 0.1), 0.0)
    estimate = create_trajectory(np.where(np.arange(4000) % 200 < 100, 0.1, 0.11), 0.0)
    height = estimate_height_from_reference(0.2, estimate, reference)
    assert 0.005 < 0.2 - height.value < 3 * height.sigma


def test_tilt_is_rejected_when_ground_normals_scatter():
    normals_xy = np.random.default_rng(0).normal(size=(2000, 2)) * [0.005, 0.1]
    pitch, roll = estimate_tilt(Mount(0.3, 0.2), normals_xy, iteration_sigmas=np.array([0.01, 0]))
    assert pitch.value == pytest.approx(0.2, abs=0.001)
    assert pitch.sigma == pytest.approx(np.hypot(0.01, 0.005 / 2), rel=0.02)
    assert roll.value is None
