"""Starts the odometry. `--show-args` lists the arguments; `bev_odom2_ros.ros.launch_plan` interprets them."""

import atexit
import inspect
import shutil
import tempfile
from pathlib import Path
from typing import Any

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch.event_handlers import OnShutdown
from launch.events import Shutdown
from launch.events.process import ProcessExited, ShutdownProcess
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from bev_odom2_ros.ros.launch_plan import LAUNCH_ARGUMENTS, LaunchPlan, NodePlan, create_launch_plan

INHERITED_ARGUMENTS = ("use_sim_time",)
RESPAWN_DELAY_S = 1.0


def _get_own_arguments(context: LaunchContext) -> dict[str, str]:
    """Return the arguments that were passed to this file, on the command line or by an include action.

    Launch merges them with the parent's configurations, such as `model:=robot.urdf`. Only the include action knows
    which are ours, and launch exposes it nowhere but on the call stack.
    """
    names = list(LAUNCH_ARGUMENTS)
    frame = inspect.currentframe()
    while frame := frame.f_back:
        include = frame.f_locals.get("entity")
        if isinstance(include, IncludeLaunchDescription):
            substitutions = (normalize_to_list_of_substitutions(name) for name, _ in include.launch_arguments)
            names = [*INHERITED_ARGUMENTS, *(perform_substitutions(context, name) for name in substitutions)]
            break
    return {name: context.launch_configurations[name] for name in names}


class _NodeGroup:
    """The processes of one plan. Their exit never stops a parent launch file's nodes."""

    def __init__(self, plan: LaunchPlan) -> None:
        self._plan = plan
        self._failures: list[str] = []
        self._nodes = [self._create_node(node_plan) for node_plan in plan.nodes]

    def get_actions(self) -> list[Action]:
        return [RegisterEventHandler(OnShutdown(on_shutdown=self._set_exit_status)), *self._nodes]

    def _create_node(self, node_plan: NodePlan) -> Node:
        def on_exit(event: ProcessExited, context: LaunchContext) -> list[Action] | None:
            if event.returncode and not node_plan.respawn:
                self._failures.append(f"{node_plan.name} exited with status {event.returncode}")
            if not node_plan.stops_other_nodes or context.is_shutdown:
                return None
            return [EmitEvent(event=ShutdownProcess(process_matcher=lambda process: process in self._nodes))]

        # An explicit type stops launch_ros from parsing a string such as "1" or "true" as YAML.
        values = {name: ParameterValue(value, value_type=type(value)) for name, value in node_plan.parameters.items()}
        parameters: list[Any] = [node_plan.parameter_file, values] if node_plan.parameter_file else [values]
        return Node(
            package=node_plan.package,
            executable=node_plan.executable,
            name=node_plan.name,
            namespace=self._plan.namespace or None,
            parameters=parameters,
            remappings=list(node_plan.remappings.items()),
            arguments=list(node_plan.arguments),
            ros_arguments=["--log-level", self._plan.log_level],
            output="screen",
            respawn=node_plan.respawn,
            respawn_delay=RESPAWN_DELAY_S,
            on_exit=on_exit,
        )

    def _set_exit_status(self, event: Shutdown, _: LaunchContext) -> None:
        """Make `ros2 launch` fail after a node did. When launch is idle, no process is left to be affected."""
        if event.reason == "idle" and self._failures:
            raise RuntimeError("; ".join(self._failures))


def _create_actions(context: LaunchContext) -> list[Action]:
    state_directory = Path(tempfile.mkdtemp(prefix="bev_odom2_"))
    atexit.register(shutil.rmtree, state_directory, ignore_errors=True)
    parent_namespace = context.launch_configurations.get("ros_namespace", "")
    return _NodeGroup(create_launch_plan(_get_own_arguments(context), parent_namespace, state_directory)).get_actions()


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in LAUNCH_ARGUMENTS.items()
    ]
    # The group's scope keeps these defaults from launch files that a parent includes later.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=_create_actions)])])
