"""A ROS 1 or ROS 2 bag: its camera topic, calibration, mount and ground truth."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from bev_odom2_ros.core.errors import CalibrationError, RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.bag_poses import read_topic_trajectory
from bev_odom2_ros.datasets.bag_transforms import read_transform_tree
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.sidecar_files import load_ground_truth
from bev_odom2_ros.datasets.trajectory_source import split_source
from bev_odom2_ros.formats import camera_calibration, topics
from bev_odom2_ros.formats.bag_reader import Bag
from bev_odom2_ros.formats.camera_calibration import Calibration
from bev_odom2_ros.formats.image_stream import ImageStreamDecoder, get_encoding
from bev_odom2_ros.formats.lazy_image import LazyImage
from bev_odom2_ros.formats.messages import normalize_frame_id
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

_MAX_CAMERA_INFO_COUNT = 100  # some drivers publish an empty CameraInfo until they have loaded the calibration

_logger = logging.getLogger(__name__)


def _read_encodings(bag: Bag) -> dict[str, str]:
    encodings = {}
    for topic in bag.find_topics(topics.IMAGE_TYPES):
        with suppress(RecordingError):  # reported if the topic is selected
            encodings[topic] = get_encoding(next(bag.read_messages(topic)))
    return encodings


def select_image_topic(bag: Bag, settings: Settings) -> str:
    if settings.image_topic:
        return bag.require_topic(settings.image_topic, topics.IMAGE_TYPES, "--image-topic")
    candidates = topics.find_camera_topics(bag.topic_types, _read_encodings(bag))
    if len(candidates) > 1:
        raise RecordingError(f"{bag.path} has several cameras: give --image-topic one of {', '.join(candidates)}")
    if not candidates:
        topic_names = ", ".join(sorted(bag.topic_types)) or "all empty"
        raise RecordingError(f"{bag.path} has no camera images, and depth is not used; its topics are {topic_names}")
    return candidates[0]


def _load_calibration(bag: Bag, settings: Settings, image_topic: str) -> Calibration:
    if settings.calibration:
        return camera_calibration.load_calibration_file(Path(settings.calibration), settings, image_topic)
    if not bag.find_topics([topics.CAMERA_INFO_TYPE]):
        raise CalibrationError(f"{bag.path} has no CameraInfo: give a calibration file with --calibration")
    requested_topic = settings.camera_info_topic or topics.get_camera_info_topic(image_topic)
    info_topic = bag.require_topic(requested_topic, (topics.CAMERA_INFO_TYPE,), "--camera-info-topic")
    last_error = None
    for message in islice(bag.read_messages(info_topic), _MAX_CAMERA_INFO_COUNT):
        try:
            return camera_calibration.load_camera_info(message, settings, image_topic)
        except CalibrationError as error:
            last_error = error
    raise CalibrationError(f"{info_topic}: {last_error}") from last_error


def _load_mount(bag: Bag, settings: Settings, image_topic: str, rectified_from_optical: Array | None) -> Mount:
    """Each setting overrides its own value from TF. A height and a pitch together also replace unusable TF."""
    frame = normalize_frame_id(next(bag.read_messages(image_topic)).header.frame_id)
    reference_frames = [settings.base_frame]
    if settings.camera_height is None:
        reference_frames.append(settings.ground_frame)
    try:
        tree = read_transform_tree(bag, image_topic, frame, reference_frames)
        mount = tree.resolve_mount(settings, frame, rectified_from_optical)
    except CalibrationError as error:
        if settings.camera_height is None or settings.camera_pitch is None:
            raise CalibrationError(f"{error}; --height and --pitch together replace TF") from error
        _logger.warning("the mount is taken from the settings alone, because %s", error)
        mount = None
    if mount is None and settings.camera_height is None:
        raise CalibrationError(
            f"{bag.path} has no TF from {settings.base_frame!r} to {frame!r}: give --height and --pitch"
        )
    return mount or Mount.from_settings(settings)


def _load_bag_ground_truth(bag: Bag, options: DatasetOptions) -> Trajectory | None:
    source = options.ground_truth_source
    if source and source not in bag.topic_types and split_source(source)[0].exists():
        return load_ground_truth(options)
    if not source and topics.GROUND_TRUTH_TOPIC not in bag.topic_types:
        return None
    base_frames = (options.settings.base_frame, options.settings.ground_frame)
    return read_topic_trajectory(bag, source or topics.GROUND_TRUTH_TOPIC, base_frames)


def _read_image_messages(bag: Bag, topic: str, rate_hz: float | None) -> Iterator[tuple[int, Any]]:
    """Header stamps take precedence over `rate_hz`, and that over the receive times."""
    if not rate_hz or bag.has_header_stamps(topic):
        yield from bag.read_stamped_messages(topic)
        return
    _logger.warning("the header stamps on %s are zero or constant, so --rate is used", topic)
    start_time_ns, _ = next(bag.read_timed_messages(topic))
    for index, message in enumerate(bag.read_messages(topic)):
        yield start_time_ns + round(index * NS_PER_S / rate_hz), message


def _decode_topic(bag: Bag, topic: str, rate_hz: float | None) -> Iterator[LazyImage]:
    decoder = ImageStreamDecoder()
    for stamp_ns, message in _read_image_messages(bag, topic, rate_hz):
        yield from decoder.receive_message(message, stamp_ns)
    yield from decoder.flush_images()


def _iterate_frames(bag: Bag, topic: str, rate_hz: float | None) -> Iterator[LazyFrame]:
    for number, image in enumerate(_decode_topic(bag, topic, rate_hz), start=1):
        yield LazyFrame(image.stamp_ns, f"message {number} on {topic}", image.load_image)
    if bag.is_truncated:
        raise RecordingError(f"{bag.path} is truncated, or lacks a file: it has {bag.message_counts[topic]} images")


def read_bag(options: DatasetOptions, bag: Bag) -> Dataset:
    topic = select_image_topic(bag, options.settings)
    calibration = Calibration(options.camera) if options.camera else _load_calibration(bag, options.settings, topic)
    return Dataset(
        _iterate_frames(bag, topic, options.rate_hz),
        bag.message_counts[topic],
        calibration.camera,
        _load_mount(bag, options.settings, topic, calibration.rectified_from_optical),
        _load_bag_ground_truth(bag, options),
    )
