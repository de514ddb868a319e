"""Compares this package's image decoder and point cloud with ROS's own libraries. These tests need a full ROS 2."""

import cv2
import numpy as np
import pytest

from bev_odom2_ros.formats import images
from bev_odom2_ros.formats.message_builder import MessageBuilder

BUILDER = MessageBuilder.for_rclpy()
CHANNEL_COUNTS = {"mono8": 1, "rgb8": 3, "bgr8": 3, "rgba8": 4, "bgra8": 4, "yuv422": 2, "yuv422_yuy2": 2} | {
    f"bayer_{pattern}8": 1 for pattern in ("rggb", "bggr", "gbrg", "grbg")
}


@pytest.mark.parametrize("encoding", CHANNEL_COUNTS)
def test_decoder_matches_cv_bridge(encoding):
    cv_bridge = pytest.importorskip("cv_bridge", reason="needs a ROS 2 distribution")
    noise = np.random.default_rng(0).integers(60, 200, (64, 96, CHANNEL_COUNTS[encoding]), np.uint8)
    message = BUILDER.build_image(BUILDER.build_header(1, "camera"), noise)
    message.encoding = encoding
    expected = cv_bridge.CvBridge().imgmsg_to_cv2(message, "mono8")
    assert cv2.absdiff(images.decode_message(message), expected).max() <= 1


def test_point_cloud_matches_sensor_msgs_py():
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2", reason="needs a ROS 2 distribution")
    header = BUILDER.build_header(1, "base_link")
    points = np.array([[1, 2, 0], [3.5, -4, 0]], np.float32)
    cloud = BUILDER.build_point_cloud(header, points[:, :2])
    expected = point_cloud2.create_cloud_xyz32(header, points)
    expected.is_dense = True
    assert cloud == expected
