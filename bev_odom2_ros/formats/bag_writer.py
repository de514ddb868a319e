"""Writes bags that ROS 2 Humble and later can play."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Final

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.formats.message_builder import MessageBuilder

_METADATA_VERSION: Final = 8  # Humble cannot parse the QoS profiles of later versions
_UNLIMITED_DURATION = QosTime(0, 0)
_LATCHED_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_UNLIMITED_DURATION,
    lifespan=_UNLIMITED_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_UNLIMITED_DURATION,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """Serializes the messages that its `builder` creates."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._typestore = get_typestore(Stores.ROS2_HUMBLE)
        self._connections: dict[str, Connection] = {}
        self.builder = MessageBuilder.for_rosbags(self._typestore)

    def write_message(self, topic: str, receive_time_ns: int, message: Any) -> None:
        message_type = message.__msgtype__
        if topic not in self._connections:
            profiles = [_LATCHED_QOS] if topic.endswith("/tf_static") else []
            self._connections[topic] = self._writer.add_connection(
                topic, message_type, typestore=self._typestore, offered_qos_profiles=profiles
            )
        data = self._typestore.serialize_cdr(message, message_type)
        self._writer.write(self._connections[topic], receive_time_ns, data)


@contextmanager
def create_bag(directory: Path, storage: StoragePlugin = StoragePlugin.SQLITE3) -> Iterator[BagWriter]:
    with Writer(directory, version=_METADATA_VERSION, storage_plugin=storage) as writer:
        yield BagWriter(writer)
