"""Calibration, slip and dead reckoning, against a camera that measures the true motion with white noise."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from bev_odom2_ros.core.types import NS_PER_S, SlipState
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import MotionModelConfig, SensorConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.odometry.motion_model import ConstantVelocityModel
from bev_odom2_ros.odometry.sensors.sensor_motion_model import SensorMotionModel
from bev_odom2_ros.odometry.sensors.sensor_suite import SensorSuite
from bev_odom2_ros.simulation.motion_sensors import GyroErrors, SlipEvent, WheelErrors, simulate_gyro, simulate_wheels
from bev_odom2_ros.simulation.scenario import MotionSegment
from bev_odom2_ros.simulation.scenarios import SCENARIOS

CAMERA_SIGMAS = np.array([8e-4, 4e-4, 3e-4])


class Route:
    """The ground truth of 25 s and 17 m with turns and a stop, at 10 Hz."""

    def __init__(self):
        segments = (
            MotionSegment(4, 1.0),
            MotionSegment(3, 0.5, 40),
            MotionSegment(5, 1.1),
            MotionSegment(4),
            MotionSegment(3, 0.6, -45),
            MotionSegment(6, 1.0, 10),
        )
        self._times_s, self._poses = replace(SCENARIOS["rooms"], segments=segments).integrate_trajectory()
        self.stamps_ns = [1000 * NS_PER_S + index * NS_PER_S // 10 for index in range(251)]

    def interpolate_pose(self, times_s):
        return np.column_stack([np.interp(times_s, self._times_s, axis) for axis in self._poses.T])


ROUTE = Route()
TRUE_POSES = ROUTE.interpolate_pose(np.arange(251) / 10)


def run_model(wheel_errors, gyro_errors=None, frame_count=250, camera_offset=(0, 0, 0)):
    """Return the model, its sensors and the slip state after each frame."""
    sensors = SensorSuite(SensorConfig())
    model = SensorMotionModel(sensors, ConstantVelocityModel(0.4, MotionModelConfig()))
    sensors.wheels.signal.queue.extend(simulate_wheels(ROUTE, wheel_errors))
    if gyro_errors:
        sensors.gyro.signal.queue.extend(simulate_gyro(ROUTE, gyro_errors))
    poses = se2.compose_poses(TRUE_POSES, np.array(camera_offset, float))
    motions = se2.compute_relative_pose(poses[:-1], poses[1:]) + np.random.default_rng(0).normal(
        0, CAMERA_SIGMAS, (250, 3)
    )
    slip_states = [SlipState.UNKNOWN]
    for (start_ns, end_ns), motion in zip(pairwise(ROUTE.stamps_ns), motions[:frame_count], strict=False):
        sensors.integrate_samples(start_ns / NS_PER_S)
        model.predict_motion(start_ns, end_ns)
        model.update_velocity(start_ns, end_ns, MotionEstimate(motion, np.diag(CAMERA_SIGMAS**2)), is_reliable=True)
        slip_states.append(sensors.slip.state)
    return model, sensors, slip_states


@pytest.mark.parametrize("latency_s", [-0.283, 0.0, 0.137])
def test_calibration_recovers_errors(latency_s):
    wheel_errors = WheelErrors(scale=0.9, yaw_scale=1.15, latency_s=latency_s)
    _, sensors, slip_states = run_model(wheel_errors, GyroErrors(scale=1.02, bias=0.03, latency_s=-latency_s))
    calibration = sensors.summarize_calibration(None, 0.0)
    for name, expected, tolerance in (
        ("wheel_scale", 0.9, 0.0045),
        ("wheel_yaw_scale", 1.15, 0.015),
        ("wheel_time_offset_s", latency_s, 0.005),
        ("gyro_scale", 1.02, 0.005),
        ("gyro_bias_rad_s", 0.03, 0.001),
        ("gyro_time_offset_s", -latency_s, 0.005),
    ):
        value, sigma = calibration[name]
        assert abs(value - expected) < min(tolerance, 4 * sigma), name
    assert set(slip_states) == {SlipState.UNKNOWN, SlipState.NONE}


def test_calibration_recovers_camera_position():
    _, sensors, _ = run_model(WheelErrors(), camera_offset=(0.1, -0.05, 0))
    calibration = sensors.summarize_calibration(None, 0.0)
    assert calibration["camera_x_correction_m"].value == pytest.approx(0.1, abs=0.01)
    assert calibration["camera_y_correction_m"].value == pytest.approx(-0.05, abs=0.01)


def test_slip_is_detected_and_does_not_bias_scale():
    events = (SlipEvent(2, 2.5, 1.3), SlipEvent(8, 11, 1.3), SlipEvent(21, 22.5, 0.75))
    _, sensors, slip_states = run_model(WheelErrors(scale=0.96, slip_events=events))
    for event in events:
        assert SlipState.SLIPPING in slip_states[round(10 * event.start_s) : round(10 * event.start_s) + 6]
    assert sensors.summarize_calibration(None, 0.0)["wheel_scale"].value == pytest.approx(0.96, abs=0.005)


@pytest.mark.parametrize(
    ("event", "expected_state", "expected_ratio"),
    [(SlipEvent(14.5, 16, extra_speed=0.3), SlipState.STUCK, 1), (SlipEvent(9, 11, gain=0), SlipState.PUSHED, -1)],
)
def test_decoupled_wheels_are_reported_within_half_second(event, expected_state, expected_ratio):
    _, sensors, slip_states = run_model(WheelErrors(slip_events=(event,)), frame_count=round(10 * event.start_s) + 5)
    assert slip_states[-1] is expected_state
    assert sensors.slip.ratio == pytest.approx(expected_ratio, abs=0.05)


@pytest.mark.parametrize("gyro_errors", [None, GyroErrors()], ids=["wheels", "wheels_and_gyro"])
def test_dead_reckoning_is_accurate_and_consistent(gyro_errors):
    model, _, _ = run_model(WheelErrors(), gyro_errors, frame_count=150)
    increment, is_dead_reckoned = model.extrapolate_motion(ROUTE.stamps_ns[150], ROUTE.stamps_ns[240], 1.0)
    errors = np.abs(increment.motion - se2.compute_relative_pose(TRUE_POSES[150], TRUE_POSES[240]))
    sigmas = np.sqrt(increment.covariance.diagonal())
    assert is_dead_reckoned
    assert (errors < np.minimum(3 * sigmas, 0.1)).all()
    assert sigmas.max() < 0.5


@pytest.mark.parametrize("gain", [0, -1, 5])
def test_faulty_wheels_are_ignored(gain):
    model, _, _ = run_model(WheelErrors(slip_events=(SlipEvent(0, 100, gain),)), frame_count=100)
    interval = ROUTE.stamps_ns[100:102]
    assert not model.extrapolate_motion(*interval, 1.0).is_dead_reckoned
    assert model.predict_motion(*interval).motion == pytest.approx([0.11, 0, 0], abs=0.005)
