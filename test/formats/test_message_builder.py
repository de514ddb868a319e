import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.formats import images, messages
from bev_odom2_ros.formats.message_builder import MessageBuilder
from bev_odom2_ros.geometry.camera import Camera

TYPESTORE = get_typestore(Stores.ROS2_HUMBLE)
STAMP_NS = 1_700_000_000_123_456_789
POSE = np.array([1.0, -2.0, 0.5])
COVARIANCE = np.diag([0.1, 0.2, 0.3])
IMAGE = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
ARGUMENTS = {
    "build_pose_stamped": (POSE,),
    "build_planar_transform": ("base_link", POSE),
    "build_odometry": ("base_link", POSE, COVARIANCE, POSE, COVARIANCE),
    "build_imu": (POSE,),
    "build_nav_sat_fix": (49.0, 8.4, 100.0, COVARIANCE),
    "build_image": (IMAGE,),
    "build_compressed_image": (IMAGE.ravel(),),
    "build_camera_info": (Camera(640, 480, 500, 500, 320, 240),),
    "build_point_cloud": (np.ones((5, 2)),),
}


def build_message(builder, method):
    return getattr(builder, method)(builder.build_header(np.int64(STAMP_NS), "odom"), *ARGUMENTS[method])


@pytest.mark.parametrize("method", ARGUMENTS)
def test_builder_gives_same_message_for_rclpy_and_rosbags(method):
    serialization = pytest.importorskip("rclpy.serialization")
    ros_message = build_message(MessageBuilder.for_rclpy(), method)
    bag_message = build_message(MessageBuilder.for_rosbags(TYPESTORE), method)
    data = bytes(TYPESTORE.serialize_cdr(bag_message, bag_message.__msgtype__))
    assert serialization.deserialize_message(data, type(ros_message)) == ros_message


def test_odometry_round_trips():
    message = build_message(MessageBuilder.for_rosbags(TYPESTORE), "build_odometry")
    pose, covariance = messages.parse_planar_pose(message.pose)
    assert messages.get_stamp_ns(message) == STAMP_NS
    assert pose == pytest.approx(POSE)
    assert covariance == pytest.approx(COVARIANCE, abs=1e-7)


def test_image_round_trips():
    message = build_message(MessageBuilder.for_rosbags(TYPESTORE), "build_image")
    assert (images.decode_message(message, colour=True) == IMAGE).all()
