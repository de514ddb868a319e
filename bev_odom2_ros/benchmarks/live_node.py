"""Benchmarks the node from outside: from publishing an image at 30 Hz to receiving its odometry."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo

from bev_odom2_ros.benchmarks import node_harness
from bev_odom2_ros.benchmarks.looped_sequence import FRAME_INTERVAL_NS, ImageSize, LoopedSequence, get_looped_sequence
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats import messages
from bev_odom2_ros.formats.images import encode_jpeg
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

CAMERA_RATE_HZ = 30.0
DRAIN_TIME_S = 0.5
IDLE_TIME_S = 5.0
FORWARDED_SETTINGS = ("model", "backend", "precision", "estimator", "threads")
DDS_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"


def _build_colour_messages(sequence: LoopedSequence, is_compressed: bool) -> list[Any]:
    header = MESSAGE_BUILDER.build_header(0, node_harness.OPTICAL_FRAME)
    images = (cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) for image in sequence.images)
    if is_compressed:
        return [MESSAGE_BUILDER.build_compressed_image(header, encode_jpeg(image)) for image in images]
    return [MESSAGE_BUILDER.build_image(header, image) for image in images]


def _measure_latency(
    harness: node_harness.NodeTestHarness,
    settings: Settings,
    sequence: LoopedSequence,
    is_compressed: bool,
    frame_count: int,
) -> str:
    image_messages = _build_colour_messages(sequence, is_compressed)
    camera_info = node_harness.build_camera_info_message(sequence.camera)
    image_publisher = harness.node.create_publisher(type(image_messages[0]), node_harness.IMAGE_TOPIC, 2)
    info_publisher = harness.node.create_publisher(CameraInfo, node_harness.CAMERA_INFO_TOPIC, 2)
    send_times_s: dict[int, float] = {}  # by stamp
    receive_times_s: dict[int, float] = {}

    def on_odometry(message: Odometry) -> None:
        receive_times_s[messages.get_stamp_ns(message)] = time.monotonic()

    def publish_next_image() -> None:
        message = image_messages[sequence.get_image_index(len(send_times_s))]
        stamp_ns = (len(send_times_s) + 1) * FRAME_INTERVAL_NS
        message.header = MESSAGE_BUILDER.build_header(stamp_ns, node_harness.OPTICAL_FRAME)
        send_times_s[stamp_ns] = time.monotonic()
        info_publisher.publish(camera_info)
        image_publisher.publish(message)
        harness.spin_for(send_times_s[stamp_ns] + 1 / CAMERA_RATE_HZ - time.monotonic())

    harness.node.create_subscription(Odometry, node_harness.ODOMETRY_TOPIC, on_odometry, 200)
    parameters = {name: getattr(settings, name) for name in FORWARDED_SETTINGS}
    parameters |= node_harness.get_mount_parameters(sequence.mount)
    start_time_s = time.monotonic()
    process = psutil.Process(harness.start_node("odometry_node", publish_tf="false", **parameters).pid)
    harness.wait_until(lambda: receive_times_s, publish_next_image)
    startup_time_s = min(receive_times_s.values()) - start_time_s

    for _ in range(frame_count):
        publish_next_image()
    harness.spin_for(DRAIN_TIME_S)
    latencies_ms = [
        1000 * (receive_times_s[stamp_ns] - send_times_s[stamp_ns])
        for stamp_ns in list(send_times_s)[-frame_count:]
        if stamp_ns in receive_times_s
    ]
    median_ms, p99_ms = np.quantile(latencies_ms or [np.nan], [0.5, 0.99])
    process.cpu_percent()
    harness.spin_for(IDLE_TIME_S)
    return (
        f"median {median_ms:.1f} ms, 99 % within {p99_ms:.1f} ms, "
        f"{frame_count - len(latencies_ms)} of {frame_count} without odometry; first after {startup_time_s:.1f} s; "
        f"{process.memory_info().rss / 1e6:.0f} MB; idle {process.cpu_percent():.1f} % of a core"
    )


def benchmark_live_node(
    settings: Settings, image_sizes: Iterable[ImageSize], frame_count: int
) -> Iterator[tuple[str, str]]:
    """Yield a label and a result line for raw and for JPEG images of each size."""
    node_harness.isolate_ros_domain()
    for width, height in image_sizes:
        sequence = get_looped_sequence((width, height))
        for is_compressed in (False, True):
            os.environ[DDS_PROFILE_VARIABLE] = str(node_harness.DDS_PROFILE)
            with (
                tempfile.TemporaryDirectory() as directory,
                node_harness.open_harness(node_harness.NodeTestHarness, Path(directory)) as harness,
            ):
                del os.environ[DDS_PROFILE_VARIABLE]  # only the publisher needs the profile
                result = _measure_latency(harness, settings, sequence, is_compressed, frame_count)
            yield f"{width} x {height}, {'JPEG' if is_compressed else 'raw RGB'}", result
