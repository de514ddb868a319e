"""Decodes the packets of a video stream with PyAV, and accounts for every frame that damage makes unusable."""

import heapq
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.formats.intensity import IntensityMapper
from bev_odom2_ros.formats.lazy_image import LazyImage, create_failed_image
from bev_odom2_ros.formats.pixel_encodings import check_image_size
from bev_odom2_ros.utils.arrays import Array

_MAX_PENDING_PACKETS = 32  # twice the reordering depth that H.264 and H.265 allow


class PacketDecoder:
    """Returns one LazyImage per packet, in presentation order.

    After an error, predicted frames have wrong references and would show a false motion, so they fail up to the next
    keyframe. So do the frames before the first keyframe.
    """

    def __init__(self, codec_context: Any) -> None:
        self._codec_context = codec_context
        self._reformatter = VideoReformatter()
        self._mapper = IntensityMapper()
        self._pending_stamps_ns: list[int] = []  # a heap, for the packets whose frames have not been returned
        self._needs_keyframe = True

    def decode_packet(self, packet: Any, stamp_ns: int) -> list[LazyImage]:
        if not packet.is_discard:  # an edit list discards frames that later ones refer to
            heapq.heappush(self._pending_stamps_ns, stamp_ns)
        elif packet.is_keyframe:
            self._needs_keyframe = False
        packet.pts = stamp_ns
        packet.dts = None
        if packet.is_corrupt:
            self._reset_codec()
            return []
        images = self._receive_images(packet)
        while len(self._pending_stamps_ns) > _MAX_PENDING_PACKETS:
            images.append(self._fail_oldest_packet())
        return images

    def flush_frames(self) -> list[LazyImage]:
        """Return the remaining frames at the end of the stream."""
        images = self._receive_images(None)
        while self._pending_stamps_ns:
            images.append(self._fail_oldest_packet())
        return images

    def _reset_codec(self) -> None:
        self._codec_context.flush_buffers()
        self._needs_keyframe = True

    def _fail_oldest_packet(self) -> LazyImage:
        reason = f"the {self._codec_context.name} frame cannot be decoded before the next intact keyframe"
        return create_failed_image(heapq.heappop(self._pending_stamps_ns), reason)

    def _receive_images(self, packet: Any) -> list[LazyImage]:
        try:
            frames = self._codec_context.decode(packet)
        except av.FFmpegError:
            self._reset_codec()
            return []
        images = []
        for frame in frames:
            if frame.is_corrupt:
                self._reset_codec()
                break
            if frame.key_frame:
                self._needs_keyframe = False
                while self._pending_stamps_ns and self._pending_stamps_ns[0] < (frame.pts or 0):
                    images.append(self._fail_oldest_packet())
            if self._pending_stamps_ns and not self._needs_keyframe:
                # The earliest stamp is right whether packets are stamped in presentation or in decoding order.
                images.append(LazyImage(heapq.heappop(self._pending_stamps_ns), partial(self._convert_frame, frame)))
        return images

    def _convert_frame(self, frame: Any, colour: bool = False) -> Array:
        check_image_size(frame.width, frame.height)
        is_deep_grey = frame.format.name.startswith("gray1")
        pixel_format = "gray16le" if is_deep_grey else "rgb24" if colour else "gray"
        try:
            pixels = self._reformatter.reformat(frame, format=pixel_format).to_ndarray()
        except av.FFmpegError as error:
            raise FrameError(f"pixel format {frame.format.name} cannot be converted: {error.strerror}") from error
        return self._mapper.convert_to_8_bits(np.rot90(pixels, round(frame.rotation / 90)))


class MessagePacketDecoder(PacketDecoder):
    """Decodes the payloads of messages that each hold one frame."""

    def __init__(self, codec_name: str) -> None:
        super().__init__(av.CodecContext.create(codec_name, "r"))

    def decode_payload(self, data: Any, stamp_ns: int) -> list[LazyImage]:
        if not len(data):  # an empty packet would end the stream
            return [create_failed_image(stamp_ns, "the message has no data")]
        packet = av.Packet(len(data))  # allocates the padding that decoders read beyond the data
        packet.update(bytes(data))
        return self.decode_packet(packet, stamp_ns)
