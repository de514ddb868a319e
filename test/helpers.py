import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from rosbags.convert import convert
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, State, Step
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.odometer import Odometer
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.sequence import SimulatedSequence

ROOT = Path(__file__).parents[1]
FIXTURES_DIRECTORY = ROOT / "test" / "fixtures"
STREET_MOUNT_FLAGS = "--height", 1.5, "--pitch", 5, "--offset", 1, 0


@cache
def render_sequence(name, seconds=None, **overrides):
    """Return a scenario's sequence, and the list of its frames with their true poses."""
    sequence = SimulatedSequence(replace(SCENARIOS[name], **overrides), seconds)
    return sequence, list(sequence)


def run_odometer(sequence, frames, mount=None, **settings):
    odometer = Odometer(sequence.camera, mount or sequence.mount, Settings(**settings))
    return [odometer.step(frame) for frame in frames]


def extract_frames(samples):
    return [frame for frame, _ in samples]


def create_steps(poses, states=None, step_sigma=0.01, pose_sigma=0.1):
    """Return the steps of an odometer that reports `poses` at 10 Hz. `states` maps indices to exceptional states."""
    states = {0: State.INITIALIZING} | (states or {})
    steps = []
    for index, pose in enumerate(poses):
        previous_index = max(index - 1, 0)
        steps.append(
            Step(
                stamp_ns=100 * NS_PER_S + index * NS_PER_S // 10,
                previous_stamp_ns=100 * NS_PER_S + previous_index * NS_PER_S // 10,
                motion=se2.compute_relative_pose(poses[previous_index], pose),
                covariance=step_sigma**2 * np.eye(3),
                state=states.get(index, State.TRACKING),
                pose=pose,
                pose_covariance=pose_sigma**2 * np.eye(3),
            )
        )
    return steps


def read_summary(directory):
    return json.loads((directory / "summary.json").read_text())


def read_poses(directory):
    _, x, y, _, _, _, qz, qw = np.loadtxt(directory / "trajectory.tum").T
    return np.column_stack([x, y, 2 * np.arctan2(qz, qw)])


def convert_bag(source, target, storage="mcap", without=(), compression=None):
    """`without` lists the topics to exclude."""
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    convert([source], target, storage, 9, compression, "file", typestore, None, list(without), [], [], [])
    return target
