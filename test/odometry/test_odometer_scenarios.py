"""The odometer's accuracy in the simulator's scenarios."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from bev_odom2_ros.core.types import State
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.frontend.config import StaticMaskConfig
from bev_odom2_ros.odometry.frontend.static_mask import StaticPixelMask
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.scenario import MotionSegment

from helpers import extract_frames, render_sequence, run_odometer
from odometry_helpers import compute_relative_error


@pytest.mark.parametrize(("estimator", "max_error"), [("fused", 0.01), ("network", 0.05), ("geometry", 0.02)])
def test_estimator_tracks_street(estimator, max_error):
    sequence, samples = render_sequence("street", segments=(MotionSegment(0.5, 3), MotionSegment(1.5, 6, 10)))
    steps = run_odometer(sequence, extract_frames(samples), estimator=estimator)
    assert [step.state for step in steps] == [State.INITIALIZING] + [State.TRACKING] * 20
    assert compute_relative_error(steps, samples) < max_error


@pytest.mark.parametrize(
    "name", ["highway", "looking-up", "rear", "traffic", "flicker", "toy", "tall", "fisheye", "side", "glossy", "bare"]
)
def test_odometer_tracks_start_of_scenario(name):
    sequence, samples = render_sequence(name, 2)
    assert compute_relative_error(run_odometer(sequence, extract_frames(samples)), samples) < 0.025


@pytest.mark.parametrize(
    "segment", [MotionSegment(2, -0.6, 10), MotionSegment(2, left=0.5), MotionSegment(2, 0.6, -10, 0.3)]
)
def test_odometer_tracks_reverse_and_lateral_motion(segment):
    sequence, samples = render_sequence("rooms", segments=(segment,), seed=102)
    steps = run_odometer(sequence, extract_frames(samples))
    assert compute_relative_error(steps, samples) < 0.01
    assert steps[-1].pose[2] == pytest.approx(sequence.ground_truth[-1, 2], abs=0.01)


def test_covariance_bounds_scale_error_on_bare_reflective_floor():
    sequence, samples = render_sequence("rooms", segments=(MotionSegment(2, -0.6, 10),))
    steps = run_odometer(sequence, extract_frames(samples))
    assert compute_relative_error(steps, samples) < 0.06
    assert abs(steps[-1].pose[0] - sequence.ground_truth[-1, 0]) < 2 * math.sqrt(steps[-1].pose_covariance[0, 0])


def test_state_is_degraded_with_only_reflections_in_view():
    sequence, samples = render_sequence("rooms", segments=(MotionSegment(2, left=0.5),), seed=101)
    assert sum(step.state is State.DEGRADED for step in run_odometer(sequence, extract_frames(samples))) >= 15


def test_covariance_bounds_scale_error_facing_wall():
    sequence, samples = render_sequence("rooms", 0.6, segments=(MotionSegment(2, 0.4, 40, 0.4),))
    for step in run_odometer(sequence, extract_frames(samples))[1:]:
        assert step.reason
        assert abs(step.motion[1] - sequence.ground_truth[1, 1]) < 2 * math.sqrt(step.covariance[1, 1])


def test_scale_holds_while_wall_occludes_ground():
    sequence, samples = render_sequence("wall", segments=(MotionSegment(8, 0.8),))
    distances_m = [math.hypot(*step.motion[:2]) for step in run_odometer(sequence, extract_frames(samples))[1:]]
    assert np.mean(distances_m[30:50]) == pytest.approx(0.08, rel=0.1)


def test_tilt_correction_stays_zero_in_pure_rotation():
    sequence, samples = render_sequence(
        "rooms", segments=(MotionSegment(3, yaw_rate_deg=60),), mount=Mount(0.4, 0.2), attitude_noise_deg=0.0
    )
    odometer = Odometer(sequence.camera, sequence.mount)
    *_, last_step = (odometer.step(frame) for frame, _ in samples)
    assert np.degrees(odometer.tilt_correction) == pytest.approx([0, 0], abs=0.3)
    assert se2.compute_relative_pose(sequence.ground_truth[-1], last_step.pose) == pytest.approx([0, 0, 0], abs=0.015)


@pytest.mark.parametrize("pitch_error_deg", [-3, 3])
def test_tilt_correction_compensates_pitch_error(street, pitch_error_deg):
    sequence, samples = street
    mount = replace(sequence.mount, pitch=sequence.mount.pitch + math.radians(pitch_error_deg))
    odometer = Odometer(sequence.camera, mount)
    steps = [odometer.step(frame) for frame, _ in samples]
    pitch_correction, _ = odometer.tilt_correction
    assert math.degrees(pitch_correction) == pytest.approx(-pitch_error_deg, abs=0.3)
    assert compute_relative_error(steps, samples) < 0.02


def test_pose_holds_at_standstill_while_people_pass():
    sequence, samples = render_sequence("standing", 12)
    steps = run_odometer(sequence, extract_frames(samples))
    assert math.hypot(*steps[-1].pose[:2]) < 0.005
    assert abs(math.degrees(steps[-1].pose[2])) < 0.02
    assert State.STATIONARY in {step.state for step in steps}


def test_robot_body_is_excluded_by_static_or_user_mask():
    sequence, samples = render_sequence("bonnet", 2)
    camera = VirtualCamera(sequence.camera, sequence.mount)
    static_mask = StaticPixelMask(camera, StaticMaskConfig())
    for first, second in pairwise(camera.build_pyramid(frame.image) for frame, _ in samples):
        static_mask.update_mask(first, second, 0.53)
    assert static_mask.scene_mask[255:, 100:380].mean() < 0.02
    assert static_mask.scene_mask[:205].mean() > 0.97
    rows, _ = np.indices((300, 480))
    odometer = Odometer(sequence.camera, sequence.mount, mask=rows < 220)
    assert compute_relative_error([odometer.step(frame) for frame, _ in samples], samples) < 0.02
