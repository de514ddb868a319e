"""Opt-in lifecycle management, through the standard `~/change_state` and `~/get_state` services."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.node import Node

from bev_odom2_ros.formats.message_builder import import_message_class
from bev_odom2_ros.ros.node_runtime import create_steady_timer

HEARTBEAT_PERIOD_S = 0.25
HEARTBEAT_TIMEOUT_S = 4.0


class _BondHeartbeat:
    """The managed side of the bond by which Nav2's lifecycle manager detects a crash: a heartbeat while active."""

    def __init__(self, node: Node, status_type: Any) -> None:
        self._clock = node.get_clock()
        self._publisher = node.create_publisher(status_type, "bond", 5)
        self._status = status_type(
            id=node.get_name(), heartbeat_period=HEARTBEAT_PERIOD_S, heartbeat_timeout=HEARTBEAT_TIMEOUT_S
        )
        create_steady_timer(node, HEARTBEAT_PERIOD_S, self._on_timer)

    def set_active(self, is_active: bool) -> None:
        if is_active == self._status.active:
            return
        if is_active:
            self._status.instance_id = str(uuid.uuid4())
        self._status.active = is_active
        self._publish_status()

    def _on_timer(self) -> None:
        if self._status.active:
            self._publish_status()

    def _publish_status(self) -> None:
        self._status.header.stamp = self._clock.now().to_msg()
        self._publisher.publish(self._status)


class ManagedNode(LifecycleNode):  # type: ignore[misc]
    """Forwards its transitions to two callbacks."""

    _activity_callbacks: list[Callable[[bool], None]]
    _reset_pose: Callable[[], None]

    @classmethod
    def replace_node(cls, node: Node) -> "ManagedNode":
        """A node's class cannot change, but the parameter that selects it can only be read from a node."""
        name = node.get_name()
        node.destroy_node()
        return cls(name, automatically_declare_parameters_from_overrides=True)

    def register_callbacks(self, set_active: Callable[[bool], None], reset_pose: Callable[[], None]) -> None:
        self._activity_callbacks = [set_active]
        try:
            self._activity_callbacks.append(_BondHeartbeat(self, import_message_class("bond/msg/Status")).set_active)
        except ImportError:
            self.get_logger().info("the package `bond` is not installed: a Nav2 manager needs bond_timeout: 0.0")
        self._reset_pose = reset_pose
        for service in self.services:
            if service.srv_name.endswith("/change_state"):
                service.callback = partial(self._change_state_safely, service.callback)

    def _change_state_safely(self, change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """rclpy raises for a transition id that the current state does not allow, which would end the node."""
        try:
            return change_state(request, response)
        except RuntimeError as error:
            self.get_logger().error(f"lifecycle transition {request.transition.id} was rejected: {error}")
            response.success = False
            return response

    def _set_active(self, is_active: bool) -> TransitionCallbackReturn:
        for callback in self._activity_callbacks:
            callback(is_active)
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._set_active(True)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._set_active(False)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        self._reset_pose()
        return TransitionCallbackReturn.SUCCESS

    def on_shutdown(self, state: Any) -> TransitionCallbackReturn:
        return self.on_deactivate(state)
