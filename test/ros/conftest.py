import pytest


@pytest.fixture
def robot(tmp_path):
    from bev_odom2_ros.benchmarks.node_harness import open_harness

    from ros_helpers import SimulatedRobot  # skips without rclpy

    with open_harness(SimulatedRobot, tmp_path) as harness:
        yield harness
