"""Reads a bag file sequentially, without the index that a truncated file lacks."""

import bz2
import io
import sqlite3
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from enum import Enum
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

from bev_odom2_ros.core.types import NS_PER_S

_ROS1_MAGIC = b"#ROSBAG V2.0\n"


class RawMessage(NamedTuple):
    topic: str
    message_type: str
    receive_time_ns: int
    data: bytes


class ScanResult(NamedTuple):
    message_counts: Counter[tuple[str, str]]  # by topic and message type
    is_complete: bool


class _Ros1Opcode(bytes, Enum):
    MESSAGE = b"\x02"
    CHUNK = b"\x05"
    CHUNK_INFO = b"\x06"  # only in the index, at the end of the file
    CONNECTION = b"\x07"


def _read_mcap(path: Path) -> Iterator[RawMessage]:
    types_by_schema: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Schema):
                types_by_schema[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record.topic, types_by_schema.get(record.schema_id, "")
            elif isinstance(record, Message):
                yield RawMessage(*channels[record.channel_id], record.log_time, record.data)


def _read_sqlite(path: Path) -> Iterator[RawMessage]:
    with closing(sqlite3.connect(path.resolve().as_uri() + "?mode=ro", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # opens a file that is shorter than its header states
        query = "SELECT name, type, timestamp, data FROM messages CROSS JOIN topics ON topics.id = topic_id"
        yield from map(RawMessage._make, database.execute(query))


def _read_block(file: BinaryIO) -> bytes:
    """Read a length-prefixed block; return b"" at the end of the file."""
    length = int.from_bytes(file.read(4), "little")
    block = file.read(length)
    if len(block) < length:
        raise EOFError
    return block


def _parse_fields(header: bytes) -> dict[bytes, bytes]:
    file = io.BytesIO(header)
    fields = {}
    while field := _read_block(file):
        name, _, value = field.partition(b"=")
        fields[name] = value
    return fields


def _iterate_ros1_records(file: BinaryIO) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Yield the header fields and the data of each record, with chunks expanded."""
    while fields := _parse_fields(_read_block(file)):
        if fields[b"op"] != _Ros1Opcode.CHUNK:
            yield fields, _read_block(file)
        elif fields[b"compression"] == b"none":
            file.read(4)  # skip the length, so that a partial chunk is read as far as it goes
        else:
            decompress = bz2.decompress if fields[b"compression"] == b"bz2" else lz4.frame.decompress
            yield from _iterate_ros1_records(io.BytesIO(decompress(_read_block(file))))


def _read_ros1(path: Path) -> Iterator[RawMessage]:
    connections: dict[bytes, tuple[str, str]] = {}
    has_index = False
    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
            raise ValueError("not a ROS 1 bag")
        for fields, data in _iterate_ros1_records(file):
            if fields[b"op"] == _Ros1Opcode.CONNECTION:
                message_type = _parse_fields(data)[b"type"].decode().replace("/", "/msg/")
                connections[fields[b"conn"]] = fields[b"topic"].decode(), message_type
            elif fields[b"op"] == _Ros1Opcode.MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
                yield RawMessage(*connections[fields[b"conn"]], seconds * NS_PER_S + nanoseconds, data)
            elif fields[b"op"] == _Ros1Opcode.CHUNK_INFO:
                has_index = True
    if not has_index:
        raise EOFError


def _read_file(path: Path) -> Iterator[RawMessage]:
    """Raise at the first damage; the exception type depends on the format and the position."""
    read_messages = {".mcap": _read_mcap, ".db3": _read_sqlite}.get(path.suffix.lower(), _read_ros1)
    return read_messages(path)


def scan_file(path: Path) -> ScanResult:
    counts: Counter[tuple[str, str]] = Counter()
    with suppress(Exception):
        for message in _read_file(path):
            counts[message.topic, message.message_type] += 1
        return ScanResult(counts, is_complete=True)
    return ScanResult(counts, is_complete=False)


def read_unindexed_messages(path: Path) -> Iterator[RawMessage]:
    """Yield every message up to the first damage."""
    with suppress(Exception):
        yield from _read_file(path)
