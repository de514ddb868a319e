"""Subscriptions that match their publisher's message type and QoS."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

POLL_PERIOD_S = 0.25


def get_published_types(node: Node) -> dict[str, str]:
    """Return the message type of each topic that has a publisher."""
    return {topic: types[0] for topic, types in node.get_topic_names_and_types() if node.count_publishers(topic)}


class _Endpoint(NamedTuple):
    topic: str
    type_name: str
    is_reliable: bool
    is_latched: bool


class MatchedSubscription:
    """Subscribes once a publisher is discovered, with that publisher's reliability.

    A reliable subscription is incompatible with a best-effort publisher, and a best-effort subscription loses
    most large images from a reliable publisher.
    """

    def __init__(
        self,
        node: Node,
        message_types: Mapping[str, type],
        callback: Callable[[Any], None],
        *,
        depth: int,
        reliability: str = "auto",
        latched: bool = False,
        depth_by_type: Mapping[str, int] | None = None,
    ) -> None:
        """With `latched`, the last message of a transient-local publisher is also received."""
        self._depth_by_type = depth_by_type or {}
        self._node = node
        self._message_types = message_types
        self._callback = callback
        self._depth = depth
        self._reliability = reliability
        self._latched = latched
        self._callback_group: Any = None
        self._subscription: Any = None
        self._endpoint: _Endpoint | None = None

    @property
    def has_publisher(self) -> bool:
        return self._endpoint is not None

    def update_subscription(self, topic: str) -> None:
        """Call this every `POLL_PERIOD_S`. An empty `topic` ends the subscription."""
        endpoint = self._find_endpoint(topic) if topic else None
        if endpoint == self._endpoint:
            return
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = None
        self._endpoint = endpoint
        if endpoint:
            qos = QoSProfile(
                depth=self._depth_by_type.get(endpoint.type_name, self._depth),
                reliability=ReliabilityPolicy.RELIABLE if endpoint.is_reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if endpoint.is_latched else DurabilityPolicy.VOLATILE,
            )
            self._subscription = self._node.create_subscription(
                self._message_types[endpoint.type_name], topic, self._callback, qos, callback_group=self._callback_group
            )

    def _find_endpoint(self, topic: str) -> _Endpoint | None:
        publishers = [
            publisher
            for publisher in self._node.get_publishers_info_by_topic(topic)
            if publisher.topic_type in self._message_types
        ]
        if not publishers:
            return None
        profiles = [publisher.qos_profile for publisher in publishers]
        if self._reliability == "auto":
            is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles)
        else:
            is_reliable = self._reliability == "reliable"
        is_transient_local = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)
        return _Endpoint(topic, publishers[0].topic_type, is_reliable, self._latched and is_transient_local)


class _UnscheduledCallbackGroup(MutuallyExclusiveCallbackGroup):  # type: ignore[misc]
    """Keeps its entities out of the executor's wait set."""

    def can_execute(self, entity: Any) -> bool:
        return False


class PolledSubscription(MatchedSubscription):
    """For high-rate topics: messages wait in the DDS queue until `take_messages`.

    Waking rclpy's executor costs several times as much CPU as taking a small message.
    """

    def __init__(
        self, node: Node, message_types: Mapping[str, type], callback: Callable[[Any], None], *, depth: int
    ) -> None:
        super().__init__(node, message_types, callback, depth=depth)
        self._callback_group = _UnscheduledCallbackGroup()

    def take_messages(self) -> None:
        """Pass each queued message to the callback. Call this on the executor's thread."""
        subscription = self._subscription
        if subscription is None:
            return
        for _ in range(self._depth):
            with subscription.handle:
                message_with_info = subscription.handle.take_message(subscription.msg_type, False)
            if message_with_info is None:
                return
            message, _ = message_with_info
            self._callback(message)
