"""Decodes the messages of one image topic, live or from a bag."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from bev_odom2_ros.formats.images import decode_message
from bev_odom2_ros.formats.intensity import IntensityMapper
from bev_odom2_ros.formats.lazy_image import LazyImage

if TYPE_CHECKING:
    from bev_odom2_ros.formats.video_packets import MessagePacketDecoder

# Also matches the names of encoders, such as libx264 and hevc_nvenc, which ffmpeg_image_transport sends.
_CODEC_PATTERNS = {"h264": r"[hx]\.?264|\bavc", "hevc": r"[hx]\.?265|hevc", "vp8": r"vp8", "vp9": r"vp9"}


def get_encoding(message: Any) -> str:
    """Return the `encoding` of an Image or FFMPEGPacket, or the `format` of a CompressedImage."""
    return str(message.encoding if hasattr(message, "encoding") else message.format)


def _find_video_codec(message: Any) -> str:
    if hasattr(message, "step"):
        return ""
    encoding = get_encoding(message).lower()
    return next((codec for codec, pattern in _CODEC_PATTERNS.items() if re.search(pattern, encoding)), "")


class ImageStreamDecoder:
    """Holds the state of a topic: its mapping to 8 bits and, for video, its reference frames."""

    def __init__(self) -> None:
        self._mapper = IntensityMapper()
        self._video_codec = ""
        self._video_decoder: MessagePacketDecoder | None = None

    def receive_message(self, message: Any, stamp_ns: int) -> list[LazyImage]:
        """Return the images that `message` completes: exactly one, unless it is a video packet.

        Call this for every message in order, also for those whose images are then dropped.
        """
        codec = _find_video_codec(message)
        if not codec:
            return [LazyImage(stamp_ns, partial(decode_message, message, mapper=self._mapper))]
        if self._video_decoder is None or codec != self._video_codec:
            from bev_odom2_ros.formats.video_packets import MessagePacketDecoder  # loads FFmpeg

            self._video_codec = codec
            self._video_decoder = MessagePacketDecoder(codec)
        return self._video_decoder.decode_payload(message.data, stamp_ns)

    def flush_images(self) -> list[LazyImage]:
        """Return the images that a video decoder still holds at the end of the stream."""
        return self._video_decoder.flush_frames() if self._video_decoder else []
