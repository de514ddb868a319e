"""Code shared by all nodes: settings as parameters, steady-clock timers, start-up and shutdown."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, Generic

import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import ExternalShutdownException
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.parameter import Parameter

from bev_odom2_ros.core.errors import OdometryError, SettingsError
from bev_odom2_ros.core.parameter_files import is_builtin_parameter
from bev_odom2_ros.core.settings import UNSET_VALUE, SettingsT
from bev_odom2_ros.formats.message_builder import MessageBuilder

MESSAGE_BUILDER = MessageBuilder.for_rclpy()


def _get_parameter_overrides(node: Node) -> dict[str, Any]:
    parameters = node.get_parameters_by_prefix("")
    return {name: parameter.value for name, parameter in parameters.items() if not is_builtin_parameter(name)}


def read_node_settings(node: Node, defaults: SettingsT) -> SettingsT:
    """Apply the node's parameter overrides. A parent launch file's global parameters are among them."""
    return defaults.with_overrides(defaults.drop_foreign_parameters(_get_parameter_overrides(node)))


class SettingsParameters(Generic[SettingsT]):
    """Declares each setting as a parameter that only the node itself can change."""

    def __init__(self, node: Node, defaults: SettingsT) -> None:
        self._node = node
        self.settings = self._settings_in_use = read_node_settings(node, defaults)
        self._setting_names = {setting.name for setting in fields(defaults)}
        if foreign_names := sorted(_get_parameter_overrides(node).keys() - self._setting_names):
            node.get_logger().warning(f"ignoring parameters that are not settings: {', '.join(foreign_names)}")
        for setting in fields(defaults):
            if node.has_parameter(setting.name):
                node.undeclare_parameter(setting.name)
            value = getattr(self.settings, setting.name)
            descriptor = ParameterDescriptor(description=setting.metadata["description"], dynamic_typing=True)
            node.declare_parameter(
                setting.name, UNSET_VALUE if value is None else value, descriptor, ignore_override=True
            )
        node.add_on_set_parameters_callback(self._reject_changes)

    def show_values_in_use(self, values: Mapping[str, Any]) -> None:
        """Make `ros2 param get` return values that were resolved at run time. `settings` is unchanged."""
        changes = {name: value for name, value in values.items() if getattr(self._settings_in_use, name) != value}
        if changes:
            self._settings_in_use = self._settings_in_use.with_overrides(changes)
            self._node.set_parameters([Parameter(name, value=value) for name, value in changes.items()])

    def _reject_changes(self, parameters: list[Parameter]) -> SetParametersResult:
        """Setting the current value succeeds, so that `ros2 param load` accepts a dump."""
        values = {parameter.name: parameter.value for parameter in parameters if parameter.name in self._setting_names}
        try:
            is_unchanged = self._settings_in_use.with_overrides(values) == self._settings_in_use
        except SettingsError as error:
            return SetParametersResult(successful=False, reason=str(error))
        reason = "" if is_unchanged else "settings are read at start-up: restart the node to change them"
        return SetParametersResult(successful=is_unchanged, reason=reason)


def declare_settings(node: Node, defaults: SettingsT) -> SettingsT:
    return SettingsParameters(node, defaults).settings


def resolve_remapping(node: Node, topic: str) -> str:
    """Return the name that `topic` is remapped to, or "" if no rule matches it."""
    resolved_topic: str = node.resolve_topic_name(topic)
    return "" if resolved_topic == node.resolve_topic_name(topic, only_expand=True) else resolved_topic


def create_steady_timer(node: Node, period_s: float, callback: Callable[[], None]) -> None:
    """Create a timer that also fires while simulated time has not started."""
    node.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def run_node(name: str, serve: Callable[[Node], None]) -> None:
    """Run `serve` on a new node until SIGINT. An `OdometryError` is logged as one line, with exit status 1."""
    rclpy.init()
    try:
        serve(Node(name, automatically_declare_parameters_from_overrides=True))
    except (KeyboardInterrupt, ExternalShutdownException):
        pass
    except (OdometryError, InvalidTopicNameException) as error:
        get_logger(name).fatal(str(error))
        sys.exit(1)
    except Exception:
        if rclpy.ok():  # otherwise SIGINT invalidated the context during an rclpy call
            raise
    finally:
        rclpy.try_shutdown()
