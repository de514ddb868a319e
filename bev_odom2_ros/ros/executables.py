"""Entry points of the nodes. Imports are deferred, so that a missing library produces an installation hint."""

import sys
from importlib import import_module

from bev_odom2_ros.core import install_hints
from bev_odom2_ros.core.settings import ODOMETRY_NODE_NAME
from bev_odom2_ros.utils import heap, threads


def _start_node(node_name: str, module_name: str) -> None:
    threads.limit_library_threads()
    try:
        from bev_odom2_ros.ros.node_runtime import run_node

        run_node(node_name, import_module(f"bev_odom2_ros.ros.{module_name}").serve)
    except ModuleNotFoundError as error:
        sys.exit(f"{node_name}: {install_hints.get_install_hint(error)}")
    except KeyboardInterrupt:
        pass


# The functions have the names of the executables.
def odometry_node() -> None:
    heap.retain_freed_memory()
    _start_node(ODOMETRY_NODE_NAME, "odometry_node")


def gnss_bridge() -> None:
    _start_node("gnss_bridge", "bridge_node")


def bag_player() -> None:
    _start_node("bag_player", "bag_player")
