"""The odometry node's topics. Visualisation messages are built only while they have a subscriber."""

import math
from collections import deque

import numpy as np
from geometry_msgs.msg import PoseStamped, TwistWithCovarianceStamped
from nav_msgs.msg import Odometry, Path
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Float32, Header, String

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, Step, StepDetails
from bev_odom2_ros.formats.topics import FLOW_IMAGE_TOPIC
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER, resolve_remapping
from bev_odom2_ros.ros.pose_predictor import compute_velocity
from bev_odom2_ros.visualization.flow_image import render_flow_image

MAX_PATH_POSE_COUNT = 1000
PATH_INTERVAL_NS = NS_PER_S // 2


class OdometryPublishers:
    def __init__(self, node: Node, settings: Settings) -> None:
        self._settings = settings
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._odometry_publisher = node.create_publisher(Odometry, resolve_remapping(node, "odom") or "~/odom", 50)
        self._twist_publisher = node.create_publisher(TwistWithCovarianceStamped, "~/twist", 50)
        self._state_publisher = node.create_publisher(String, "~/state", latched_qos)
        self._slip_publisher = node.create_publisher(Float32, "~/slip", 50)
        self._path_publisher = node.create_publisher(Path, "~/path", 1)
        self._flow_publisher = node.create_publisher(Image, f"~/{FLOW_IMAGE_TOPIC}", 1)
        self._ground_publisher = node.create_publisher(PointCloud2, "~/ground_points", 1)
        self.odometry_topic: str = self._odometry_publisher.topic_name
        self._path_poses: deque[PoseStamped] = deque(maxlen=MAX_PATH_POSE_COUNT)
        self._last_path_stamp_ns = 0
        self._published_state = ""

    def clear_path(self) -> None:
        self._path_poses.clear()

    def publish_state(self, state_name: str) -> None:
        """Publish only a change."""
        if state_name != self._published_state:
            self._published_state = state_name
            self._state_publisher.publish(String(data=state_name))

    def publish_step(self, step: Step) -> None:
        odom_header = MESSAGE_BUILDER.build_header(step.stamp_ns, self._settings.odom_frame)
        base_header = MESSAGE_BUILDER.build_header(step.stamp_ns, self._settings.base_frame)
        odometry = MESSAGE_BUILDER.build_odometry(
            odom_header,
            self._settings.base_frame,
            step.pose,
            step.pose_covariance,
            compute_velocity(step),
            step.covariance / step.interval_s**2,
        )
        self._odometry_publisher.publish(odometry)
        if self._twist_publisher.get_subscription_count():
            self._twist_publisher.publish(TwistWithCovarianceStamped(header=base_header, twist=odometry.twist))
        if step.sensors and math.isfinite(step.sensors.slip_ratio):
            self._slip_publisher.publish(Float32(data=float(step.sensors.slip_ratio)))
        self._publish_path(odom_header, step)
        self._publish_details(base_header, step.details)

    def _publish_path(self, header: Header, step: Step) -> None:
        if self._path_poses and step.stamp_ns - self._last_path_stamp_ns < PATH_INTERVAL_NS:
            return
        self._path_poses.append(MESSAGE_BUILDER.build_pose_stamped(header, step.pose))
        self._last_path_stamp_ns = step.stamp_ns
        if self._path_publisher.get_subscription_count():
            self._path_publisher.publish(MESSAGE_BUILDER.build_path(header, self._path_poses))

    def _publish_details(self, header: Header, details: StepDetails) -> None:
        flow, weights = details.bev_flow, details.bev_weights
        if self._flow_publisher.get_subscription_count() and flow is not None and weights is not None:
            self._flow_publisher.publish(MESSAGE_BUILDER.build_image(header, render_flow_image(flow, weights)))
        if self._ground_publisher.get_subscription_count():
            points = details.refinement.ground_points_m if details.refinement else np.zeros((0, 2))
            self._ground_publisher.publish(MESSAGE_BUILDER.build_point_cloud(header, points))
