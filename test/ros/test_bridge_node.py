"""The bridge node as a process. The tests with a `needs_` marker require a full ROS 2 distribution."""

import math
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

from gnss_scenarios import KARLSRUHE, START_S, create_scenario
from nav_msgs.msg import Odometry
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import Imu, NavSatFix
from std_msgs.msg import String

from bev_odom2_ros.benchmarks.node_harness import build_fix_message, build_image_message
from bev_odom2_ros.core.types import NS_PER_S, Fix, OdometrySample
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.pipeline.gnss_replay import merge_events
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER
from bev_odom2_ros.simulation.receiver import simulate_fixes

from helpers import render_sequence
from ros_helpers import EXIT_TIMEOUT_S, WITHOUT_TF, build_link, get_mode_sequence, get_planar_pose, get_transform_pose

NODE_NAME = "gnss_bridge"
DATUM = {"datum_latitude": KARLSRUHE.latitude, "datum_longitude": KARLSRUHE.longitude}
needs_tf = pytest.mark.skipif(not find_spec("tf2_ros"), reason="needs a ROS 2 distribution")
needs_services = pytest.mark.skipif(not find_spec("robot_localization"), reason="needs robot_localization")


class BridgeClient:
    """Starts the bridge, and feeds it wheel odometry with a constant covariance and best-effort fixes."""

    def __init__(self, robot, **parameters):
        self._robot = robot
        robot.start_node(NODE_NAME, **{"odometry_topic": "/wheels", "publish_tf": "false"} | parameters)
        self.odometry = robot.record_topic(Odometry, "/gnss_bridge/odom")
        self.fixes = robot.record_topic(NavSatFix, "/gnss_bridge/fix")
        self._wheel_publisher = robot.create_matched_publisher(Odometry, "/wheels", 200)
        self._fix_publisher = robot.create_matched_publisher(NavSatFix, "/fix", qos_profile_sensor_data)

    def publish_event(self, event):
        if isinstance(event, Fix):
            self._fix_publisher.publish(build_fix_message(event))
        else:
            header = MESSAGE_BUILDER.build_header(event.stamp_ns, "odom")
            message = MESSAGE_BUILDER.build_odometry(header, "base_link", event.pose, np.eye(3), np.zeros(3), np.eye(3))
            self._wheel_publisher.publish(message)

    def has_output(self, stamp_ns):
        return self.odometry and messages.get_stamp_ns(self.odometry[-1]) >= stamp_ns

    def play_scenario(self, scenario):
        """Publish in lock step with the output, so that the machine's speed does not matter."""
        last_sample_ns = scenario.samples[0].stamp_ns
        for event in merge_events(scenario.samples, scenario.fixes):
            self.publish_event(event)
            if isinstance(event, OdometrySample):
                last_sample_ns = event.stamp_ns
            if not self.odometry:
                self._robot.spin_for(0.3)
            elif isinstance(event, OdometrySample) or event.stamp_ns > last_sample_ns + 1.5 * NS_PER_S:
                self._robot.wait_until(lambda stamp_ns=event.stamp_ns: self.has_output(stamp_ns))

    def publish_standstill(self, fix_offset_s=0):
        stamp_ns = self._robot.node.get_clock().now().nanoseconds
        self.publish_event(Fix(stamp_ns + fix_offset_s * NS_PER_S, *KARLSRUHE.from_plane(30, 40), sigma_m=0.5))
        self.publish_event(OdometrySample(stamp_ns, np.zeros(3), np.ones(3)))
        self._robot.spin_for(0.1)


def build_imu_message(frame_id, roll, yaw):
    message = Imu(header=MESSAGE_BUILDER.build_header(0, frame_id))
    orientation = message.orientation
    orientation.x, orientation.y, orientation.z, orientation.w = rotations.quaternion_from_angles(roll, 0.0, yaw)
    return message


def test_both_nodes_cross_outage(robot):
    sequence, samples = render_sequence("street", 11)
    map_poses = se2.compose_poses(np.array([0, 0, 2.0]), sequence.ground_truth)
    times_s = np.array(sequence.stamps_ns) / NS_PER_S
    fixes = simulate_fixes(np.random.default_rng(0), KARLSRUHE, times_s, map_poses[:, :2], sigma_m=0.2)
    robot.start_node(**WITHOUT_TF)
    robot.start_node(NODE_NAME, publish_tf="false", **DATUM)
    fused_odometry = robot.record_topic(Odometry, "/gnss_bridge/odom")
    fused_fixes = robot.record_topic(NavSatFix, "/gnss_bridge/fix")
    modes = robot.record_topic(String, "/gnss_bridge/mode")
    image_publisher = robot.connect_camera(sequence.camera)
    fix_publisher = robot.create_matched_publisher(NavSatFix, "/fix")
    robot.wait_until(lambda: robot.node.count_subscribers("/bev_odom2/odom") == 2)
    robot.start_tracking(image_publisher, build_image_message(samples[0][0]))
    for index, (frame, _) in enumerate(samples[1:], start=1):
        if index % 2:
            fix_publisher.publish(build_fix_message(replace(fixes[index // 2], status=-1 if 40 < index < 80 else 0)))
        robot.feed_images(image_publisher, [build_image_message(frame)])
    for outputs in (fused_odometry, fused_fixes):
        robot.wait_until(lambda items=outputs: items and messages.get_stamp_ns(items[-1]) == sequence.stamps_ns[-1])

    assert get_mode_sequence(modes) == ["gnss", "dead_reckoning", "recovering", "gnss"]
    assert (fused_fixes[0].header.frame_id, fused_fixes[0].latitude) == ("gps", fixes[0].latitude)
    pose_by_stamp = dict(zip(sequence.stamps_ns, map_poses, strict=True))
    errors = [get_planar_pose(item) - pose_by_stamp[messages.get_stamp_ns(item)] for item in fused_odometry[30:]]
    assert (np.abs(errors).max(axis=0) < [0.7, 0.7, 0.03]).all()
    outage_fix = next(fix for fix in fused_fixes if messages.get_stamp_ns(fix) == sequence.stamps_ns[78])
    assert outage_fix.status.status == 0
    assert KARLSRUHE.to_plane(outage_fix.latitude, outage_fix.longitude) == pytest.approx(map_poses[78, :2], abs=0.7)
    assert fused_odometry[-1].header.frame_id == "map"
    positions = [get_planar_pose(message)[:2] for message in robot.odometry]
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1).max() < 0.95  # the odometry frame never jumps


def test_bridge_reports_no_fix_when_expired(robot):
    client = BridgeClient(robot, lateral_tolerance=1.0)
    robot.wait_for_message("no odometry on /wheels", NODE_NAME)
    client.play_scenario(create_scenario(30).drop_fixes(10))
    robot.wait_until(lambda: messages.get_stamp_ns(client.fixes[-1]) == (START_S + 30) * NS_PER_S)
    assert client.fixes[-1].status.status == -1
    assert robot.wait_for_status(node_name=NODE_NAME)["mode"] == "expired"


def test_bridge_follows_fixes_without_odometry(robot):
    client = BridgeClient(robot, **DATUM)
    scenario = create_scenario(20).drop_odometry(10)
    client.play_scenario(scenario)
    assert messages.get_stamp_ns(client.odometry[-1]) == scenario.fixes[-1].stamp_ns
    error = se2.compute_relative_pose(scenario.ground_truth[198], get_planar_pose(client.odometry[-1]))
    assert (np.abs(error) < [1.0, 1.0, 0.3]).all()


def test_bridge_publishes_at_standstill_and_takes_heading_from_imu(robot):
    client = BridgeClient(robot, heading_topic="/imu", **DATUM)
    robot.wait_until(lambda: client.odometry, client.publish_standstill)
    pose, covariance = messages.parse_planar_pose(client.odometry[-1].pose)
    assert pose == pytest.approx([30, 40, 0], abs=0.01)
    assert covariance[2, 2] == pytest.approx(math.pi**2 / 3)
    robot.wait_for_message("waiting; the heading is unknown", NODE_NAME, client.publish_standstill)

    robot.create_matched_publisher(Imu, "/imu").publish(build_imu_message("base_link", 0.0, 2.0))
    robot.wait_until(lambda: get_planar_pose(client.odometry[-1])[2], client.publish_standstill)
    pose, covariance = messages.parse_planar_pose(client.odometry[-1].pose)
    assert pose[2] == pytest.approx(2.0)
    assert math.radians(10) <= math.sqrt(covariance[2, 2]) < 1


def test_bridge_names_clock_offset_of_gps_time(robot):
    client = BridgeClient(robot)
    scenario = create_scenario(60)
    fixes = (replace(fix, stamp_ns=fix.stamp_ns + 18 * NS_PER_S) for fix in scenario.fixes)
    pairs = zip(fixes, scenario.samples[::2], strict=False)

    def publish_pair():
        for event in next(pairs):
            client.publish_event(event)
            robot.spin_for(0.1)

    robot.wait_for_message("set fix_time_offset to about -18.0", NODE_NAME, publish_pair)
    assert not client.odometry


def test_bridge_rejects_own_output_as_input(robot):
    assert robot.start_node(NODE_NAME, fix_topic="/gnss_bridge/fix", publish_tf="false").wait(EXIT_TIMEOUT_S) == 1
    assert "its own output" in robot.log


@needs_tf
@pytest.mark.parametrize("has_conflict", [False, True])
def test_bridge_reads_antenna_from_tf_and_broadcasts_unless_odom_has_parent(robot, has_conflict):
    from tf2_msgs.msg import TFMessage

    conflicting_links = [build_link("slam", "odom")] if has_conflict else []
    robot.publish_static_links(build_link("base_link", "gps", (-1.5, 0.8, 0)), *conflicting_links)
    tf_messages = robot.record_topic(TFMessage, "/tf")
    scenario = create_scenario(15, antenna=(-1.5, 0.8))
    BridgeClient(robot, publish_tf="true", **DATUM).play_scenario(scenario)
    status = robot.wait_for_status(node_name=NODE_NAME)
    assert status["antenna"] == "(-1.50, 0.80) m"
    assert ("suppressed" in status["message"]) == has_conflict
    assert bool(tf_messages) != has_conflict
    if not has_conflict:
        (transform,) = tf_messages[-1].transforms
        assert (transform.header.frame_id, transform.child_frame_id) == ("map", "odom")
        pose = se2.compose_poses(get_transform_pose(transform), scenario.samples[-1].pose)
        assert pose[:2] == pytest.approx(scenario.ground_truth[-1, :2], abs=0.6)


@needs_tf
def test_map_to_odom_is_available_at_present_time_before_any_motion(robot):
    from tf2_ros import Buffer, TransformListener

    robot.publish_static_links(build_link("base_link", "imu", roll_pitch_yaw=(math.pi, 0, 0.5)))
    buffer = Buffer()
    TransformListener(buffer, robot.node)
    client = BridgeClient(robot, publish_tf="true", heading_topic="/imu", **DATUM)
    robot.wait_until(
        lambda: buffer.can_transform("map", "odom", robot.node.get_clock().now() + Duration(seconds=0.1)),
        client.publish_standstill,
    )

    def lookup_pose():
        return get_transform_pose(buffer.lookup_transform("map", "odom", Time()))

    assert lookup_pose() == pytest.approx([30, 40, 0], abs=0.01)
    robot.create_matched_publisher(Imu, "/imu").publish(build_imu_message("imu", math.pi, 2.0))
    robot.wait_until(lambda: lookup_pose()[2], client.publish_standstill)
    assert lookup_pose() == pytest.approx([30, 40, 1.5], abs=0.01)


@needs_services
def test_geodetic_services_convert_both_ways(robot):
    from geographic_msgs.msg import GeoPoint
    from robot_localization.srv import FromLL, ToLL

    robot.start_node(NODE_NAME, publish_tf="false", **DATUM)
    point = robot.call_service(FromLL, "/fromLL", ll_point=GeoPoint(latitude=49.001, longitude=8.401)).map_point
    assert (point.x, point.y, point.z) == pytest.approx((73.17, 111.21, 0), abs=0.01)
    coordinates = robot.call_service(ToLL, "/toLL", map_point=point).ll_point
    assert (coordinates.latitude, coordinates.longitude) == pytest.approx((49.001, 8.401), abs=1e-8)
