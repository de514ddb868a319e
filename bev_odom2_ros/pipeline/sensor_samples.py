"""Recorded wheel and gyro samples: their delivery to the odometer, and the wheels' own trajectory."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, TIME_JUMP_NS, GyroSample, WheelSample
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.odometry.odometer import Odometer

LOOKAHEAD_NS = 400_000_000  # exceeds the largest time offset that the odometer estimates
MAX_FRAME_GAP_NS = 5 * NS_PER_S
_get_stamp_ns = attrgetter("stamp_ns")

Sample = TypeVar("Sample", WheelSample, GyroSample)


class SensorFeeder:
    """Adds the samples to an odometer in the order of their stamps, slightly ahead of the frames."""

    def __init__(self, wheel_samples: Sequence[WheelSample], gyro_samples: Sequence[GyroSample]) -> None:
        self._wheel_samples = sorted(wheel_samples, key=_get_stamp_ns)
        self._gyro_samples = sorted(gyro_samples, key=_get_stamp_ns)
        self._previous_frame_ns: int | None = None
        self._fed_frame_ns: int | None = None  # the samples up to LOOKAHEAD_NS after it have been added

    def feed_samples(self, odometer: Odometer, frame_ns: int) -> None:
        """Follow a jump of the frames' clock only once a second frame confirms it, as the odometer does."""
        previous_ns, self._previous_frame_ns = self._previous_frame_ns, frame_ns
        fed_ns = self._fed_frame_ns
        if fed_ns is not None and not (_is_continuous(fed_ns, frame_ns) or _is_continuous(previous_ns, frame_ns)):
            return
        if fed_ns is None or frame_ns < fed_ns - TIME_JUMP_NS:
            fed_ns = frame_ns - 2 * LOOKAHEAD_NS
        self._fed_frame_ns = max(fed_ns, frame_ns)
        window_ns = fed_ns + LOOKAHEAD_NS, frame_ns + LOOKAHEAD_NS
        for wheel_sample in _select_window(self._wheel_samples, *window_ns):
            odometer.add_wheel_sample(wheel_sample)
        for gyro_sample in _select_window(self._gyro_samples, *window_ns):
            odometer.add_gyro_sample(gyro_sample)


def build_wheel_trajectory(samples: Sequence[WheelSample]) -> Trajectory | None:
    """Return the samples' poses if those change, otherwise their integrated twists; None without two valid samples."""
    ordered = sorted({sample.stamp_ns: sample for sample in samples}.values(), key=_get_stamp_ns)
    poses = {
        sample.stamp_ns: sample.pose for sample in ordered if sample.pose is not None and np.isfinite(sample.pose).all()
    }
    twists = {
        sample.stamp_ns: sample.twist
        for sample in ordered
        if sample.twist is not None and np.isfinite(sample.twist).all()
    }
    if twists and not np.diff(list(poses.values()), axis=0).any():
        pose, previous_ns = np.zeros(3), min(twists)
        poses = {}
        for stamp_ns, twist in twists.items():
            poses[stamp_ns] = pose = se2.compose_poses(pose, se2.exp(twist * (stamp_ns - previous_ns) / NS_PER_S))
            previous_ns = stamp_ns
    if len(poses) < 2:
        return None
    return Trajectory.from_planar(np.array(list(poses.values())), np.array(list(poses)) / NS_PER_S)


def _is_continuous(previous_ns: int | None, stamp_ns: int) -> bool:
    return previous_ns is not None and -TIME_JUMP_NS <= stamp_ns - previous_ns <= MAX_FRAME_GAP_NS


def _select_window(samples: Sequence[Sample], start_ns: int, end_ns: int) -> Sequence[Sample]:
    """Return the sorted `samples` whose stamps are in (`start_ns`, `end_ns`]."""
    return samples[
        bisect_right(samples, start_ns, key=_get_stamp_ns) : bisect_right(samples, end_ns, key=_get_stamp_ns)
    ]
