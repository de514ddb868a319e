"""The odometer with wheels and a gyro."""

from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import InputState, State
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.motion_sensors import GyroErrors, WheelErrors, simulate_gyro, simulate_wheels

from helpers import extract_frames, run_odometer
from odometry_helpers import compute_relative_error


def run_live(sequence, frames, wheel_samples, mount=None, **settings):
    """A frame that is None is never delivered."""
    odometer = Odometer(sequence.camera, mount or sequence.mount, Settings(**settings))
    samples = sorted([*wheel_samples, *simulate_gyro(sequence, GyroErrors())], key=lambda sample: -sample.stamp_ns)
    steps = []
    for stamp_ns, frame in zip(sequence.stamps_ns, frames, strict=False):
        while samples and samples[-1].stamp_ns <= stamp_ns:
            sample = samples.pop()
            add_sample = odometer.add_gyro_sample if hasattr(sample, "yaw_rate") else odometer.add_wheel_sample
            add_sample(sample)
        if frame:
            steps.append(odometer.step(frame))
        if step := odometer.step_without_frame():
            steps.append(step)
    return steps


@pytest.mark.parametrize(
    ("replace_frame", "expected_reason"),
    [
        (lambda frame, _: replace(frame, image=frame.image * 0), FailureReason.BLANK_IMAGE),
        (lambda frame, last_frame: replace(frame, image=last_frame.image), FailureReason.REPEATED_IMAGE),
        (lambda *_: None, FailureReason.CAMERA_SILENT),
    ],
    ids=["blind", "frozen", "silent"],
)
def test_wheels_bridge_camera_outage(street, replace_frame, expected_reason):
    sequence, samples = street
    frames = extract_frames(samples)
    frames[10:18] = [replace_frame(frame, frames[9]) for frame in frames[10:18]]
    steps = run_live(sequence, frames, simulate_wheels(sequence, WheelErrors(scale=0.98)), coast_time=0.0)[1:]
    assert all(step.state.is_measured for step in steps)
    assert sum(step.reason == expected_reason.value for step in steps) >= 6
    assert steps[-1].state is State.TRACKING
    speeds = np.diff([step.pose[0] for step in steps]) / [step.interval_s for step in steps[1:]]
    assert speeds == pytest.approx(np.full_like(speeds, 8), rel=0.04)
    assert compute_relative_error(steps, samples) < 0.015


def test_wheels_give_steps_before_first_frame(street):
    sequence, samples = street
    frames = [None] * 18 + extract_frames(samples[18:])
    steps = run_live(sequence, frames, simulate_wheels(sequence, WheelErrors(scale=1.0)))
    assert steps[0].reason == FailureReason.CAMERA_SILENT.value
    assert all(step.state.is_measured for step in steps)
    assert steps[-1].pose[0] == pytest.approx(sequence.ground_truth[-1, 0], abs=1.0)


def test_early_wheels_do_not_move_pose_at_start(street):
    sequence, samples = street
    frames = [replace(frame, image=samples[0][0].image) for frame, _ in samples[:3]]
    steps = run_live(sequence, frames, simulate_wheels(sequence, WheelErrors(latency_s=-0.2)))
    assert {step.state for step in steps} == {State.INITIALIZING}
    assert not steps[-1].pose.any()


def test_camera_continues_when_wheels_go_silent(street):
    sequence, samples = street
    frames = extract_frames(samples[:11])
    steps = run_live(sequence, frames, simulate_wheels(sequence, WheelErrors())[:15])
    assert (steps[3].sensors.wheel_state, steps[-1].sensors.wheel_state) == (InputState.ACTIVE, InputState.SILENT)
    camera_step = run_odometer(sequence, frames)[-1]
    assert camera_step.sensors is None
    assert steps[-1].pose == pytest.approx(camera_step.pose, abs=0.01)


def test_wheels_as_scale_reference_correct_height(street):
    sequence, samples = street
    mount = replace(sequence.mount, height_m=1.2 * sequence.mount.height_m)
    wheel_samples = simulate_wheels(sequence, WheelErrors(scale=1.0))
    *_, previous, last = run_live(sequence, extract_frames(samples), wheel_samples, mount, scale_reference="wheels")
    assert last.sensors.calibration["camera_height_m"].value == pytest.approx(sequence.mount.height_m, rel=0.015)
    assert [last.motion[0], last.pose[0] - previous.pose[0]] == pytest.approx([0.8, 0.8], rel=0.02)
