"""The launch file's logic, which needs no ROS."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.ros.launch_plan import create_launch_plan


def plan_nodes(parent_namespace="", **arguments):
    plan = create_launch_plan({name: str(value) for name, value in arguments.items()}, parent_namespace, Path("/state"))
    return {node.executable: node for node in plan.nodes}


def test_plan_passes_no_defaults_and_stops_no_other_node():
    (node,) = plan_nodes().values()
    assert (node.name, node.parameters, node.respawn, node.stops_other_nodes) == ("bev_odom2", {}, False, False)


def test_plan_accepts_every_setting_as_argument():
    names = {"image_topic": "image", "camera_info_topic": "camera_info"}
    defaults = {setting.name: setting.default for setting in fields(Settings) if setting.default != ""}
    arguments = {names.get(name, name): "auto" if value is None else value for name, value in defaults.items()}
    parameters = plan_nodes(**arguments)["odometry_node"].parameters
    assert parameters.keys() == defaults.keys()
    assert Settings(**parameters) == Settings()


def test_plan_merges_config_sections_and_arguments(tmp_path):
    path = tmp_path / "robots.yaml"
    path.write_text(
        "/robot1/rear:\n  ros__parameters: {camera_yaw: 180, camera_x: -1}\n"
        "/robot2/rear:\n  ros__parameters: {camera_yaw: 90}\n"
        "bev_odom2:\n  ros__parameters: {camera_height: 3, camera_x: 1, publish_tf: true, odom_frame: visual}\n"
        "/**:\n  ros__parameters: {use_sim_time: true, wheel_radius: 0.1}\n"
    )
    nodes = plan_nodes("/robot1", config=path, name="rear", camera_height=0.5, ekf=True, rectified="true")
    assert nodes["odometry_node"].parameters == {
        "camera_height": 0.5,
        "camera_x": -1.0,
        "camera_yaw": 180.0,
        "odom_frame": "visual",
        "publish_tf": False,
        "rectified": "true",
        "use_sim_time": True,
    }
    ekf = nodes["ekf_node"]
    assert (ekf.parameters["world_frame"], ekf.parameters["use_sim_time"]) == ("visual", True)
    assert ekf.remappings == {"bev_odom2/odom": "rear/odom"}


@pytest.mark.parametrize(
    ("arguments", "expected_topic"),
    [
        ({}, "bev_odom2/odom"),
        ({"name": "front"}, "front/odom"),
        ({"odom": "/visual"}, "/visual"),
        ({"ekf": True}, "odometry/filtered"),
        ({"ekf": True, "odometry_topic": "/wheels"}, "/wheels"),
    ],
)
def test_plan_connects_bridge_to_odometry(arguments, expected_topic):
    assert plan_nodes(gnss="/fix", **arguments)["gnss_bridge"].parameters["odometry_topic"] == expected_topic


def test_plan_gives_respawned_node_pose_file():
    node = plan_nodes(respawn=True)["odometry_node"]
    assert (node.respawn, node.parameters) == (True, {"pose_file": "/state/pose.json"})


@pytest.mark.parametrize("has_rviz", [False, True])
def test_plan_stops_at_end_of_bag_unless_rviz_runs(has_rviz):
    nodes = plan_nodes(bag="run.bag", rviz=has_rviz, respawn=True)
    assert nodes["bag_player"].stops_other_nodes != has_rviz
    assert (nodes["odometry_node"].parameters, nodes["odometry_node"].respawn) == ({"use_sim_time": True}, False)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ({"camera_hieght": 1}, "did you mean camera_height?"),
        ({"camera_height": "1,5"}, "camera_height:=1,5 is not a number"),
        ({"camera_height": 150}, "must be from 0.02 to 10"),
        ({"ekf": "yes"}, "ekf:=yes is not true or false"),
        ({"config": "none.yaml"}, "does not exist"),
        ({"log_level": "loud"}, "one of debug"),
    ],
)
def test_plan_rejects_invalid_argument(arguments, expected_text):
    with pytest.raises(SettingsError, match=re.escape(expected_text)):
        plan_nodes(**arguments)
