"""An image whose conversion to pixels is deferred."""

from collections.abc import Callable
from typing import NamedTuple

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.utils.arrays import Array


class LazyImage(NamedTuple):
    stamp_ns: int
    load_image: Callable[..., Array]  # takes `colour`; returns 8-bit grey or RGB, or raises FrameError


def create_failed_image(stamp_ns: int, reason: str) -> LazyImage:
    """Create an image that raises FrameError when it is loaded, so that it is counted as skipped."""

    def raise_error(colour: bool = False) -> Array:
        raise FrameError(reason)

    return LazyImage(stamp_ns, raise_error)
