"""Opens ROS 1 and ROS 2 bags: complete, as bare storage files, or truncated."""

import logging
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
import zstandard
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.formats import bag_recovery, topics
from bev_odom2_ros.formats.bag_recovery import RawMessage
from bev_odom2_ros.formats.messages import get_stamp_ns

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

_METADATA_FILENAME = "metadata.yaml"
_STORAGE_FILENAME = re.compile(r"\.(mcap|db3|bag)(\.zstd|\.active)?$", re.IGNORECASE)
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_STAMP_PROBE_COUNT = 50  # a topic has no stamps if this many messages have the same one
_TYPE_ALIASES = {"tf/msg/tfMessage": topics.TF_TYPE}  # the same fields
# ROS 1 types in other packages often have other fields than their ROS 2 namesakes.
_PORTABLE_PACKAGES = ("diagnostic_msgs", "geometry_msgs", "nav_msgs", "sensor_msgs", "std_msgs", "tf2_msgs")

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bag:
    """Topic names are absolute. A topic without messages is not listed."""

    path: Path
    topic_types: dict[str, str]
    message_counts: Counter[str]
    is_ros1: bool
    is_truncated: bool
    _iterate_raw_messages: Callable[[Collection[str]], Iterator[RawMessage]]
    _deserialize: Callable[[Any, str], Any]

    def read_messages(self, topic: str) -> Iterator[Any]:
        return (message for _, message in self.read_timed_messages(topic))

    def read_timed_messages(self, topic: str) -> Iterator[tuple[int, Any]]:
        """Yield each message with its receive time in nanoseconds."""
        for raw in self._read_raw_messages([topic]):
            try:
                # A memoryview, because the deserializer would copy an image to slice off its header.
                message = self._deserialize(memoryview(raw.data), raw.message_type)
            except Exception as error:  # the deserializer's exception depends on the field that fails
                raise RecordingError(
                    f"{self.path}: a message on {topic} is damaged, or {raw.message_type} is not defined: {error}"
                ) from error
            yield raw.receive_time_ns, message

    def has_header_stamps(self, topic: str) -> bool:
        """Return False if the driver left the stamps at zero or at another constant."""
        stamps_ns = map(get_stamp_ns, islice(self.read_messages(topic), _STAMP_PROBE_COUNT))
        first_stamp_ns = next(stamps_ns, 0)
        if self.message_counts[topic] == 1:
            return first_stamp_ns != 0
        return any(stamp_ns != first_stamp_ns for stamp_ns in stamps_ns)

    def read_stamped_messages(self, topic: str) -> Iterator[tuple[int, Any]]:
        """Yield each message with its header stamp or, if the topic has none, with its receive time."""
        if self.has_header_stamps(topic):
            return ((get_stamp_ns(message), message) for message in self.read_messages(topic))
        _logger.warning("the header stamps on %s are zero or constant, so the receive times are used", topic)
        return self.read_timed_messages(topic)

    def read_serialized(self, topic_names: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Yield the topic, the receive time and the CDR bytes of each message.

        A ROS 1 topic that cannot be converted to ROS 2 is left out with a warning, unless it has images.
        """
        typestore = get_typestore(Stores.ROS2_HUMBLE)
        skipped_topics: set[str] = set()
        for raw in self._read_raw_messages(topic_names):
            if raw.topic in skipped_topics:
                continue
            data = _convert_to_cdr(typestore, raw) if self.is_ros1 else bytes(raw.data)
            if data is not None:
                yield raw.topic, raw.receive_time_ns, data
            elif raw.message_type in (topics.IMAGE_TYPE, topics.COMPRESSED_IMAGE_TYPE):
                raise RecordingError(f"{self.path}: a message on {raw.topic} is damaged")
            else:
                skipped_topics.add(raw.topic)
                _logger.warning("%s is not played: %s cannot be converted to ROS 2", raw.topic, raw.message_type)

    def require_topic(self, topic: str, message_types: tuple[str, ...], flag: str) -> str:
        """Return the absolute name of `topic`, which must have one of `message_types`; the error suggests `flag`."""
        if self.topic_types.get(topics.make_absolute(topic)) not in message_types:
            type_names = " or ".join(message_type.rpartition("/")[2] for message_type in message_types)
            candidates = ", ".join(self.find_topics(message_types))
            hint = f"give {flag} one of {candidates}" if candidates else "it has none on any topic"
            raise RecordingError(f"{self.path} has no {type_names} messages on {topic}: {hint}")
        return topics.make_absolute(topic)

    def find_topics(self, message_types: Collection[str]) -> list[str]:
        return sorted(topic for topic, message_type in self.topic_types.items() if message_type in message_types)

    def _read_raw_messages(self, topic_names: Collection[str]) -> Iterator[RawMessage]:
        try:
            for topic, message_type, receive_time_ns, data in self._iterate_raw_messages(topic_names):
                if not self.is_ros1 and data[:4] == _ZSTD_MAGIC:  # only metadata.yaml states per-message compression
                    data = zstandard.decompress(data)
                message_type = _TYPE_ALIASES.get(message_type, message_type)
                yield RawMessage(topics.make_absolute(topic), message_type, receive_time_ns, data)
        except Exception as error:  # each storage format and compressor has its own exceptions
            raise RecordingError(f"{self.path} is damaged: {error}") from error


def _convert_to_cdr(typestore: Any, raw: RawMessage) -> bytes | None:
    if raw.message_type.partition("/")[0] in _PORTABLE_PACKAGES:
        with suppress(Exception):  # an unknown type, or one whose fields differ
            return bytes(typestore.ros1_to_cdr(raw.data, raw.message_type))
    return None


def list_storage_files(path: Path) -> list[Path]:
    """Return the files of a bag in split order. A decompressed copy of a .zstd file is left out."""
    candidates = path.glob("[!.]*") if path.is_dir() else [path]
    files = {file for file in candidates if file.is_file() and _STORAGE_FILENAME.search(file.name)}
    return sorted(
        (file for file in files if file.with_name(file.name + ".zstd") not in files),
        key=lambda file: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", file.name)],
    )


def _decompress_file(path: Path, output_directory: Path) -> Path:
    if path.suffix.lower() != ".zstd":
        return path
    output_path = output_directory / path.stem
    with path.open("rb") as source, output_path.open("wb") as target, suppress(zstandard.ZstdError):
        zstandard.ZstdDecompressor().copy_stream(source, target)
    return output_path


def _count_listed_files(directory: Path) -> int:
    """Return the number of storage files in metadata.yaml of any version, or 0 if it cannot be read."""
    try:
        metadata = yaml.safe_load((directory / _METADATA_FILENAME).read_bytes())
        return len(metadata["rosbag2_bagfile_information"]["relative_file_paths"])
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return 0


def _register_tf_type(typestore: Any) -> None:
    """ROS 1's standard types do not include TFMessage."""
    if topics.TF_TYPE not in typestore.types:
        typestore.register({topics.TF_TYPE: get_typestore(Stores.ROS2_HUMBLE).fielddefs[topics.TF_TYPE]})


def _create_indexed_bag(path: Path, reader: "AnyReader", has_missing_files: bool) -> Bag:
    def iterate_raw_messages(topic_names: Collection[str]) -> Iterator[RawMessage]:
        selected = [entry for entry in reader.connections if topics.make_absolute(entry.topic) in topic_names]
        for connection, receive_time_ns, data in reader.messages(selected) if selected else ():
            yield RawMessage(connection.topic, connection.msgtype, receive_time_ns, data)

    counts: Counter[str] = Counter()
    topic_types = {}
    for connection in reader.connections:
        if connection.msgcount:
            topic = topics.make_absolute(connection.topic)
            counts[topic] += connection.msgcount
            topic_types[topic] = _TYPE_ALIASES.get(connection.msgtype, connection.msgtype)
    if topics.TF_TYPE in topic_types.values():
        _register_tf_type(reader.typestore)
    return Bag(path, topic_types, counts, not reader.is2, has_missing_files, iterate_raw_messages, reader.deserialize)


def _create_unindexed_bag(path: Path, files: list[Path], has_missing_files: bool) -> Bag:
    def iterate_raw_messages(topic_names: Collection[str]) -> Iterator[RawMessage]:
        for file in files:
            messages = bag_recovery.read_unindexed_messages(file)
            yield from (message for message in messages if topics.make_absolute(message.topic) in topic_names)

    scans = [bag_recovery.scan_file(file) for file in files]
    counts: Counter[str] = Counter()
    topic_types = {}
    for scan in scans:
        for (topic, message_type), count in scan.message_counts.items():
            counts[topics.make_absolute(topic)] += count
            topic_types[topics.make_absolute(topic)] = _TYPE_ALIASES.get(message_type, message_type)
    is_ros1 = any(".bag" in file.suffixes for file in files)
    is_truncated = has_missing_files or not all(scan.is_complete for scan in scans)
    typestore = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    _register_tf_type(typestore)
    deserialize = typestore.deserialize_ros1 if is_ros1 else typestore.deserialize_cdr
    return Bag(path, topic_types, counts, is_ros1, is_truncated, iterate_raw_messages, deserialize)


def _open_reader(paths: list[Path], stack: ExitStack) -> "AnyReader":
    from rosbags.highlevel import AnyReader  # 5 MB that other datasets do not need

    return stack.enter_context(AnyReader(paths, default_typestore=get_typestore(Stores.ROS2_HUMBLE)))


def _load_bag(path: Path, stack: ExitStack) -> Bag:
    """Use metadata.yaml if possible, else the index of each storage file, else a sequential scan."""
    if (path / _METADATA_FILENAME).is_file():
        with suppress(Exception):  # each storage format has its own exceptions
            return _create_indexed_bag(path, _open_reader([path], stack), has_missing_files=False)
    temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    files = [_decompress_file(file, temporary_directory) for file in list_storage_files(path)]
    has_missing_files = len(files) < _count_listed_files(path)
    try:
        return _create_indexed_bag(path, _open_reader(files, stack), has_missing_files)
    except Exception as error:
        bag = _create_unindexed_bag(path, files, has_missing_files)
        if not bag.topic_types:
            raise RecordingError(f"{path} cannot be opened as a bag: {error}") from error
        return bag


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    with ExitStack() as stack:
        yield _load_bag(path, stack)
