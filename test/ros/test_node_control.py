"""The node's services, parameters, lifecycle and restart. These tests need only rclpy."""

from dataclasses import fields

import numpy as np
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2, or the wheels that `make setup` installs")

import yaml
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from std_srvs.srv import SetBool, Trigger

from bev_odom2_ros.benchmarks.node_harness import CAMERA_INFO_TOPIC, IMAGE_TOPIC, build_image_message
from bev_odom2_ros.core.settings import Settings, read_settings
from bev_odom2_ros.formats import messages
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.ros.node_runtime import MESSAGE_BUILDER

from helpers import extract_frames
from ros_helpers import EXIT_TIMEOUT_S, WITHOUT_TF, get_planar_pose


def test_reset_pause_and_set_pose_change_pose(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    one_step = sequence.ground_truth[1]
    robot.start_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:4])
    assert robot.call_service(Trigger, "/bev_odom2/reset").success
    robot.run_frames(publisher, frames[4:6])
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(one_step, abs=0.05)

    assert robot.call_service(SetBool, "/bev_odom2/pause", data=True).success
    publisher.publish(build_image_message(frames[6]))
    robot.wait_for_status(lambda status: status["state"] == "paused" and status["frames_received"] == "7")
    robot.call_service(SetBool, "/bev_odom2/pause", data=False)
    robot.run_frames(publisher, frames[9:11])
    assert len(robot.odometry) == 5
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(2 * one_step, abs=0.1)

    pose_publisher = robot.create_matched_publisher(PoseWithCovarianceStamped, "/bev_odom2/set_pose")
    requested_pose = np.array([10.0, -5.0, 2.0])

    def publish_pose(frame_id, pose):
        message = PoseWithCovarianceStamped(header=MESSAGE_BUILDER.build_header(0, frame_id))
        message.pose.pose = MESSAGE_BUILDER.build_pose(pose)
        pose_publisher.publish(message)

    publish_pose("odom", requested_pose)
    robot.wait_for_status(lambda status: status["last_event"] == "the pose was set")
    publish_pose("map", 2 * requested_pose)
    robot.wait_until(lambda: robot.log.count("set_pose was ignored") == 1)
    publish_pose("odom", np.nan * requested_pose)
    robot.wait_until(lambda: robot.log.count("set_pose was ignored") == 2)
    robot.feed_images(publisher, [build_image_message(frames[11])])
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(se2.compose_poses(requested_pose, one_step), abs=0.05)


def test_services_respond_while_worker_is_busy_and_discard_its_frames(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_failing_node(**WITHOUT_TF)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:3])
    with robot.stall_inference(publisher, frames[3]):
        publisher.publish(build_image_message(frames[4]))
        robot.wait_for_status(lambda status: status["frames_received"] == "5")
        assert robot.call_service(SetBool, "/bev_odom2/pause", data=True).success
        assert robot.call_service(Trigger, "/bev_odom2/reset").success
    robot.call_service(SetBool, "/bev_odom2/pause", data=False)
    robot.run_frames(publisher, frames[8:10])
    assert list(map(messages.get_stamp_ns, robot.odometry)) == [frames[index].stamp_ns for index in (1, 2, 9)]
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[1], abs=0.05)


def test_parameters_show_values_in_use_and_load_back(robot, street, tmp_path):
    sequence, samples = street
    process = robot.start_node(robot_description="urdf", base_frame_id="other", **WITHOUT_TF)
    robot.run_frames(robot.connect_camera(sequence.camera), extract_frames(samples)[:2])
    values = robot.get_parameter_values()
    assert (values["image_topic"], values["camera_info_topic"]) == (IMAGE_TOPIC, CAMERA_INFO_TOPIC)
    assert (values["camera_pitch"], values["camera_yaw"], values["readout_time"]) == (5.0, 0.0, "auto")
    assert "not settings: base_frame_id, robot_description" in robot.log

    def set_parameters(new_values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in new_values.items()]
        response = robot.call_service(SetParameters, "/bev_odom2/set_parameters", parameters=parameters)
        return {result.successful for result in response.results}

    assert set_parameters({setting.name: values[setting.name] for setting in fields(Settings)}) == {True}
    assert set_parameters({"camera_height": 2.0, "threads": "many"}) == {False}

    del values["robot_description"], values["base_frame_id"]
    dump_path = tmp_path / "dump.yaml"
    dump_path.write_text(yaml.dump({"/bev_odom2": {"ros__parameters": values}}))
    assert read_settings(dump_path).camera_pitch == 5
    robot.stop_processes()
    assert process.returncode == 0
    robot.start_node("odometry_node", "--params-file", str(dump_path))
    robot.wait_for_status(lambda status: status["frames_received"] == "0")
    assert robot.get_parameter_values() == values


@pytest.mark.parametrize(
    ("parameters", "expected_text"),
    [
        ({"camera_heigth": 1.0}, "did you mean camera_height?"),
        ({"camera_height": 150}, "must be from 0.02 to 10"),
        ({"model": "nope"}, "nope"),
    ],
)
def test_node_exits_with_cause_on_invalid_parameter(robot, parameters, expected_text):
    assert robot.start_node(**WITHOUT_TF | parameters).wait(EXIT_TIMEOUT_S) == 1
    assert expected_text in robot.log
    assert "Traceback" not in robot.log


def test_lifecycle_node_publishes_only_while_active(robot, street):
    sequence, samples = street
    frames = extract_frames(samples)
    robot.start_node(lifecycle="true", **WITHOUT_TF)

    def change_state(transition_id):
        transition = Transition(id=transition_id)
        return robot.call_service(ChangeState, "/bev_odom2/change_state", transition=transition).success

    publisher = robot.connect_camera(sequence.camera)
    assert robot.call_service(GetState, "/bev_odom2/get_state").current_state.label == "unconfigured"
    assert not change_state(Transition.TRANSITION_ACTIVATE)
    assert change_state(Transition.TRANSITION_CONFIGURE)
    publisher.publish(build_image_message(frames[0]))
    status = robot.wait_for_status(lambda status: status["frames_received"] == "1")
    assert (status["state"], status["last_stamp_ns"]) == ("inactive", "0")
    assert change_state(Transition.TRANSITION_ACTIVATE)
    robot.run_frames(publisher, frames[1:4])

    assert change_state(Transition.TRANSITION_DEACTIVATE)
    publisher.publish(build_image_message(frames[4]))
    robot.wait_for_status(lambda status: status["frames_received"] == "5")
    for transition_id in (
        Transition.TRANSITION_CLEANUP,
        Transition.TRANSITION_CONFIGURE,
        Transition.TRANSITION_ACTIVATE,
    ):
        assert change_state(transition_id)
    robot.run_frames(publisher, frames[5:7])
    assert len(robot.odometry) == 3
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[1], abs=0.05)


def test_lifecycle_node_keeps_bond_while_active(robot):
    bondpy = pytest.importorskip("bondpy.bondpy", reason="needs the ROS package bondpy")
    robot.start_node(lifecycle="true", **WITHOUT_TF)

    def change_state(label):
        assert robot.call_service(ChangeState, "/bev_odom2/change_state", transition=Transition(label=label)).success

    change_state("configure")
    change_state("activate")
    events = []
    bond = bondpy.Bond(
        robot.node, "bond", "bev_odom2", lambda: events.append("broken"), lambda: events.append("formed")
    )
    bond.start()
    robot.wait_until(lambda: events)
    robot.spin_for(5.0)  # longer than the heartbeat timeout
    assert events == ["formed"]
    change_state("deactivate")
    robot.wait_until(lambda: events == ["formed", "broken"])


def test_restarted_node_continues_from_pose_file(robot, street, tmp_path):
    sequence, samples = street
    frames = extract_frames(samples)
    parameters = WITHOUT_TF | {"pose_file": tmp_path / "state/pose.json"}
    process = robot.start_node(**parameters)
    publisher = robot.connect_camera(sequence.camera)
    robot.run_frames(publisher, frames[:6])
    variance_before = robot.odometry[-1].pose.covariance[0]
    robot.wait_for_status()
    process.kill()
    robot.start_node(**parameters)
    robot.wait_for_status(lambda status: status["frames_received"] == "0" and "has a publisher" in status["message"])
    robot.wait_for_status()
    robot.run_frames(publisher, frames[5:7])
    assert get_planar_pose(robot.odometry[-1]) == pytest.approx(sequence.ground_truth[6], abs=0.15)
    assert robot.odometry[-1].pose.covariance[0] > variance_before + 1
