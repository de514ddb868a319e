"""The pixel encodings of sensor_msgs/Image."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.geometry.camera import MAX_SIDE
from bev_odom2_ros.utils.arrays import Array


class PixelEncoding(NamedTuple):
    dtype: str
    channel_count: int
    layout: str  # OpenCV's name for the channel order


# OpenCV names a Bayer pattern by its second row and column, ROS by its first.
_BAYER_LAYOUTS = {"rggb": "BayerBG", "bggr": "BayerRG", "gbrg": "BayerGR", "grbg": "BayerGB"}
_NAMED_LAYOUTS = {
    "mono": (1, "GRAY"),
    **{name: (len(name), name.upper()) for name in ("rgb", "bgr", "rgba", "bgra")},
    **{f"bayer_{pattern}": (1, layout) for pattern, layout in _BAYER_LAYOUTS.items()},
}
_GENERIC_DTYPES = {"8u": "u1", "8s": "i1", "16u": "u2", "16s": "i2", "32s": "i4", "32f": "f4", "64f": "f8"}
_GENERIC_LAYOUTS = {1: "GRAY", 2: "GRAY", 3: "BGR", 4: "BGRA"}  # of two channels, the first is used
_SEMI_PLANAR_BYTES_PER_PIXEL = {"nv12": 1.5, "nv21": 1.5, "nv24": 3.0}

ENCODINGS = {
    **{
        f"{name}{8 * byte_count}": PixelEncoding(f"u{byte_count}", *layout)
        for name, layout in _NAMED_LAYOUTS.items()
        for byte_count in (1, 2)
    },
    **{
        f"{name}c{channel_count}": PixelEncoding(dtype, channel_count, layout)
        for name, dtype in _GENERIC_DTYPES.items()
        for channel_count, layout in _GENERIC_LAYOUTS.items()
    },
    **dict.fromkeys(("yuv422", "uyvy"), PixelEncoding("u1", 2, "YUV_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), PixelEncoding("u1", 2, "YUV_YUY2")),
    **{name: PixelEncoding("u1", 1, "GRAY") for name in _SEMI_PLANAR_BYTES_PER_PIXEL},
}


def check_image_size(width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        raise FrameError(f"the image is {width} x {height}; each side must be from 1 to {MAX_SIDE} pixels")


def convert_color(pixels: Array, layout: str, colour: bool = False) -> Array:
    """Convert to grey or, if `colour` is set and the `layout` has colour, to RGB."""
    source, separator, byte_order = layout.partition("_")
    target = "RGB" if colour else "GRAY"
    if source in ("GRAY", target):
        return pixels
    if pixels.dtype not in (np.uint8, np.uint16, np.float32):
        with np.errstate(over="ignore", invalid="ignore"):
            pixels = pixels.astype(np.float32)
    return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{source}2{target}{separator}{byte_order}"))


def _extract_rows(message: Any, data: Array, row_count: int, row_bytes: int, step: int) -> Array:
    if step < row_bytes or len(data) < step * row_count:
        raise FrameError(
            f"a {message.width} x {message.height} {message.encoding} image needs {row_bytes} bytes a row, "
            f"but its step is {message.step} and it has {len(message.data)} bytes"
        )
    return np.ascontiguousarray(data[: step * row_count].reshape(row_count, step)[:, :row_bytes])


def _unpack_semi_planar(message: Any, name: str, colour: bool) -> Array:
    """A luma plane, then interleaved chroma. Drivers state `step` either for the luma plane or for all planes."""
    width, height, step = message.width, message.height, message.step
    data = np.frombuffer(message.data, np.uint8)
    bytes_per_pixel = _SEMI_PLANAR_BYTES_PER_PIXEL[name]
    if len(data) < step * height * bytes_per_pixel:
        step = int(min(step, len(data) / height / bytes_per_pixel))
        if len(data) != step * height * bytes_per_pixel:
            step = 0
    luma = _extract_rows(message, data, height, width, step)
    if not colour:
        return luma
    chroma_data = data[step * height :]
    if name == "nv24":
        chroma = _extract_rows(message, chroma_data, height, 2 * width, 2 * step).reshape(height, width, 2)
        return cv2.cvtColor(np.dstack([luma, chroma]), cv2.COLOR_YUV2RGB)
    if width % 2 or height % 2:
        raise FrameError(f"a {name} image must have an even width and height, not {width} x {height}")
    chroma = _extract_rows(message, chroma_data, height // 2, width, step)
    return convert_color(np.vstack([luma, chroma]), f"YUV_{name.upper()}", colour)


def unpack_pixels(message: Any, colour: bool = False) -> Array:
    """Return the grey or RGB pixels of a sensor_msgs/Image, at their original bit depth."""
    name, width, height = message.encoding.lower(), message.width, message.height
    if name not in ENCODINGS:
        raise FrameError(f"encoding {message.encoding!r} is not supported: use one that sensor_msgs defines")
    check_image_size(width, height)
    if name in _SEMI_PLANAR_BYTES_PER_PIXEL:
        return _unpack_semi_planar(message, name, colour)
    encoding = ENCODINGS[name]
    if encoding.layout.startswith("YUV") and width % 2:
        raise FrameError(f"a {name} image must have an even width, not {width}")
    dtype = np.dtype(encoding.dtype)
    row_bytes = width * encoding.channel_count * dtype.itemsize
    rows = _extract_rows(message, np.frombuffer(message.data, np.uint8), height, row_bytes, message.step)
    values = rows.view(dtype.newbyteorder(">" if message.is_bigendian else "<")).astype(dtype, copy=False)
    pixels = values.reshape(height, width, encoding.channel_count)
    if encoding.layout == "GRAY" or encoding.channel_count == 1:
        pixels = pixels[..., 0]
    return convert_color(pixels, encoding.layout, colour)
