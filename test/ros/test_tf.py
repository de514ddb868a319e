"""The mount from TF, and the TF output. These tests need a full ROS 2."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tf2_ros", reason="needs a ROS 2 distribution")

import tf2_ros
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from tf2_msgs.msg import TFMessage

from bev_odom2_ros.benchmarks.node_harness import OPTICAL_FRAME, build_image_message
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

from helpers import extract_frames, run_odometer
from ros_helpers import CAMERA_LINKS, STREET_MOUNT, build_link, get_planar_pose, get_transform_pose

FOOTPRINT_CHILD = build_link("base_link", "base_footprint", (0, 0, -0.3))
FOOTPRINT_PARENT = build_link("base_footprint", "base_link", (0, 0, 0.3))


def get_links(tf_messages):
    return {(link.header.frame_id, link.child_frame_id) for message in tf_messages for link in message.transforms}


def get_last_stamp_ns(tf_messages):
    return messages.get_stamp_ns(tf_messages[-1].transforms[0]) if tf_messages else None


def test_node_waits_for_late_mount_and_broadcasts_pose(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)[:8]
    robot.start_node()
    listener = tf2_ros.TransformListener(tf2_ros.Buffer(), robot.node)
    publisher = robot.connect_camera(sequence.camera)
    first = build_image_message(frames[0], "/" + OPTICAL_FRAME)

    def publish_until(text):
        return robot.wait_for_message(text, on_poll=lambda: publisher.publish(first))

    assert "'base_link' to the images' frame 'camera_optical'" in publish_until("no mount")
    robot.publish_static_links(*CAMERA_LINKS)
    assert "camera_height" in publish_until("base_footprint")
    robot.publish_static_links(FOOTPRINT_CHILD)
    publish_until("must increase")
    robot.feed_images(publisher, map(build_image_message, frames[1:]))

    last = robot.odometry[-1]
    assert get_planar_pose(last) == pytest.approx(run_odometer(sequence, frames)[-1].pose, abs=1e-3)
    stamp = Time.from_msg(last.header.stamp)
    robot.wait_until(lambda: listener.buffer.can_transform("odom", "base_link", stamp))
    transform = listener.buffer.lookup_transform("odom", "base_link", stamp)
    assert get_transform_pose(transform) == pytest.approx(get_planar_pose(last))
    assert "suppressed" not in robot.wait_for_status()["message"]
    parameters = robot.get_parameter_values()
    assert (parameters["camera_height"], parameters["camera_pitch"]) == pytest.approx((1.5, 5))


def test_body_frame_resolves_to_its_optical_child(robot, street):
    sequence, samples = street
    robot.publish_static_links(*CAMERA_LINKS, FOOTPRINT_CHILD)
    robot.start_node()
    robot.run_frames(robot.connect_camera(sequence.camera), extract_frames(samples)[:4], "camera")
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[3], abs=0.1)


def test_tf_attaches_to_root_of_urdf(robot, street):
    sequence, samples = street
    robot.publish_static_links(*CAMERA_LINKS, build_link("base_footprint", "base_link", (0.4, 0.1, 0.3), (0, 0, 0.2)))
    robot.start_node()
    listener = tf2_ros.TransformListener(tf2_ros.Buffer(), robot.node)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    robot.run_frames(robot.connect_camera(sequence.camera), extract_frames(samples)[:4])
    stamp = Time.from_msg(robot.odometry[-1].header.stamp)
    robot.wait_until(lambda: tf_messages and listener.buffer.can_transform("odom", "base_link", stamp))
    assert get_links(tf_messages) == {("odom", "base_footprint")}
    transform = listener.buffer.lookup_transform("odom", "base_link", stamp)
    assert get_transform_pose(transform) == pytest.approx(get_planar_pose(robot.odometry[-1]))


def test_inverted_tf_coexists_with_another_parent(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)[:4]
    robot.publish_static_links(FOOTPRINT_PARENT)
    robot.start_node(invert_tf="true", **STREET_MOUNT)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    robot.run_frames(robot.connect_camera(sequence.camera), frames)
    robot.wait_until(lambda: get_last_stamp_ns(tf_messages) == frames[-1].stamp_ns)
    assert get_links(tf_messages) == {("base_link", "odom")}
    expected_pose = se2.invert_pose(get_planar_pose(robot.odometry[-1]))
    assert get_transform_pose(tf_messages[-1].transforms[0]) == pytest.approx(expected_pose)


def test_tf_stays_suppressed_when_other_publisher_pauses(robot, street):
    sequence, samples = street
    robot.publish_static_links(FOOTPRINT_PARENT)
    robot.start_node(**STREET_MOUNT)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    wheels = tf2_ros.TransformBroadcaster(robot.node)
    wheel_link = build_link("odom", "base_footprint", (108, 0, 0))
    message = robot.wait_for_message("suppressed", on_poll=lambda: wheels.sendTransform(wheel_link))
    assert "set publish_tf:=false" in message
    robot.spin_for(4.0)
    robot.run_frames(robot.connect_camera(sequence.camera), extract_frames(samples)[:4])
    robot.wait_for_message("suppressed")
    assert {message.transforms[0].transform.translation.x for message in tf_messages} == {108}


def test_tf_at_fixed_rate_covers_current_time_until_coast_time(robot, street):
    """The test steps the simulated clock, so the result does not depend on the machine's speed."""
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_node(use_sim_time="true", coast_time=0.5, **STREET_MOUNT)
    listener = tf2_ros.TransformListener(tf2_ros.Buffer(), robot.node)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    clock_publisher = robot.create_matched_publisher(Clock, "/clock")
    clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(frames[0].stamp_ns - 1)))
    publisher = robot.connect_camera(sequence.camera)
    robot.start_tracking(publisher, build_image_message(frames[0]))
    last_image_index = 5
    lookup_errors = []
    for index in range(1, last_image_index + 6):
        for offset_ns in (0, NS_PER_S // 20):
            now_ns = frames[index].stamp_ns + offset_ns
            if index > 2:  # without waiting: the transform must be there before the clock reaches its stamp
                transform = listener.buffer.lookup_transform("odom", "base_link", Time(nanoseconds=now_ns))
                if offset_ns == 0:
                    lookup_errors.append(get_transform_pose(transform) - sequence.ground_truth[index])
            clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(now_ns)))
            future_time = Time(nanoseconds=now_ns + NS_PER_S // 10)
            robot.wait_until(lambda time=future_time: listener.buffer.can_transform("odom", "base_link", time))
            if index <= last_image_index and offset_ns == 0:
                robot.feed_images(publisher, [build_image_message(frames[index])])
    assert np.abs(lookup_errors).max() < 0.3

    stamps_ns = [messages.get_stamp_ns(message.transforms[0]) for message in tf_messages]
    assert stamps_ns == sorted(set(stamps_ns))
    clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(frames[last_image_index + 7].stamp_ns)))
    robot.wait_for_status()
    robot.wait_for_status()
    assert get_last_stamp_ns(tf_messages) <= now_ns + NS_PER_S // 10


def test_tf_per_image_coasts_for_coast_time_once_lost(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_node(tf_rate=0, coast_time=0.3, **STREET_MOUNT)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:6])
    for frame in frames[6:12]:
        robot.start_tracking(publisher, build_image_message(replace(frame, image=np.zeros_like(frame.image))))
    assert len(robot.odometry) == 5
    assert get_last_stamp_ns(tf_messages) == frames[8].stamp_ns
    assert get_transform_pose(tf_messages[-1].transforms[0]) == pytest.approx(sequence.ground_truth[8], abs=0.25)


def test_tf_continues_when_bag_loops(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)[:9]
    robot.publish_static_links(*CAMERA_LINKS, FOOTPRINT_CHILD)
    robot.start_node()
    tf_messages = robot.record_topic(TFMessage, "/tf")
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames)
    publisher.publish(build_image_message(frames[0]))
    robot.wait_for_message("the stamp jumps")
    robot.run_frames(publisher, frames[1:4])
    robot.wait_until(lambda: get_last_stamp_ns(tf_messages) == frames[3].stamp_ns)
    assert get_transform_pose(tf_messages[-1].transforms[0]) == pytest.approx(sequence.ground_truth[11], abs=1.0)
    assert "TF_OLD_DATA" not in robot.log
