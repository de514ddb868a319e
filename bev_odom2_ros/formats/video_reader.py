"""Reads the frames of a video file, and detects missing and truncated parts."""

import statistics
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import av

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.lazy_image import LazyImage, create_failed_image
from bev_odom2_ros.formats.video_packets import PacketDecoder

_MIN_GAP_INTERVALS = 2.5  # a longer interval between two frames means that some are missing
_MAX_GAP_FRAMES = 10_000  # a longer gap is a jump of the clock
_END_TOLERANCE_FRAMES = 1.5


class VideoReader:
    """Stamps are the presentation times since the start of the video stream."""

    def __init__(self, path: Path, container: Any) -> None:
        self._path = path
        self._container = container
        self._stream = container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise RecordingError(f"{path} has no video stream that can be decoded")
        self._rate_hz = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        self._packet_count = 0
        self._end_times_s: dict[int, float] = {}  # by stream index

    @property
    def has_stamps(self) -> bool:
        """False for an elementary stream, such as a .h264 file."""
        return not self._container.format.flags & av.format.Flags.no_timestamps.value

    @property
    def frame_count(self) -> int:
        """The count that the header states or implies; 0 if it is unknown."""
        return int(self._stream.frames) or round((self._container.duration or 0) / av.time_base * self._rate_hz)

    def iterate_images(self) -> Iterator[LazyImage]:
        """Yield every frame; damaged and missing ones fail when loaded. Raise RecordingError after a premature end."""
        images = self._decode_stream()
        yield from images if self._stream.frames else _fill_gaps(images)
        if self._is_truncated():
            raise RecordingError(
                f"{self._path} is truncated or damaged: it has {self._packet_count} of {self.frame_count} frames"
            )

    def _decode_stream(self) -> Iterator[LazyImage]:
        decoder = PacketDecoder(self._stream.codec_context)
        has_stamps = self.has_stamps
        try:
            for packet in self._container.demux():
                ticks = packet.dts if packet.pts is None else packet.pts
                if ticks is not None:
                    end_s = float((ticks + (packet.duration or 0)) * packet.time_base)
                    self._end_times_s[packet.stream_index] = max(end_s, self._end_times_s.get(packet.stream_index, 0))
                if packet.stream_index != self._stream.index or not packet.size:
                    continue
                if has_stamps and ticks is not None:
                    stamp_ns = round((ticks - (self._stream.start_time or 0)) * packet.time_base * NS_PER_S)
                else:
                    stamp_ns = round(self._packet_count * NS_PER_S / self._rate_hz)
                self._packet_count += 1
                yield from decoder.decode_packet(packet, stamp_ns)
        except av.FFmpegError as error:
            yield from decoder.flush_frames()
            raise RecordingError(f"{self._path} is damaged after {self._packet_count} frames") from error
        yield from decoder.flush_frames()

    def _is_truncated(self) -> bool:
        if self._stream.frames:
            # AVI counts dropped frames, which have no packet but advance the time.
            start_s = float((self._stream.start_time or 0) * self._stream.time_base)
            elapsed_frames = (self._end_times_s.get(self._stream.index, 0) - start_s) * self._rate_hz
            return bool(max(self._packet_count, round(elapsed_frames)) < self._stream.frames)
        if not self._container.duration:
            return False
        missing_s = self._container.duration / av.time_base - max(self._end_times_s.values(), default=0)
        return bool(missing_s * self._rate_hz > _END_TOLERANCE_FRAMES)


def _fill_gaps(images: Iterator[LazyImage]) -> Iterator[LazyImage]:
    """Yield a failed image for each missing frame: Matroska and MPEG-TS demuxers skip damage without an error."""
    intervals_ns: deque[int] = deque(maxlen=9)
    previous_stamp_ns = None
    for image in images:
        if previous_stamp_ns is not None and (gap_ns := image.stamp_ns - previous_stamp_ns) > 0:
            typical_ns = statistics.median_high(intervals_ns or [gap_ns])
            if _MIN_GAP_INTERVALS < gap_ns / typical_ns < _MAX_GAP_FRAMES:
                for index in range(1, round(gap_ns / typical_ns)):
                    yield create_failed_image(previous_stamp_ns + index * typical_ns, "the frame is missing")
            intervals_ns.append(gap_ns)
        previous_stamp_ns = image.stamp_ns
        yield image


@contextmanager
def open_video(path: Path) -> Iterator[VideoReader]:
    """FFmpeg gets an open file and no protocols, so neither the name nor a playlist inside is taken for a URL."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            unnamed_file = stack.enter_context(open(file.fileno(), "rb", closefd=False))
            container = av.open(unnamed_file, options={"protocol_whitelist": "none"})
        except (av.FFmpegError, OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", error)
            raise RecordingError(
                f"{path} cannot be opened as a video; it may be truncated or damaged: {cause}"
            ) from error
        yield VideoReader(path, stack.enter_context(container))
