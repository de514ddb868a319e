"""`ros2 launch`, on the package as colcon installed it. These tests need a full ROS 2."""

import textwrap

import numpy as np
import psutil
import pytest

pytest.importorskip("launch_ros", reason="needs a ROS 2 distribution")

from ament_index_python.packages import get_packages_with_prefixes
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image, Imu, NavSatFix
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from bev_odom2_ros.benchmarks.node_harness import CAMERA_INFO_TOPIC, IMAGE_TOPIC, build_fix_message, build_image_message
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.simulation.receiver import simulate_fixes

from helpers import ROOT, convert_bag, extract_frames, render_sequence, run_odometer
from ros_helpers import CAMERA_LINKS, EXIT_TIMEOUT_S, STREET_MOUNT, build_link, get_mode_sequence, get_planar_pose

pytestmark = pytest.mark.skipif(
    "bev_odom2_ros" not in get_packages_with_prefixes(), reason="needs `colcon build`, sourced"
)
needs_ekf = pytest.mark.skipif(
    "robot_localization" not in get_packages_with_prefixes(), reason="needs robot_localization"
)
LAUNCH_COMMAND = ("ros2", "launch", "bev_odom2_ros", "odom.launch.py")
MOUNT_ARGUMENTS = tuple(f"{name}:={value}" for name, value in STREET_MOUNT.items())
PARENT_TEMPLATE = """
from launch import LaunchDescription
from launch.actions import *
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import PushRosNamespace, SetParameter
from ament_index_python.packages import get_package_share_path

def include_odometry(**arguments):
    path = get_package_share_path("bev_odom2_ros") / "launch/odom.launch.py"
    return IncludeLaunchDescription(str(path), launch_arguments={k: str(v) for k, v in arguments.items()}.items())

def generate_launch_description():
    return LaunchDescription([ExecuteProcess(cmd=["sleep", "1000"], name="motor_driver"), ACTIONS])
"""


def start_parent_launch(robot, actions, *arguments):
    path = robot.directory / "parent.launch.py"
    path.write_text(PARENT_TEMPLATE.replace("ACTIONS", textwrap.dedent(actions)))
    return robot.start_process("ros2", "launch", str(path), *arguments)


def find_child_process(launch, executable):
    children = psutil.Process(launch.pid).children()
    return next((child for child in children if any(part.endswith(executable) for part in child.cmdline()[:2])), None)


def get_links(tf_messages):
    return [(link.header.frame_id, link.child_frame_id) for message in tf_messages for link in message.transforms]


def advance_clock(robot, clock_publisher, stamp_ns):
    """Publish three ticks of one 10 Hz frame interval, which is one cycle of the EKF each."""
    for tick in range(3):
        clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(stamp_ns + tick * NS_PER_S // 30)))
        robot.spin_for(0.04)


@pytest.mark.parametrize("root_frame", ["base_link", "base_footprint"])
def test_readme_command_broadcasts_tf_with_and_without_footprint(robot, street, root_frame):
    sequence, samples = street
    frames = extract_frames(samples)[:4]
    robot.publish_static_links(*CAMERA_LINKS)
    if root_frame == "base_footprint":
        robot.publish_static_links(build_link("base_footprint", "base_link", (0, 0, 0.3)))
    robot.start_process(*LAUNCH_COMMAND, "camera_height:=1.5")
    tf_messages = robot.record_topic(TFMessage, "/tf")
    robot.run_frames(robot.connect_camera(sequence.camera), frames)
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[3], abs=0.1)
    assert set(get_links(robot.wait_until(lambda: tf_messages))) == {("odom", root_frame)}


def test_include_is_isolated_from_parent(robot, street, tmp_path):
    sequence, samples = street
    frames = extract_frames(samples)[:6]
    config_path = tmp_path / "robot.yaml"
    config_path.write_text("/**/bev_odom2:\n  ros__parameters: {camera_height: 3, camera_x: 1, odom_frame: visual}\n")
    launch = start_parent_launch(
        robot,
        f"""
        SetParameter("wheel_radius", 0.1),
        SetParameter("camera_pitch", 20.0),
        include_odometry(config="{config_path}", camera_height=1.5, camera_pitch=5, gnss="/fix", log_level="warn",
                         image="{IMAGE_TOPIC}", camera_info="{CAMERA_INFO_TOPIC}"),
        DeclareLaunchArgument("ekf", default_value="later default"),
        LogInfo(msg=["ekf is ", LaunchConfiguration("ekf"), ", model is ", LaunchConfiguration("model")]),
        """,
        "model:=robot.urdf",
        "rviz:=robot.rviz",
    )
    tf_messages = robot.record_topic(TFMessage, "/tf")
    robot.run_frames(robot.connect_camera(sequence.camera), frames)
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(run_odometer(sequence, frames)[-1].pose, abs=1e-6)
    assert set(get_links(robot.wait_until(lambda: tf_messages))) == {("visual", "base_link")}
    assert "ekf is later default, model is robot.urdf" in robot.log
    assert "loading;" not in robot.log

    for count, executable in enumerate(("gnss_bridge", "odometry_node"), start=1):
        find_child_process(launch, executable).kill()
        robot.wait_until(lambda expected=count: robot.log.count("process has died") == expected)
    robot.spin_for(2.0)
    assert launch.poll() is None
    assert find_child_process(launch, "sleep")
    assert "exception" not in robot.log


def test_respawned_node_continues_from_last_pose_in_namespace(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    launch = robot.start_process(*LAUNCH_COMMAND, *MOUNT_ARGUMENTS, "respawn:=true", "namespace:=robot1", "name:=front")
    robot.node_name = "robot1/front"
    robot.odometry = robot.record_topic(Odometry, "/robot1/front/odom")
    publisher = robot.connect_camera(sequence.camera, Image, "/robot1/image_raw", "/robot1/camera_info")
    robot.run_frames(publisher, frames[:6])
    robot.wait_for_status()
    find_child_process(launch, "odometry_node").kill()
    robot.wait_for_status(lambda status: status["frames_received"] == "0" and "has a publisher" in status["message"])
    robot.wait_for_status()
    robot.run_frames(publisher, frames[5:7])
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[6], abs=0.15)


@pytest.mark.parametrize("is_ros1", [False, True])
def test_bag_needs_no_other_argument(robot, street, street_bag, tmp_path, is_ros1):
    sequence, _ = street
    bag_path = convert_bag(street_bag, tmp_path / "old.bag") if is_ros1 else street_bag
    launch = robot.start_process(*LAUNCH_COMMAND, f"bag:={bag_path}", "bag_rate:=0.2")
    robot.wait_until(lambda: launch.poll() is not None)
    assert launch.returncode == 0
    assert "Traceback" not in robot.log
    assert len(robot.odometry) >= 15
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[-1], abs=0.5)


@pytest.mark.parametrize(
    ("argument", "expected_text"),
    [("camera_hieght:=1", "did you mean camera_height?"), ("model:=nope", "bev_odom2 exited with status 1")],
)
def test_launch_fails_with_cause(robot, argument, expected_text):
    assert robot.start_process(*LAUNCH_COMMAND, argument).wait(EXIT_TIMEOUT_S) != 0
    assert expected_text in robot.log


def test_param_dump_loads_back(robot, tmp_path):
    robot.start_process(*LAUNCH_COMMAND, "camera_height:=1.5")
    robot.wait_for_status()
    dump_path = tmp_path / "dump.yaml"
    dump_command = 'ros2 param dump --no-daemon --spin-time 5 /bev_odom2 > "$0"'
    assert robot.start_process("sh", "-c", dump_command, str(dump_path)).wait(EXIT_TIMEOUT_S) == 0
    load = robot.start_process("ros2", "param", "load", "--no-daemon", "--spin-time", "5", "/bev_odom2", str(dump_path))
    assert load.wait(EXIT_TIMEOUT_S) == 0
    assert "Set parameter camera_height successful" in robot.log
    assert "restart the node" not in robot.log
    robot.start_process(*LAUNCH_COMMAND, f"config:={dump_path}", "name:=second")
    robot.node_name = "second"
    robot.wait_for_status()
    assert robot.get_parameter_values()["camera_height"] == 1.5


@needs_ekf
def test_two_cameras_wheels_and_imu_feed_one_ekf(robot, street):
    """The rear camera gets the same footage, mounted as the front one, so both measure the same motion."""
    sequence, samples = street
    frames = extract_frames(samples)
    start_parent_launch(
        robot,
        f"""
        SetParameter("use_sim_time", True),
        SetParameter("publish_tf", True),
        GroupAction([include_odometry(image="/front/image_raw", ekf=True, **{STREET_MOUNT},
                                      ekf_config="{ROOT / "config/ekf_wheels_imu.yaml"}")]),
        GroupAction([include_odometry(name="rear", image="/rear/image_raw", publish_tf=False, **{STREET_MOUNT})]),
        """,
    )
    tf_messages = robot.record_topic(TFMessage, "/tf")
    filtered = robot.record_topic(Odometry, "/odometry/filtered")
    rear_odometry = robot.record_topic(Odometry, "/rear/odom")
    clock_publisher = robot.node.create_publisher(Clock, "/clock", 10)
    robot.wait_until(lambda: clock_publisher.get_subscription_count() >= 3)
    advance_clock(robot, clock_publisher, frames[0].stamp_ns - NS_PER_S // 10)
    wheel_publisher = robot.create_matched_publisher(Odometry, "/wheel/odom")
    imu_publisher = robot.create_matched_publisher(Imu, "/imu/data")
    publishers = {
        node_name: robot.connect_camera(sequence.camera, Image, f"/{side}/image_raw", f"/{side}/camera_info")
        for node_name, side in (("bev_odom2", "front"), ("rear", "rear"))
    }
    assert robot.node.count_subscribers("/rear/odom") == 2
    for robot.node_name, publisher in publishers.items():
        robot.start_tracking(publisher, build_image_message(frames[0]))

    # Each source is the only one that measures the velocity for a while, so each must reach the filter.
    for index, frame in enumerate(frames[1:], start=1):
        header = MESSAGE_BUILDER.build_header(frame.stamp_ns, "base_link")
        imu = MESSAGE_BUILDER.build_imu(header, (0, 0, 0))
        imu.angular_velocity_covariance = 1e-4 * np.eye(3).ravel()
        imu_publisher.publish(imu)
        if index <= 7:
            robot.feed_images(publishers["bev_odom2"], [build_image_message(frame)])
            publishers["rear"].publish(build_image_message(frame))
            robot.wait_until(lambda count=index: len(rear_odometry) == count)
        elif index <= 14:
            publishers["rear"].publish(build_image_message(frame))
            robot.wait_until(lambda count=index: len(rear_odometry) == count)
        else:
            twist = np.array([6.0, 0, 0])
            wheels = MESSAGE_BUILDER.build_odometry(header, "base_link", np.zeros(3), np.eye(3), twist, np.eye(3) / 100)
            wheel_publisher.publish(wheels)
        advance_clock(robot, clock_publisher, frame.stamp_ns)
        if index in (7, 14, 20):
            robot.wait_until(lambda ns=frame.stamp_ns: filtered and messages.get_stamp_ns(filtered[-1]) >= ns)
            assert filtered[-1].twist.twist.linear.x == pytest.approx(6 if index == 20 else 8, abs=0.4)
            assert filtered[-1].twist.covariance[0] < 0.5
    assert set(get_links(tf_messages)) == {("odom", "base_link")}
    assert len(tf_messages) == pytest.approx(len(filtered), abs=3)
    assert "suppressed" not in robot.log


@needs_ekf
def test_ekf_and_bridge_cross_gnss_outage(robot):
    sequence, samples = render_sequence("street", 12)
    frames = extract_frames(samples)
    map_poses = se2.compose_poses(np.array([0, 0, 2.0]), sequence.ground_truth)
    times_s = np.array(sequence.stamps_ns) / NS_PER_S
    fixes = simulate_fixes(np.random.default_rng(0), Datum(49.0, 8.4), times_s, map_poses[:, :2], sigma_m=0.2)
    arguments = ("ekf:=true", "gnss:=/gps/fix", "use_sim_time:=true", "datum_latitude:=49", "datum_longitude:=8.4")
    robot.start_process(*LAUNCH_COMMAND, *MOUNT_ARGUMENTS, *arguments)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    filtered = robot.record_topic(Odometry, "/odometry/filtered")
    bridged = robot.record_topic(Odometry, "/gnss_bridge/odom")
    modes = robot.record_topic(String, "/gnss_bridge/mode")
    clock_publisher = robot.node.create_publisher(Clock, "/clock", 10)
    robot.wait_until(lambda: clock_publisher.get_subscription_count() >= 3)
    clock_publisher.publish(Clock(clock=MESSAGE_BUILDER.build_time(frames[0].stamp_ns)))
    publisher = robot.connect_camera(sequence.camera)
    fix_publisher = robot.create_matched_publisher(NavSatFix, "/gps/fix")
    robot.wait_until(lambda: robot.node.count_subscribers("/odometry/filtered") == 2)
    robot.start_tracking(publisher, build_image_message(frames[0]))
    for index, frame in enumerate(frames[1:], start=1):
        if index % 2 and not 50 < index < 90:
            fix_publisher.publish(build_fix_message(fixes[index // 2]))
        robot.feed_images(publisher, [build_image_message(frame)])
        advance_clock(robot, clock_publisher, frame.stamp_ns)

    def interpolate_pose(message, poses):
        return np.array([np.interp(messages.get_stamp_ns(message) / NS_PER_S, times_s, axis) for axis in poses.T])

    assert get_mode_sequence(modes)[-4:] == ["gnss", "dead_reckoning", "recovering", "gnss"]
    errors = np.array([get_planar_pose(message) - interpolate_pose(message, map_poses) for message in bridged[100:-5]])
    assert np.abs(errors[:, :2]).max() < 1.83
    start, end = filtered[30], filtered[-10]
    expected_motion = se2.compute_relative_pose(*(interpolate_pose(m, sequence.ground_truth) for m in (start, end)))
    motion = se2.compute_relative_pose(get_planar_pose(start), get_planar_pose(end))
    assert motion == pytest.approx(expected_motion, abs=1.5)
    links = get_links(tf_messages)
    assert set(links) == {("map", "odom"), ("odom", "base_link")}
    assert links.count(("odom", "base_link")) == pytest.approx(len(filtered), abs=3)
    assert "suppressed" not in robot.log
