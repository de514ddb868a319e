"""The node as a process with a camera, wheel odometry and a gyro. These tests need only rclpy."""

import time

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

from nav_msgs.msg import Odometry
from sensor_msgs.msg import Imu
from std_msgs.msg import Float32

from bev_odom2_ros.benchmarks.node_harness import build_image_message, build_wheel_message, get_cpu_time_s
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.simulation.scenario import MotionSegment

from helpers import extract_frames, render_sequence
from ros_helpers import EXIT_TIMEOUT_S, WITHOUT_TF, get_planar_pose

FRAME_INTERVAL_NS = NS_PER_S // 10
WHEEL_SCALE_ERROR = 1.05


class MotionSensors:
    """Wheels at 10 Hz that measure too much distance, and a gyro at 200 Hz that is mounted upside down."""

    def __init__(self, robot, sequence):
        self._sequence = sequence
        self._wheel_pose = np.zeros(3)
        self._wheel_publisher = robot.create_matched_publisher(Odometry, "/wheel/odom", 500)
        self._imu_publisher = robot.create_matched_publisher(Imu, "/imu/data", 500)

    def publish_interval(self, index, wheel_gain=WHEEL_SCALE_ERROR):
        """Publish the samples after frame `index - 1`, up to frame `index`."""
        stamp_ns = self._sequence.stamps_ns[index]
        motion = se2.compute_relative_pose(*self._sequence.ground_truth[[max(index - 1, 0), index]])
        wheel_motion = motion * (wheel_gain, wheel_gain, 1)
        self._wheel_pose = se2.compose_poses(self._wheel_pose, wheel_motion)
        self._wheel_publisher.publish(build_wheel_message(stamp_ns, self._wheel_pose, se2.log(wheel_motion) / 0.1))
        _, _, yaw_rate = motion / 0.1
        for offset_ns in range(-FRAME_INTERVAL_NS, 0, NS_PER_S // 200):
            header = MESSAGE_BUILDER.build_header(stamp_ns + offset_ns + NS_PER_S // 200, "imu")
            message = MESSAGE_BUILDER.build_imu(header, (0, 0, -yaw_rate))
            message.linear_acceleration.z = -9.81
            self._imu_publisher.publish(message)


def start_node_with_sensors(robot, sequence, frames):
    process = robot.start_node(wheel_odometry="/wheel/odom", imu="/imu/data", **WITHOUT_TF)
    assert "no imu messages on /imu/data" in robot.wait_for_message("no wheel_odometry messages on /wheel/odom")
    sensors = MotionSensors(robot, sequence)
    publisher = robot.connect_camera(sequence.camera)
    sensors.publish_interval(0)
    robot.start_tracking(publisher, build_image_message(frames[0]))
    return process, sensors, publisher


def test_odometry_continues_through_camera_outage_and_reports_slip(robot):
    sequence, samples = render_sequence("street", 6, segments=(MotionSegment(7, 6, 14),))
    frames = extract_frames(samples)
    slip_ratios = robot.record_topic(Float32, "/bev_odom2/slip")
    _, sensors, publisher = start_node_with_sensors(robot, sequence, frames)

    def run_frames(indices, wheel_gain=WHEEL_SCALE_ERROR):
        for index in indices:
            sensors.publish_interval(index, wheel_gain)
            robot.feed_images(publisher, [build_image_message(frames[index])])

    run_frames(range(1, 25))
    status = robot.wait_for_status()
    assert (status["wheel_state"], status["gyro_state"]) == ("active", "active")
    assert float(status["wheel_scale"]) == pytest.approx(1 / WHEEL_SCALE_ERROR, abs=0.025)
    assert 0 < float(status["wheel_scale_sigma"]) < 0.05

    for index in range(25, 45):
        sensors.publish_interval(index)
        if index >= 35:
            robot.wait_until(lambda ns=frames[index - 5].stamp_ns: messages.get_stamp_ns(robot.odometry[-1]) >= ns)
    assert robot.wait_for_status(lambda status: int(status["last_stamp_ns"]) >= frames[39].stamp_ns)
    run_frames(range(45, 52))
    stamps_ns = np.array([messages.get_stamp_ns(message) for message in robot.odometry])
    assert (np.diff(stamps_ns) > 0).all()
    times_s = (stamps_ns - frames[0].stamp_ns) / NS_PER_S
    expected_poses = np.transpose([np.interp(times_s, sequence.times_s, axis) for axis in sequence.ground_truth.T])
    errors = np.array(list(map(get_planar_pose, robot.odometry))) - expected_poses
    assert (np.abs(errors).max(axis=0) < (0.8, 0.8, 0.03)).all()
    assert np.abs(np.diff(errors, axis=0)).max() < 0.3

    run_frames(range(52, 60), wheel_gain=2.0)
    robot.wait_for_message("the wheels slip")
    assert slip_ratios[-1].data == pytest.approx(0.48, abs=0.1)
    assert abs(slip_ratios[15].data) < 0.1


def test_imu_at_200_hz_costs_less_cpu_than_camera(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    process = psutil.Process(robot.start_node(imu="/imu/data", **WITHOUT_TF).pid)
    imu_publisher = robot.create_matched_publisher(Imu, "/imu/data", 500)
    image_publisher = robot.connect_camera(sequence.camera)
    robot.start_tracking(image_publisher, build_image_message(frames[0]))

    start_cpu_time_s = get_cpu_time_s(process)
    robot.feed_images(image_publisher, map(build_image_message, frames[1:]))
    camera_cpu_time_s = get_cpu_time_s(process) - start_cpu_time_s

    start_cpu_time_s = get_cpu_time_s(process)
    for stamp_ns in range(frames[0].stamp_ns, frames[-1].stamp_ns, NS_PER_S // 200):
        imu_publisher.publish(MESSAGE_BUILDER.build_imu(MESSAGE_BUILDER.build_header(stamp_ns, "imu"), (0, 0, 0)))
        time.sleep(1 / 200)
    imu_cpu_time_s = get_cpu_time_s(process) - start_cpu_time_s
    assert float(robot.wait_for_status()["imu_rate_hz"]) > 0
    assert imu_cpu_time_s < camera_cpu_time_s


def test_node_rejects_its_own_output_as_wheel_odometry(robot):
    assert robot.start_node(wheel_odometry="/bev_odom2/odom", **WITHOUT_TF).wait(EXIT_TIMEOUT_S) == 1
    assert "own output" in robot.log
