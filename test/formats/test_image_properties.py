"""For any input, the decoder returns an 8-bit image of the stated size or raises FrameError."""

import io
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.formats import images
from bev_odom2_ros.formats.pixel_encodings import ENCODINGS


@pytest.mark.parametrize("encoding", [*ENCODINGS, "unknown", ""])
def test_decode_message_handles_random_layouts(encoding):
    rng = np.random.default_rng(0)
    decoded_count = 0
    for _ in range(80):
        width, height = rng.choice([0, 1, 2, 3, 7, 16, 65], 2).tolist()
        step = int(rng.choice([0, 1, 3, 8, 9, 32, 33])) * width + int(rng.integers(2))
        data = rng.bytes(max(step * height * int(rng.choice([1, 1, 3])) + int(rng.choice([-1, 0, 0, 5])), 0))
        message = SimpleNamespace(
            encoding=encoding, width=width, height=height, step=step, data=data, is_bigendian=rng.integers(2)
        )
        with suppress(FrameError):
            image = images.decode_message(message, colour=bool(rng.integers(2)))
            assert (image.dtype, image.shape[:2]) == (np.uint8, (height, width))
            decoded_count += 1
    assert (decoded_count > 0) == (encoding in ENCODINGS)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".pgm", ".bmp", ".tif", ".webp"])
def test_decode_file_handles_random_corruption(suffix):
    rng = np.random.default_rng(1)
    rejected_count = 0
    intact = cv2.imencode(suffix, rng.integers(0, 256, (24, 32), np.uint8))[1].ravel()
    for _ in range(150):
        data = intact[: rng.choice([len(intact), rng.integers(1, len(intact))])].copy()
        data[rng.integers(min(len(data), rng.choice([40, 200, 5000])), size=3)] = rng.integers(256, size=3)
        try:
            assert images.decode_file(io.BytesIO(data.tobytes())).dtype == np.uint8
        except FrameError:
            rejected_count += 1
    assert rejected_count > 20
