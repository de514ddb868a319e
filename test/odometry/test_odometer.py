"""The odometer's interface, and its behaviour with images that cannot be tracked."""

import math
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import State
from bev_odom2_ros.odometry.config import MonitorConfig, OdometryConfig
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.odometer import Odometer

from helpers import extract_frames, run_odometer
from odometry_helpers import compute_relative_error

RNG = np.random.default_rng(0)
UNUSABLE_IMAGES = {
    "black": lambda shape: np.zeros(shape),
    "saturated": lambda shape: np.full(shape, 255),
    "covered": lambda shape: RNG.normal(12, 3, shape).clip(0),
    "noise": lambda shape: RNG.integers(256, size=shape),
}


@pytest.mark.parametrize("estimator", ["fused", "network"])
@pytest.mark.parametrize("image_type", UNUSABLE_IMAGES)
def test_step_recovers_after_unusable_frames(street, image_type, estimator):
    sequence, samples = street
    frames = extract_frames(samples)
    create_image = UNUSABLE_IMAGES[image_type]
    frames[8:14] = [replace(frame, image=create_image(frame.image.shape).astype(np.uint8)) for frame in frames[8:14]]
    steps = run_odometer(sequence, frames, estimator=estimator)
    assert {step.state for step in steps[8:14]} == {State.LOST}
    assert all(step.state.is_measured for step in steps[16:])
    assert [step.motion[0] for step in steps[1:]] == pytest.approx([0.8] * 20, rel=0.15)
    assert steps[13].pose_covariance[0, 0] > 10 * steps[7].pose_covariance[0, 0]


def test_step_stops_extrapolating_after_coast_time(street):
    sequence, samples = street
    frames = extract_frames(samples)
    frames[8:] = [replace(frame, image=frame.image * 0) for frame in frames[8:]]
    steps = run_odometer(sequence, frames, coast_time=0.5)
    _, final_pose = samples[-1]
    assert steps[-1].pose[0] - steps[7].pose[0] == pytest.approx(8 * 0.5, rel=0.03)
    assert math.sqrt(steps[-1].pose_covariance[0, 0]) > (final_pose[0] - steps[-1].pose[0]) / 2


def test_step_ignores_rejected_frames(street):
    sequence, samples = street
    frames = extract_frames(samples)
    odometer = Odometer(sequence.camera, sequence.mount)
    odometer.step(frames[0])
    for invalid_frame in (
        frames[0],
        replace(frames[1], stamp_ns=0),
        replace(frames[1], image=frames[1].image[:100]),
        replace(frames[1], image=frames[1].image / 255),
    ):
        with pytest.raises(FrameError):
            odometer.step(invalid_frame)
    assert (odometer.step(frames[1]).pose == run_odometer(sequence, frames[:2])[1].pose).all()


@pytest.mark.parametrize(("estimator", "expected_state"), [("fused", State.DEGRADED), ("network", State.LOST)])
def test_step_ignores_non_finite_network_output(street, estimator, expected_state):
    sequence, samples = street
    odometer = Odometer(sequence.camera, sequence.mount, Settings(estimator=estimator))
    steps = [odometer.step(frame) for frame, _ in samples[:5]]
    backend = odometer.model.backend
    odometer.model.backend = replace(
        backend,
        match_frames=lambda inputs: {name: value * np.nan for name, value in backend.match_frames(inputs).items()},
    )
    steps += [odometer.step(frame) for frame, _ in samples[5:9]]
    assert {step.state for step in steps[5:]} == {expected_state}
    assert compute_relative_error(steps, samples[:9]) < 0.05


def test_step_rejects_motion_beyond_physical_limits(street):
    sequence, samples = street
    odometer = Odometer(sequence.camera, sequence.mount, config=OdometryConfig(monitor=MonitorConfig(max_speed=5.0)))
    steps = [odometer.step(frame) for frame, _ in samples[:3]]
    assert {(step.state, step.reason) for step in steps[1:]} == {(State.LOST, FailureReason.IMPLAUSIBLE_MOTION.value)}
    assert not steps[-1].pose.any()


def test_reconfigure_continues_trajectory(street):
    sequence, samples = street
    odometer = Odometer(sequence.camera, sequence.mount)
    steps = [odometer.step(frame) for frame, _ in samples[:4]]
    odometer.reconfigure(sequence.camera, sequence.mount)
    steps.append(odometer.step(samples[4][0]))
    odometer.reconfigure(sequence.camera, replace(sequence.mount, x_m=1.01))
    steps += [odometer.step(frame) for frame, _ in samples[5:8]]
    assert [step.state for step in steps[4:7]] == [State.TRACKING, State.INITIALIZING, State.TRACKING]
    assert compute_relative_error(steps, samples[:8]) < 0.03


def test_restart_keeps_pose_and_accepts_any_stamp(street):
    sequence, samples = street
    odometer = Odometer(sequence.camera, sequence.mount)
    *_, last_step = (odometer.step(frame) for frame, _ in samples[:3])
    odometer.restart()
    step = odometer.step(samples[0][0])
    assert step.state is State.INITIALIZING
    assert step.pose == pytest.approx(last_step.pose)
    assert step.pose_covariance == pytest.approx(last_step.pose_covariance)


def test_step_compiles_no_kernel(street_directory):
    """A kernel that is compiled for a new array type during tracking stalls a live camera."""
    code = f"""
import sys
from pathlib import Path
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import Frame
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.odometry.odometer import Odometer

def count_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("bev_odom2_ros.")]
    return sum(len(getattr(value, "signatures", ())) for module in modules for value in vars(module).values())

options = DatasetOptions(Path({str(street_directory)!r}), Settings(camera_height=1.5, camera_pitch=5))
with open_dataset(options) as dataset:
    odometer = Odometer(dataset.camera, dataset.mount)
    initial_count = count_signatures()
    frames = list(dataset.frames)
    for frame in frames[:4] + frames[15:]:
        odometer.step(Frame(frame.stamp_ns, frame.load_image()))
assert count_signatures() == initial_count > 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)
