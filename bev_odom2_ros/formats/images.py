"""Decodes image files and messages to 8-bit grey or, on request, RGB."""

import io
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.formats.intensity import IntensityMapper
from bev_odom2_ros.formats.pixel_encodings import ENCODINGS, check_image_size, convert_color, unpack_pixels
from bev_odom2_ros.geometry.camera import MAX_SIDE
from bev_odom2_ros.utils.arrays import Array

FORMATS = ("JPEG", "PNG", "PPM", "BMP", "TIFF", "WEBP")
SUFFIXES = (".jpg", ".jpeg", ".png", ".pgm", ".ppm", ".bmp", ".tif", ".tiff", ".webp")
_EXIF_ORIENTATION_TAG = 274
_TIFF_BITS_PER_SAMPLE_TAG = 258

# check_image_size applies a lower limit, as an error.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def _has_16_bit_channels(image: Any) -> bool:
    """Pillow would reduce a colour image with 16 bits per channel to the high bytes."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM", "TIFF"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(_TIFF_BITS_PER_SAMPLE_TAG, 8)) > 8)
    *_, decoder_arguments = image.tile[0]
    if image.format == "PNG":
        return ";16" in decoder_arguments
    return any(isinstance(argument, int) and argument > 255 for argument in decoder_arguments)  # PPM's maximum value


def _read_with_opencv(source: Path | io.BytesIO, colour: bool) -> Array:
    data = source.read_bytes() if isinstance(source, Path) else source.getvalue()
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    if pixels is None:
        raise FrameError("the image is damaged")
    return convert_color(pixels, "BGR", colour)


def read_pixels(source: Path | io.BytesIO, colour: bool = False) -> Array:
    """Return the grey or RGB pixels at their original bit depth, with the EXIF orientation applied."""
    try:
        with Image.open(source, formats=FORMATS) as image:
            check_image_size(*image.size)
            if _has_16_bit_channels(image):
                return _read_with_opencv(source, colour)
            mode = "RGB" if colour and image.mode in ("RGB", "RGBA") else "L"
            image.draft(mode, None)  # skips the chroma of a JPEG if grey is requested
            image.load()
            # Pillow applies the orientation of a TIFF when it loads it.
            is_rotated = image.format != "TIFF" and image.getexif().get(_EXIF_ORIENTATION_TAG, 1) != 1
            upright = ImageOps.exif_transpose(image) if is_rotated else image
            return np.asarray(upright if upright.mode.startswith(("I", "F")) else upright.convert(mode))
    except Image.DecompressionBombError as error:
        raise FrameError(f"the image is larger than {MAX_SIDE} pixels a side") from error
    except UnidentifiedImageError as error:
        raise FrameError(f"the image is damaged, or is none of {', '.join(FORMATS)}") from error
    except (OSError, SyntaxError, ValueError, TypeError, IndexError, cv2.error) as error:
        raise FrameError(f"the image cannot be decoded: {error}") from error


def decode_file(source: Path | io.BytesIO, colour: bool = False, mapper: IntensityMapper | None = None) -> Array:
    """Decode an image file. The images of one sequence must share a `mapper`."""
    return (mapper or IntensityMapper()).convert_to_8_bits(read_pixels(source, colour))


def _unpack_compressed_pixels(message: Any, colour: bool) -> Array:
    """`format` is a codec's name, or `ENCODING; CODEC compressed ...` from image_transport."""
    image_format = message.format.lower()
    if "compresseddepth" in image_format:
        raise FrameError(f"format {message.format!r} is a depth image: set image_topic to a colour or grey image")
    if "zstd" in image_format:
        raise FrameError("the zstd transport is not supported: use `ros2 run image_transport republish zstd raw`")
    pixels = read_pixels(io.BytesIO(message.data), colour)
    encoding_name, _, codec = image_format.partition(";")
    is_mosaic = encoding_name.startswith("bayer_") and not any(order in codec.split() for order in ("bgr8", "rgb8"))
    if is_mosaic and encoding_name in ENCODINGS and pixels.ndim == 2:
        mosaic = pixels if pixels.dtype == np.uint8 else pixels.astype(np.uint16)
        return convert_color(mosaic, ENCODINGS[encoding_name].layout, colour)
    return pixels


def decode_message(message: Any, colour: bool = False, mapper: IntensityMapper | None = None) -> Array:
    """Decode an Image or CompressedImage of rclpy or rosbags. The images of one topic must share a `mapper`."""
    is_raw = hasattr(message, "step")
    pixels = unpack_pixels(message, colour) if is_raw else _unpack_compressed_pixels(message, colour)
    return (mapper or IntensityMapper()).convert_to_8_bits(pixels)


def encode_jpeg(image: Array) -> Array:
    _, data = cv2.imencode(".jpg", image)
    return data.ravel()
