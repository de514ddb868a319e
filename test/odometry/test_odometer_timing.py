"""Repeated, missing and wrongly stamped frames."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.core.types import NS_PER_S, Frame, State
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.scenario import MotionSegment
from bev_odom2_ros.simulation.sensor import Sensor

from helpers import extract_frames, render_sequence

SPEED = 8.0  # of the `street` fixture, at 10 Hz
PERIOD_NS = NS_PER_S // 10


def run_frames(sequence, frames):
    odometer = Odometer(sequence.camera, sequence.mount)
    steps = []
    for frame in frames:
        with contextlib.suppress(FrameError):
            steps.append(odometer.step(frame))
    return steps


def stamp_images(images, period_ns=PERIOD_NS):
    return [Frame(NS_PER_S + index * period_ns, image) for index, image in enumerate(images)]


def add_noise(images, sigma):
    rng = np.random.default_rng(0)
    return [np.rint(image + rng.normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def compute_published_speeds(steps):
    return [step.motion[0] / step.interval_s for step in steps if step.state.is_measured]


@pytest.fixture
def images(street):
    _, samples = street
    return [frame.image for frame, _ in samples]


def test_speed_comes_from_irregular_stamps(street):
    sequence, samples = street
    steps = run_frames(sequence, [samples[index][0] for index in (0, 1, 3, 4, 7, 8, 10, 13, 14, 16)])
    assert compute_published_speeds(steps) == pytest.approx([SPEED] * 9, rel=0.03)


@pytest.mark.parametrize("codec_sigma", [0, 1])
def test_repeats_keep_speed_and_distance(street, images, codec_sigma):
    sequence, _ = street
    repeated = add_noise([images[index // 3] for index in range(19)], codec_sigma)
    steps = run_frames(sequence, stamp_images(repeated, PERIOD_NS // 3))
    assert compute_published_speeds(steps) == pytest.approx([SPEED] * 6, rel=0.03)
    assert steps[-1].pose[0] == pytest.approx(0.6 * SPEED, rel=0.02)


def test_frozen_camera_is_lost_while_driving(street, images):
    sequence, _ = street
    steps = run_frames(sequence, stamp_images(images[:4] + [images[3]] * 4 + images[8:11]))
    assert {(step.state, step.reason) for step in steps[4:8]} == {(State.LOST, FailureReason.REPEATED_IMAGE.value)}
    assert steps[-1].pose[0] == pytest.approx(1.0 * SPEED, rel=0.03)


def test_frozen_camera_is_lost_at_standstill(street, images):
    sequence, _ = street
    standstill = add_noise([images[0]] * 7, 1.5)
    steps = run_frames(sequence, stamp_images(standstill + standstill[-1:] * 10))
    assert steps[6].state is State.STATIONARY
    assert {step.state for step in steps[7:]} == {State.LOST}
    assert steps[-1].pose_covariance[0, 0] > 0.5**2


def test_noise_free_simulator_stops_abruptly():
    sequence, samples = render_sequence("rooms", 0.4, sensor=Sensor(noise=0))
    images = [frame.image for frame, _ in samples]
    steps = run_frames(sequence, stamp_images(images + images[-1:] * 8))
    assert steps[-1].state is State.STATIONARY
    assert [step.pose[0] for step in steps[4:]] == pytest.approx([sequence.ground_truth[-1, 0]] * 9, abs=0.01)


def test_gap_in_turn_is_bounded_by_covariance():
    sequence, samples = render_sequence(
        "street", segments=(MotionSegment(0.4, 4), MotionSegment(2.4, 4, 45)), rate_hz=5
    )
    frames = extract_frames(samples)
    steps = run_frames(sequence, frames[:3] + frames[-3:])
    error = steps[-1].pose - sequence.ground_truth[-1]
    assert (np.abs(error) < 4 * np.sqrt(steps[-1].pose_covariance.diagonal())).all()
    assert steps[-1].state.is_measured


def test_bursts_keep_speed_and_distance(street, images):
    sequence, _ = street
    frames = [Frame(NS_PER_S + index // 3 * 3 * PERIOD_NS + index % 3 * 10**6, images[index]) for index in range(12)]
    steps = run_frames(sequence, frames)
    assert compute_published_speeds(steps) == pytest.approx([SPEED] * 9, rel=0.1)
    assert steps[-1].pose[0] == pytest.approx(1.1 * SPEED, rel=0.02)


@pytest.mark.parametrize("offset_s", [-4295, 3600])
@pytest.mark.parametrize("wrong_indices", [range(4, 5), range(4, 9)], ids=["one_stamp", "clock_jump"])
def test_stamp_discontinuity_loses_no_distance(street, wrong_indices, offset_s):
    sequence, samples = street
    frames = extract_frames(samples[:9])
    for index in wrong_indices:
        frames[index] = replace(frames[index], stamp_ns=frames[index].stamp_ns + offset_s * NS_PER_S)
    assert run_frames(sequence, frames)[-1].pose[0] == pytest.approx(0.8 * SPEED, rel=0.02)


def test_looped_recording_restarts_from_same_pose(street):
    sequence, samples = street
    steps = run_frames(sequence, extract_frames(samples[15:19] + samples[:3]))
    *_, before_jump, at_jump, after_jump = steps
    assert at_jump.is_time_jump
    assert (at_jump.state, after_jump.state) == (State.INITIALIZING, State.TRACKING)
    assert at_jump.pose == pytest.approx(before_jump.pose)
