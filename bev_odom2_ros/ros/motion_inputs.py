"""Subscribes to the optional wheel odometry and IMU, and passes their samples on."""

from collections.abc import Callable
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Imu

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import GyroSample, WheelSample
from bev_odom2_ros.formats import messages, motion_sensors, topics
from bev_odom2_ros.geometry.mount import TransformLookup
from bev_odom2_ros.ros.diagnostics import RateMonitor
from bev_odom2_ros.ros.node_runtime import create_steady_timer
from bev_odom2_ros.ros.subscriptions import POLL_PERIOD_S, PolledSubscription
from bev_odom2_ros.utils.arrays import Array

QUEUE_DEPTH = 500
INPUT_TIMEOUT_S = 2.0
GRAVITY_SAMPLE_COUNT = 100


class _SensorTopic:
    def __init__(
        self, node: Node, topic: str, message_types: dict[str, type], on_message: Callable[[Any, int], None]
    ) -> None:
        """`on_message` receives each message and its stamp."""
        self.topic: str = node.resolve_topic_name(topic)
        self.rate = RateMonitor()
        self._clock = node.get_clock()
        self._message_callback = on_message
        self.subscription = PolledSubscription(node, message_types, self._on_message, depth=QUEUE_DEPTH)
        create_steady_timer(node, POLL_PERIOD_S, lambda: self.subscription.update_subscription(self.topic))

    def _on_message(self, message: Any) -> None:
        self.rate.record_event()
        self._message_callback(message, messages.get_stamp_ns(message) or self._clock.now().nanoseconds)


class MotionInputs:
    """Only the executor thread calls its methods."""

    def __init__(self, node: Node, settings: Settings, lookup_transform: TransformLookup) -> None:
        self._base_frame = settings.base_frame
        self._lookup_transform = lookup_transform
        self._wheel_samples: list[WheelSample] = []
        self._gyro_samples: list[GyroSample] = []
        self._accelerations: list[tuple[float, float, float]] = []
        self._gravity_axis: Array | None = None
        self._tf_axis: Array | None = None
        self._imu_frame: str | None = None
        self._wheel_frame: str | None = None
        self._base_from_wheels: Array | None = None
        self.inputs: dict[str, _SensorTopic] = {}  # by setting name
        if settings.wheel_odometry:
            message_types = {topics.ODOMETRY_TYPE: Odometry}
            self.inputs["wheel_odometry"] = _SensorTopic(node, settings.wheel_odometry, message_types, self._on_wheels)
        if settings.imu:
            self.inputs["imu"] = _SensorTopic(node, settings.imu, {topics.IMU_TYPE: Imu}, self._on_imu)
        if self.inputs:
            create_steady_timer(node, POLL_PERIOD_S, self._update_transforms)

    def take_samples(self) -> tuple[list[WheelSample], list[GyroSample]]:
        """Return the samples that have arrived since the last call."""
        self._wheel_samples = []
        self._gyro_samples = []
        for sensor in self.inputs.values():
            sensor.subscription.take_messages()
        return self._wheel_samples, self._gyro_samples

    def get_rates(self) -> dict[str, float]:
        return {f"{name}_rate_hz": sensor.rate.rate_hz for name, sensor in self.inputs.items()}

    def get_warnings(self) -> list[str]:
        warnings = [
            f"no {name} messages on {sensor.topic}"
            for name, sensor in self.inputs.items()
            if sensor.rate.seconds_since_last_event > INPUT_TIMEOUT_S
        ]
        if self._imu_frame is not None and self._tf_axis is None and self._gravity_axis is None:
            warnings.append(
                f"TF does not connect {self._imu_frame!r} to {self._base_frame!r}: its z axis is used as up"
            )
        return warnings

    def _on_wheels(self, message: Odometry, stamp_ns: int) -> None:
        if self._wheel_frame is None:
            self._wheel_frame = messages.normalize_frame_id(message.child_frame_id)
            self._update_transforms()
        self._wheel_samples.append(motion_sensors.parse_wheel_message(message, stamp_ns, self._base_from_wheels))

    def _on_imu(self, message: Imu, stamp_ns: int) -> None:
        """The base's vertical axis in the IMU's frame comes from TF, or else from gravity."""
        if self._imu_frame is None:
            self._imu_frame = messages.normalize_frame_id(message.header.frame_id)
            self._update_transforms()
        if self._tf_axis is None and len(self._accelerations) < GRAVITY_SAMPLE_COUNT:
            acceleration = message.linear_acceleration
            self._accelerations.append((acceleration.x, acceleration.y, acceleration.z))
            self._gravity_axis = motion_sensors.estimate_up_axis(np.array(self._accelerations))
        up_axis = next(axis for axis in (self._tf_axis, self._gravity_axis, motion_sensors.Z_AXIS) if axis is not None)
        self._gyro_samples.append(motion_sensors.parse_gyro_message(message, stamp_ns, up_axis))

    def _update_transforms(self) -> None:
        if self._wheel_frame:
            self._base_from_wheels = self._lookup_transform(self._base_frame, self._wheel_frame)
        if self._imu_frame is None:
            return
        base_from_imu = self._lookup_transform(self._base_frame, self._imu_frame)
        if base_from_imu is not None:
            self._tf_axis = motion_sensors.Z_AXIS @ base_from_imu[:3, :3]
