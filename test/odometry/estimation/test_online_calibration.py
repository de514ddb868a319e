import math
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.estimation.config import MountYawConfig
from bev_odom2_ros.odometry.estimation.mount_yaw_filter import MountYawFilter
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.scenario import MotionSegment

from helpers import render_sequence


def run_to_end(camera, mount, samples, settings=None):
    odometer = Odometer(camera, mount, settings)
    return [odometer.step(frame) for frame, _ in samples]


def test_readout_time_is_estimated():
    sequence, samples = render_sequence("vibration", 5)
    steps = run_to_end(sequence.camera, sequence.mount, samples)
    assert steps[-1].details.calibration.readout_s == pytest.approx(0.025, abs=0.007)


def test_readout_time_setting_is_held_and_removes_scale_error():
    sequence, samples = render_sequence("vibration", 5)
    last = run_to_end(sequence.camera, sequence.mount, samples, Settings(readout_time=0.025))[-1]
    assert last.details.calibration.readout_s == 0.025
    assert last.pose[0] == pytest.approx(samples[-1][1][0], rel=0.02)


@pytest.mark.parametrize("focal_error", [0.0, -0.04])
def test_focal_length_is_corrected_only_if_wrong(focal_error):
    sequence, samples = render_sequence("rooms", segments=(MotionSegment(6, 0.2, 35),), seed=102)
    camera = sequence.camera
    camera = replace(camera, fx=camera.fx * (1 + focal_error), fy=camera.fy * (1 + focal_error))
    calibration = run_to_end(camera, sequence.mount, samples)[-1].details.calibration
    assert -0.4 * focal_error - 0.001 < calibration.focal_correction < -focal_error + 0.001
    assert abs(calibration.readout_s) < 0.001


@pytest.mark.parametrize(("slip_sigma", "expected_deg"), [(0.01, 2.0), (0.2, 0.0)])
def test_mount_yaw_is_corrected_only_without_sideways_motion(slip_sigma, expected_deg):
    rng, yaw_filter = np.random.default_rng(0), MountYawFilter(MountYawConfig())
    for index in range(300):
        dyaw = 0.05 * (index > 150)
        course = math.radians(-2) + rng.normal(0, slip_sigma)
        yaw_filter.update_correction(se2.exp(np.array([0.5 * math.cos(course), 0.5 * math.sin(course) + dyaw, dyaw])))
    assert math.degrees(yaw_filter.correction) == pytest.approx(expected_deg, abs=0.2)
