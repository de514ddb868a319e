"""Turns one topic's messages into stamped, lazily decoded images, and keeps the topic's statistics."""

from typing import Any

from rclpy.clock import Clock

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats import messages
from bev_odom2_ros.formats.image_stream import ImageStreamDecoder
from bev_odom2_ros.formats.lazy_image import LazyImage
from bev_odom2_ros.ros.diagnostics import MissedFrameCounter, RateMonitor


class ImageReceiver:
    def __init__(self, clock: Clock, time_offset_s: float) -> None:
        self._clock = clock
        self._time_offset_ns = round(time_offset_s * NS_PER_S)
        self._decoder = ImageStreamDecoder()
        self._has_nonzero_stamp = False
        self.rate = RateMonitor()
        self.missed_frames = MissedFrameCounter()
        self.stamp_warning = ""

    def receive_message(self, message: Any) -> list[LazyImage]:
        """Call this for every message, as a video stream needs all its packets. It can raise `FrameError`."""
        self.rate.record_event()
        stamp_ns = self._get_stamp_ns(message)
        self.missed_frames.record_stamp(stamp_ns)
        return self._decoder.receive_message(message, stamp_ns)

    def _get_stamp_ns(self, message: Any) -> int:
        """Use the arrival time if the driver never stamps. A simulation's first stamp can really be zero."""
        stamp_ns = messages.get_stamp_ns(message)
        if stamp_ns:
            self._has_nonzero_stamp = True
            self.stamp_warning = ""
            return stamp_ns + self._time_offset_ns
        if self._has_nonzero_stamp or self.rate.event_count == 1:
            return 0
        self.stamp_warning = "the image stamps are zero, so the arrival times are used"
        return int(self._clock.now().nanoseconds) + self._time_offset_ns
