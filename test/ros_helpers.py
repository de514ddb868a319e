"""A simulated robot with real rclpy in the test process; the nodes under test are processes of their own."""

import math
import os
from contextlib import contextmanager
from itertools import groupby

import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image

from bev_odom2_ros.benchmarks import failing_node
from bev_odom2_ros.benchmarks.node_harness import (
    CAMERA_INFO_TOPIC,
    IMAGE_TOPIC,
    MATCHING_DELAY_S,
    OPTICAL_FRAME,
    NodeTestHarness,
    build_camera_info_message,
    build_image_message,
    isolate_ros_domain,
)
from bev_odom2_ros.formats import messages
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

STREET_MOUNT = {"camera_height": 1.5, "camera_pitch": 5, "camera_x": 1.0}
WITHOUT_TF = STREET_MOUNT | {"publish_tf": "false"}
LATCHED_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
EXIT_TIMEOUT_S = 180

isolate_ros_domain()
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"


def get_mode_sequence(mode_messages):
    """Return the bridge's modes in order, without those that a stall of the test machine causes."""
    return [name for name, _ in groupby(mode.data for mode in mode_messages if mode.data not in ("waiting", "expired"))]


def get_planar_pose(odometry):
    pose, _ = messages.parse_planar_pose(odometry.pose)
    return pose


def get_transform_pose(transform):
    return messages.project_to_plane(messages.parse_pose(transform.transform))


def build_link(parent, child, translation=(0, 0, 0), roll_pitch_yaw=(0, 0, 0), stamp_ns=0):
    header = MESSAGE_BUILDER.build_header(stamp_ns, parent)
    return MESSAGE_BUILDER.build_transform_stamped(header, child, translation, roll_pitch_yaw)


# The street's mount, on a base_link that is 0.3 m above the ground.
CAMERA_LINKS = (
    build_link("base_link", "camera", (1.0, 0, 1.2), (0, math.radians(5), 0)),
    build_link("camera", OPTICAL_FRAME, roll_pitch_yaw=(-math.pi / 2, 0, -math.pi / 2)),
)


class SimulatedRobot(NodeTestHarness):
    node_name = "bev_odom2"  # as in the diagnostics

    def connect_camera(self, camera, message_type=Image, topic=IMAGE_TOPIC, info_topic=CAMERA_INFO_TOPIC):
        """Publish the calibration, and return the image publisher once the node has subscribed."""
        image_publisher = self.node.create_publisher(message_type, topic, 10)
        self.node.create_publisher(CameraInfo, info_topic, LATCHED_QOS).publish(build_camera_info_message(camera))
        self.wait_until(image_publisher.get_subscription_count)
        self.wait_for_status()
        return image_publisher

    def wait_for_status(self, condition=lambda status: True, node_name=None, on_poll=None):
        """Return the next diagnostic status that meets `condition`, as a dictionary."""
        self.diagnostics.clear()
        return self.wait_until(
            lambda: next(filter(condition, self.get_statuses(node_name or self.node_name)), None), on_poll
        )

    def wait_for_message(self, text, node_name=None, on_poll=None):
        """Return the next diagnostic message that contains `text`."""
        return self.wait_for_status(lambda status: text in status["message"], node_name, on_poll)["message"]

    def start_tracking(self, image_publisher, message):
        """Publish an image that produces no odometry, such as the first, and wait until it has been processed."""
        image_publisher.publish(message)
        return self.wait_for_status(lambda status: int(status["last_stamp_ns"]) == messages.get_stamp_ns(message))

    def feed_images(self, image_publisher, image_messages):
        """Publish in lock step with the odometry, so that the machine's speed does not matter."""
        for message in image_messages:
            image_publisher.publish(message)
            self.wait_until(lambda sent=message: self.odometry and self.odometry[-1].header.stamp == sent.header.stamp)

    def run_frames(self, image_publisher, frames, frame_id=OPTICAL_FRAME):
        first, *others = (build_image_message(frame, frame_id) for frame in frames)
        self.start_tracking(image_publisher, first)
        self.feed_images(image_publisher, others)

    @contextmanager
    def stall_inference(self, image_publisher, frame):
        """Block the worker thread of a node from `start_failing_node` inside the processing of `frame`."""
        flag_path = self.directory / failing_node.STALL_FILENAME
        flag_path.touch()
        image_publisher.publish(build_image_message(frame))
        self.wait_until((self.directory / failing_node.STALLED_FILENAME).exists)
        try:
            yield
        finally:
            flag_path.unlink()

    def call_service(self, service_type, name, **fields):
        client = self.node.create_client(service_type, name)
        self.wait_until(client.service_is_ready)
        self.spin_for(MATCHING_DELAY_S)
        future = client.call_async(service_type.Request(**fields))
        self.wait_until(future.done)
        return future.result()

    def get_parameter_values(self):
        names = self.call_service(ListParameters, f"/{self.node_name}/list_parameters").result.names
        values = self.call_service(GetParameters, f"/{self.node_name}/get_parameters", names=names).values
        return dict(zip(names, map(parameter_value_to_python, values), strict=True))

    def publish_static_links(self, *links):
        from tf2_ros import StaticTransformBroadcaster

        StaticTransformBroadcaster(self.node).sendTransform(list(links))
