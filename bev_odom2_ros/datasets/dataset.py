"""The types that all dataset readers share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import GyroSample, WheelSample
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class LazyFrame:
    """A frame that has not been decoded yet."""

    stamp_ns: int
    name: str  # identifies the frame in messages
    load_image: Callable[..., Array]  # returns grey or, given True, RGB if there is colour; raises FrameError


@dataclass(frozen=True)
class DatasetOptions:
    path: Path
    settings: Settings
    rate_hz: float | None = None  # for frames without stamps
    ground_truth_source: str = ""  # a file or a topic; overrides the dataset's own ground truth
    camera: Camera | None = None  # overrides any calibration, and is not rescaled


@dataclass(frozen=True)
class Dataset:
    frames: Iterable[LazyFrame]  # single-pass; raises RecordingError at the end of a truncated input
    frame_count: int
    camera: Camera
    mount: Mount
    ground_truth: Trajectory | None = None  # for evaluation only
    wheel_samples: Sequence[WheelSample] = ()  # in recording order; empty unless the settings name the input
    gyro_samples: Sequence[GyroSample] = ()
    mount_warning: str = ""  # set if nothing states the pitch, for commands that do not estimate it
