"""Simulated sequences as datasets, in memory or on disk."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Frame
from bev_odom2_ros.datasets import writers
from bev_odom2_ros.datasets.dataset import Dataset, LazyFrame
from bev_odom2_ros.formats.pixel_encodings import convert_color
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.simulation.motion_sensors import GyroErrors, WheelErrors, simulate_gyro, simulate_wheels
from bev_odom2_ros.simulation.sequence import SimulatedSequence


def wrap_frames(frames: Iterable[Frame]) -> Iterator[LazyFrame]:
    """Present rendered grey frames as the frames of a dataset."""
    for index, frame in enumerate(frames):
        yield LazyFrame(frame.stamp_ns, f"frame {index}", partial(convert_color, frame.image, "GRAY"))


def create_simulated_dataset(sequence: SimulatedSequence) -> Dataset:
    frames = wrap_frames(frame for frame, _ in sequence)
    ground_truth = Trajectory.from_planar(sequence.ground_truth, np.array(sequence.stamps_ns) / NS_PER_S)
    return Dataset(frames, len(sequence), sequence.camera, sequence.mount, ground_truth)


def write_simulated_sequence(sequence: SimulatedSequence, output_directory: Path, as_bag: bool) -> None:
    """Write the frames, wheels and gyro. `output_directory` must be new or empty; an interruption leaves it empty."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise RecordingError(f"{output_directory} exists already: choose another --out")
    output_directory.mkdir(parents=True, exist_ok=True)
    write_dataset = writers.write_bag if as_bag else writers.write_image_directory
    with tempfile.TemporaryDirectory(prefix=".", dir=output_directory) as temporary_directory:
        staging_directory = Path(temporary_directory) / output_directory.resolve().name  # a bag's files get this name
        samples = tqdm(sequence, unit="frame", disable=None, leave=False)
        write_dataset(
            staging_directory,
            sequence.camera,
            sequence.mount,
            samples,
            wheel_samples=simulate_wheels(sequence, WheelErrors()),
            gyro_samples=simulate_gyro(sequence, GyroErrors()),
        )
        for path in list(staging_directory.iterdir()):
            path.rename(output_directory / path.name)
