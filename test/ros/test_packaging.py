"""The files that install and deploy the package."""

import ast
import shutil
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest
import yaml

from bev_odom2_ros.ros.launch_plan import create_launch_plan

from helpers import ROOT

ROS_IMPORTS = ("rclpy", "rcl_interfaces", "launch", "launch_ros", "ament_index_python", "std_srvs")


def test_package_xml_lists_launched_and_imported_ros_packages(tmp_path):
    dependencies = {element.text for element in ElementTree.parse(ROOT / "package.xml").iter("exec_depend")}
    plan = create_launch_plan({"ekf": "true", "rviz": "true"}, "", tmp_path)
    imported_packages = {
        (node.module or "").partition(".")[0]
        for path in (*ROOT.glob("bev_odom2_ros/ros/*.py"), *ROOT.glob("launch/*.py"))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
    }
    ros_packages = {name for name in imported_packages if name.endswith("_msgs") or name in ROS_IMPORTS}
    assert ros_packages | {node.package for node in plan.nodes} <= dependencies | {"bev_odom2_ros"}


def test_dds_profile_defines_no_network_transport():
    profile = ElementTree.parse(ROOT / "config/large_images.xml")
    assert [element.text for element in profile.findall(".//{*}type")] == ["SHM"]
    assert profile.find(".//{*}useBuiltinTransports").text == "true"


def test_workflow_installs_its_own_pytest():
    """A distribution's pytest is too old for `pythonpath`, and ROS's pytest plugins do not load in a new one."""
    steps = yaml.safe_load((ROOT / ".github/workflows/ros.yml").read_text())["jobs"]["full-ros"]["steps"]
    assert any("'pytest>=8'" in step.get("run", "") for step in steps)
    assert steps[-1]["env"]["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]


def test_dockerfile_copies_existing_paths():
    copy_lines = [line.split() for line in (ROOT / "config/Dockerfile").read_text().splitlines() if line[:5] == "COPY "]
    sources = {source for _, *line_sources, _ in copy_lines for source in line_sources}
    assert {"bev_odom2_ros", "models"} <= sources <= {path.name for path in ROOT.iterdir()}


@pytest.mark.skipif(not find_spec("colcon_ros"), reason="needs colcon")
def test_symlink_install_finds_bundled_model(tmp_path):
    ignore = shutil.ignore_patterns(".*", "__pycache__", "test", "build")
    shutil.copytree(ROOT, tmp_path / "src/bev_odom2_ros", ignore=ignore)
    subprocess.run([sys.executable, "-m", "colcon", "build", "--symlink-install"], cwd=tmp_path, check=True)
    code = "from bev_odom2_ros.core.resources import MODELS_DIRECTORY; print(MODELS_DIRECTORY)"
    command = ["bash", "-c", 'source install/local_setup.bash && "$0" -c "$1"', sys.executable, code]
    output = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert output.strip() == str(tmp_path / "src/bev_odom2_ros/models")
