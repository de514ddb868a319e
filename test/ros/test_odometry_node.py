"""The node's inputs and outputs, as a process over DDS. These tests need rclpy, but neither launch nor tf2_ros."""

import array
import signal
import time
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

from geometry_msgs.msg import TwistWithCovarianceStamped
from nav_msgs.msg import Odometry, Path
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import String

from bev_odom2_ros.benchmarks.node_harness import (
    CAMERA_INFO_TOPIC,
    IMAGE_TOPIC,
    OPTICAL_FRAME,
    build_camera_info_message,
    build_image_message,
)
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats import messages
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

from helpers import ROOT, extract_frames, read_poses, render_sequence, run_odometer
from ros_helpers import EXIT_TIMEOUT_S, LATCHED_QOS, WITHOUT_TF, get_planar_pose


def test_node_matches_offline_run_on_real_frames(robot, data, run_cli, tmp_path):
    directory = data / "kitti/sequences/07"
    robot.start_node(camera_height=1.65, camera_pitch=0, publish_tf="false")
    run_cli("run", directory, "--height", 1.65, "--out", tmp_path / "run")
    with open_dataset(DatasetOptions(directory, Settings(camera_height=1.65))) as dataset:
        first, *others = (
            CompressedImage(
                header=MESSAGE_BUILDER.build_header(frame.stamp_ns, OPTICAL_FRAME),
                data=array.array("B", (directory / "image_0" / frame.name).read_bytes()),
            )
            for frame in dataset.frames
        )
    publisher = robot.connect_camera(dataset.camera, CompressedImage, IMAGE_TOPIC + "/compressed")
    publisher.publish(first)
    robot.wait_for_status(lambda status: float(status["latency_ms"]) > 0)
    robot.feed_images(publisher, others)
    expected_poses = read_poses(tmp_path / "run")[1:]
    assert np.hypot(*expected_poses[-1, :2]) > 50
    assert np.array(list(map(get_planar_pose, robot.odometry))) == pytest.approx(expected_poses, abs=1e-5)


def test_outputs_match_odometer(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    process = robot.start_node("odometry_node", "--params-file", str(ROOT / "config/odom.yaml"), **WITHOUT_TF)
    paths = robot.record_topic(Path, "/bev_odom2/path")
    flow_images = robot.record_topic(Image, "/bev_odom2/flow")
    clouds = robot.record_topic(PointCloud2, "/bev_odom2/ground_points")
    twists = robot.record_topic(TwistWithCovarianceStamped, "/bev_odom2/twist")
    robot.run_frames(robot.connect_camera(sequence.camera), frames)

    last = robot.odometry[-1]
    expected = run_odometer(sequence, frames)[-1]
    assert (last.header.frame_id, last.child_frame_id) == ("odom", "base_link")
    assert messages.get_stamp_ns(last) == frames[-1].stamp_ns
    assert get_planar_pose(last) == pytest.approx(expected.pose, abs=1e-6)
    assert (last.twist.twist.linear.x, last.twist.twist.linear.y) == pytest.approx((8, 0), abs=0.25)
    assert last.twist.covariance[0] == pytest.approx(expected.covariance[0, 0] / 0.1**2, rel=1e-3)
    assert last.pose.covariance[7] == pytest.approx(expected.pose_covariance[1, 1], rel=1e-3)
    for covariance in (last.pose.covariance, last.twist.covariance):
        assert 1e-9 < min(np.linalg.eigvalsh(covariance.reshape(6, 6))) < max(covariance) <= 1e3

    robot.wait_until(lambda: twists and twists[-1].header.stamp == last.header.stamp)
    assert (twists[-1].header.frame_id, twists[-1].twist) == ("base_link", last.twist)
    robot.wait_until(lambda: flow_images and clouds and paths and len(paths[-1].poses) == 4)
    assert len(flow_images[-1].data) == flow_images[-1].height * flow_images[-1].step
    x, _, _ = np.frombuffer(clouds[-1].data, np.float32).reshape(-1, 3).T
    assert len(x) == clouds[-1].width > 20
    assert 3 < np.median(x) < 15
    status = robot.wait_for_status(lambda status: status["frames_received"] == "21")
    assert (status["frames_dropped"], status["backend"]) == ("0", "onnx (CPU, fp32)")
    assert float(status["readout_time_ms"]) == pytest.approx(1000 * expected.details.calibration.readout_s, abs=0.01)

    process.send_signal(signal.SIGINT)
    assert process.wait(EXIT_TIMEOUT_S) == 0
    assert "Traceback" not in robot.log


def test_state_topic_publishes_changes_and_is_latched(robot, street):
    sequence, samples = street
    robot.start_node(**WITHOUT_TF)
    states = robot.record_topic(String, "/bev_odom2/state", LATCHED_QOS)
    robot.wait_until(lambda: states)
    robot.run_frames(robot.connect_camera(sequence.camera), extract_frames(samples)[:4])
    robot.wait_for_message("no images arrive")
    robot.wait_until(lambda: states[-1].data == "waiting")
    names = [state.data for state in states]
    assert names[0] == "waiting"
    assert names.index("initializing") < names.index("tracking")
    late_states = robot.record_topic(String, "/bev_odom2/state", LATCHED_QOS)
    assert [state.data for state in robot.wait_until(lambda: late_states)] == ["waiting"]


def test_diagnostics_name_each_missing_input(robot, street):
    sequence, samples = street
    first, second = map(build_image_message, extract_frames(samples)[:2])
    robot.start_node(image_topic="/wrong", **WITHOUT_TF)
    publisher = robot.node.create_publisher(Image, IMAGE_TOPIC, 10)
    assert "/wrong" in robot.wait_for_message(IMAGE_TOPIC)

    robot.node.destroy_publisher(publisher)
    publisher = robot.create_matched_publisher(Image, "/wrong")

    def publish_until(text):
        robot.wait_for_message(text, on_poll=lambda: publisher.publish(first))

    publish_until("no CameraInfo on /camera_info")
    info_publisher = robot.create_matched_publisher(CameraInfo, "/camera_info")
    info_publisher.publish(CameraInfo(width=480, height=300))
    publish_until("uncalibrated")
    info_publisher.publish(build_camera_info_message(replace(sequence.camera, height=400)))
    publish_until("480 x 400")
    assert not robot.odometry
    info_publisher.publish(build_camera_info_message(sequence.camera))
    publish_until("must increase")
    robot.feed_images(publisher, [second])


def test_discovery_selects_neither_of_two_cameras(robot):
    robot.start_node(**WITHOUT_TF)
    for name in ("front", "rear"):
        robot.node.create_publisher(Image, f"/{name}/image_raw", 1)
    status = robot.wait_for_status(lambda status: "several cameras" in status["message"] and not status["image_topic"])
    assert "/front/image_raw, /rear/image_raw" in status["message"]


def test_discovery_stays_in_namespace_and_keeps_its_camera(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.node_name = "robot1/bev_odom2"
    robot.odometry = robot.record_topic(Odometry, "/robot1/bev_odom2/odom")
    robot.start_node("odometry_node", "-r", "__ns:=/robot1", **WITHOUT_TF)
    foreign_publisher = robot.node.create_publisher(Image, "/robot2/camera/image_raw", 1)
    assert "no camera in the namespace /robot1" in robot.wait_for_message("/robot2/camera/image_raw")

    publisher = robot.connect_camera(sequence.camera, Image, "/robot1/front/image_raw", "/robot1/front/camera_info")
    robot.run_frames(publisher, frames[:3])
    second_publisher = robot.node.create_publisher(Image, "/robot1/rear/image_raw", 1)
    robot.node.create_publisher(CameraInfo, "/robot1/rear/camera_info", 1)
    robot.spin_for(1.0)
    robot.feed_images(publisher, map(build_image_message, frames[3:5]))
    robot.node.destroy_publisher(publisher)
    assert "on /robot1/front/image_raw" in robot.wait_for_message("nothing publishes")
    assert (foreign_publisher.get_subscription_count(), second_publisher.get_subscription_count()) == (0, 0)


def test_discovery_tells_depth_from_intensity_by_encoding(robot, street):
    sequence, samples = street
    first, *others = extract_frames(samples)[:5]
    robot.start_node(**WITHOUT_TF)
    depth_publisher = robot.create_matched_publisher(Image, "/depth/image_raw")
    depth_image = build_image_message(first)
    depth_image.encoding = "16UC1"
    depth_image.width //= 2
    depth_publisher.publish(depth_image)
    robot.wait_for_status(lambda status: "no camera" in status["message"] and status["frames_received"] == "0")
    robot.run_frames(robot.connect_camera(sequence.camera), others)
    assert len(robot.odometry) == 3


def test_node_uses_arrival_time_when_stamps_are_zero(robot, street):
    sequence, samples = street
    frames = cycle(extract_frames(samples))
    robot.start_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    start_time_ns = time.time_ns()

    def publish_unstamped_frame():
        publisher.publish(build_image_message(replace(next(frames), stamp_ns=0)))
        robot.spin_for(0.1)

    robot.wait_until(lambda: robot.odometry, publish_unstamped_frame)
    assert start_time_ns < messages.get_stamp_ns(robot.odometry[0]) < time.time_ns()
    robot.wait_for_message("the arrival times are used")


def test_remappings_and_time_offset_apply(robot, street):
    sequence, samples = street
    first, second = extract_frames(samples)[:2]
    remappings = ("-r", "image:=/pixels", "-r", "camera_info:=/lens", "-r", "odom:=/visual")
    robot.start_node("odometry_node", *remappings, camera_time_offset=-0.025, **WITHOUT_TF)
    odometry = robot.record_topic(Odometry, "/visual")
    robot.node.create_publisher(Image, IMAGE_TOPIC, 1)
    publisher = robot.connect_camera(sequence.camera, Image, "/pixels", "/lens")
    publisher.publish(build_image_message(first))
    robot.wait_for_status(lambda status: int(status["last_stamp_ns"]) == first.stamp_ns - 25_000_000)
    publisher.publish(build_image_message(second))
    assert messages.get_stamp_ns(robot.wait_until(lambda: odometry)[0]) == second.stamp_ns - 25_000_000


def test_subscription_matches_camera_that_returns_as_best_effort(robot):
    sequence, samples = render_sequence("street", 2, size=(200, 120))
    frames = extract_frames(samples)
    robot.start_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:3])
    robot.node.destroy_publisher(publisher)
    publisher = robot.create_matched_publisher(Image, IMAGE_TOPIC, qos_profile_sensor_data)
    robot.wait_for_status()
    robot.feed_images(publisher, map(build_image_message, frames[5:8]))
    assert len(robot.odometry) == 5
    assert robot.wait_for_status()["frames_missed"] == "2"


def test_node_continues_after_invalid_images(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:6])
    truncated = build_image_message(frames[6])
    truncated.step = 10
    unstamped = build_image_message(replace(frames[6], stamp_ns=0))
    black = build_image_message(replace(frames[6], image=np.zeros_like(frames[6].image)))
    for message, text in ((truncated, "step"), (unstamped, "stamp is zero"), (black, "blank")):
        publisher.publish(message)
        robot.wait_for_message(text)
    assert len(robot.odometry) == 5
    robot.feed_images(publisher, map(build_image_message, frames[7:9]))
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[8], abs=0.2)


def test_pose_continues_when_bag_loops(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)[:11]
    robot.start_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames)
    publisher.publish(build_image_message(frames[0]))
    robot.wait_for_message("the stamp jumps")
    robot.run_frames(publisher, frames[1:])
    assert "time jumped backwards" in robot.wait_for_status()["last_event"]
    assert get_planar_pose(robot.odometry[-1])[0] == pytest.approx(2 * sequence.ground_truth[10, 0], abs=1.0)


def test_overload_drops_all_but_latest_frame(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_failing_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:2])
    with robot.stall_inference(publisher, frames[2]):
        for frame_count, frame in enumerate(frames[3:6], start=4):
            publisher.publish(build_image_message(frame))
            robot.wait_for_status(lambda status, expected=frame_count: int(status["frames_received"]) == expected)
    robot.wait_until(lambda: messages.get_stamp_ns(robot.odometry[-1]) == frames[5].stamp_ns)
    assert list(map(messages.get_stamp_ns, robot.odometry)) == [frames[index].stamp_ns for index in (1, 2, 5)]
    assert robot.wait_for_status()["frames_dropped"] == "2"
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[5], abs=0.2)


def test_calibration_file_replaces_camera_info(robot, street, street_directory):
    sequence, samples = street
    robot.start_node(calibration=f'"{street_directory / "camera.yaml"}"', **WITHOUT_TF)
    publisher = robot.create_matched_publisher(Image, IMAGE_TOPIC)
    robot.run_frames(publisher, extract_frames(samples)[:4])
    assert robot.node.count_subscribers(CAMERA_INFO_TOPIC) == 0
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[3], abs=0.1)
