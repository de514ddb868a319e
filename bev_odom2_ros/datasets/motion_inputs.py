"""Loads the wheel odometry and the gyro that the settings name, each from a file or a topic."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import GyroSample, WheelSample
from bev_odom2_ros.datasets.bag_transforms import read_transform_tree
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.datasets.trajectory_source import split_source
from bev_odom2_ros.formats import motion_sensors, topics
from bev_odom2_ros.formats.bag_reader import Bag, list_storage_files, open_bag
from bev_odom2_ros.formats.messages import normalize_frame_id
from bev_odom2_ros.utils.arrays import Array

_GRAVITY_MESSAGE_COUNT = 2000

SampleT = TypeVar("SampleT")

_logger = logging.getLogger(__name__)


def _lookup_sensor_pose(bag: Bag, topic: str, frame: str, base_frame: str) -> Array | None:
    return read_transform_tree(bag, topic, frame, [base_frame]).lookup_transform(base_frame, frame)


def _read_wheel_topic(bag: Bag, topic: str, base_frame: str) -> list[WheelSample]:
    """Without TF for the child frame, that frame is taken to be the base."""
    topic = bag.require_topic(topic, (topics.ODOMETRY_TYPE,), "--wheel-odometry a file or")
    frame = normalize_frame_id(next(bag.read_messages(topic)).child_frame_id)
    base_from_child = None if frame in ("", base_frame) else _lookup_sensor_pose(bag, topic, frame, base_frame)
    return [
        motion_sensors.parse_wheel_message(message, stamp_ns, base_from_child)
        for stamp_ns, message in bag.read_stamped_messages(topic)
    ]


def _find_up_axis(bag: Bag, topic: str, base_frame: str) -> Array:
    """Return the base's z axis in the IMU's frame: from TF, or else from gravity."""
    frame = normalize_frame_id(next(bag.read_messages(topic)).header.frame_id)
    base_from_imu = _lookup_sensor_pose(bag, topic, frame, base_frame)
    if base_from_imu is not None:
        return base_from_imu[2, :3]
    vectors = (message.linear_acceleration for message in islice(bag.read_messages(topic), _GRAVITY_MESSAGE_COUNT))
    up_axis = motion_sensors.estimate_up_axis(np.array([(vector.x, vector.y, vector.z) for vector in vectors]))
    cause = f"{bag.path} has no TF from {base_frame!r} to {frame!r}"
    if up_axis is not None:
        _logger.warning("%s, so gravity gives the vertical axis of %s: %s", cause, topic, up_axis.round(2) + 0.0)
        return up_axis
    if "optical" in frame:
        raise CalibrationError(f"{cause}: record it, or give --imu a CSV file in base axes")
    _logger.warning("%s, so the z axis of %s is taken to point up", cause, topic)
    return motion_sensors.Z_AXIS


def _read_gyro_topic(bag: Bag, topic: str, base_frame: str) -> list[GyroSample]:
    topic = bag.require_topic(topic, (topics.IMU_TYPE,), "--imu a file or")
    up_axis = _find_up_axis(bag, topic, base_frame)
    stamped_messages = bag.read_stamped_messages(topic)
    return [motion_sensors.parse_gyro_message(message, stamp_ns, up_axis) for stamp_ns, message in stamped_messages]


def _load_samples(
    source: str,
    bag: Bag | None,
    read_file: Callable[[Path], list[SampleT]],
    read_topic: Callable[[Bag, str], list[SampleT]],
) -> list[SampleT]:
    """`source` is a file, a topic of the dataset's own `bag`, or `BAG:/TOPIC`."""
    if not source:
        return []
    path, topic = split_source(source)
    if list_storage_files(path):
        with open_bag(path) as other_bag:
            return read_topic(other_bag, topic)
    if bag is not None and not path.is_file():
        return read_topic(bag, source)
    return read_file(path)


def add_motion_inputs(dataset: Dataset, settings: Settings, bag: Bag | None = None) -> Dataset:
    """Return `dataset` with the samples of `settings.wheel_odometry` and `settings.imu`; neither has a default."""
    read_wheel_topic = partial(_read_wheel_topic, base_frame=settings.base_frame)
    read_gyro_topic = partial(_read_gyro_topic, base_frame=settings.base_frame)
    return replace(
        dataset,
        wheel_samples=_load_samples(settings.wheel_odometry, bag, motion_sensors.read_wheel_file, read_wheel_topic),
        gyro_samples=_load_samples(settings.imu, bag, motion_sensors.read_gyro_file, read_gyro_topic),
    )
