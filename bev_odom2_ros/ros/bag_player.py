"""Plays a ROS 1 or ROS 2 bag on simulated time, once a node subscribes to its images."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rosgraph_msgs.msg import Clock

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import ValidatedSettings, define_setting
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import topics
from bev_odom2_ros.formats.bag_reader import Bag, open_bag
from bev_odom2_ros.formats.message_builder import import_message_class
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER, declare_settings

DISCOVERY_DELAY_S = 0.5  # for the remaining subscriptions to match, and for the last messages to arrive
CLOCK_PERIOD_NS = NS_PER_S // 50
EXCLUDED_TOPICS = ("/clock", "/rosout", "/parameter_events")


@dataclass(frozen=True)
class PlayerSettings(ValidatedSettings):
    bag: str = define_setting("", "The bag to play.")
    rate: float = define_setting(1.0, "Playback speed, relative to real time.", value_range=(0.01, 100))


def _create_publishers(node: Node, bag: Bag) -> dict[str, Any]:
    latched_qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publishers = {}
    skipped_topics = []
    for topic, type_name in bag.topic_types.items():
        if topic in EXCLUDED_TOPICS:
            continue
        try:
            message_class = import_message_class(type_name)
        except (ImportError, AttributeError):
            skipped_topics.append(topic)
        else:
            qos = latched_qos if topic.endswith("/tf_static") else 10
            publishers[topic] = node.create_publisher(message_class, topic, qos)
    if skipped_topics:
        node.get_logger().info(f"not playing topics of types that are not installed: {', '.join(skipped_topics)}")
    return publishers


def _play_messages(node: Node, bag: Bag, publishers: dict[str, Any], rate: float) -> None:
    clock_publisher = node.create_publisher(Clock, "/clock", 10)
    image_publishers = [
        publisher for topic, publisher in publishers.items() if bag.topic_types[topic] in topics.IMAGE_TYPES
    ]
    if not image_publishers:
        raise RecordingError(f"{bag.path} has no camera images")
    while node.context.ok() and not any(publisher.get_subscription_count() for publisher in image_publishers):
        time.sleep(0.1)
    time.sleep(DISCOVERY_DELAY_S)

    clock_ns = None
    due_time_s = time.monotonic()
    for topic, time_ns, data in bag.read_serialized(publishers):
        if clock_ns is None:
            clock_ns = time_ns - 1
        while clock_ns < time_ns:
            tick_ns = min(CLOCK_PERIOD_NS, time_ns - clock_ns)
            clock_ns += tick_ns
            due_time_s += tick_ns / NS_PER_S / rate
            time.sleep(max(due_time_s - time.monotonic(), 0))
            clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(clock_ns)))
        publishers[topic].publish(data)
    time.sleep(DISCOVERY_DELAY_S)


def serve(node: Node) -> None:
    settings = declare_settings(node, PlayerSettings())
    with open_bag(Path(settings.bag).expanduser()) as bag:
        _play_messages(node, bag, _create_publishers(node, bag), settings.rate)
        node.get_logger().info(f"finished playing {bag.path}")
