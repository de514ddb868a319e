import io
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from bev_odom2_ros.core.errors import FrameError
from bev_odom2_ros.formats.images import decode_file, decode_message
from bev_odom2_ros.formats.intensity import IntensityMapper
from bev_odom2_ros.geometry.mask_file import read_mask

WIDTH, HEIGHT = 32, 24
RED, GREEN = np.meshgrid(np.linspace(150, 255, WIDTH), np.linspace(60, 200, HEIGHT))
RGB = np.dstack([RED, GREEN, np.full_like(RED, 20)]).astype(np.uint8)
GREY = np.round(RGB @ [0.299, 0.587, 0.114]).astype(np.uint8)
CHROMA = np.full_like(GREY, 90)
TEXTURE = np.random.default_rng(0).uniform(0, 1, (120, 160))


def create_mosaic(pattern):
    channels = np.tile(np.reshape(["rgb".index(letter) for letter in pattern], (2, 2)), (HEIGHT // 2, WIDTH // 2))
    return np.take_along_axis(RGB, channels[..., None], 2)[..., 0]


def create_message(encoding, pixels, padding=0, is_bigendian=False):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    return SimpleNamespace(
        encoding=encoding,
        width=WIDTH,
        height=HEIGHT,
        step=rows.shape[1],
        is_bigendian=is_bigendian,
        data=rows.tobytes(),
    )


PIXELS_BY_ENCODING = {
    **dict.fromkeys(("mono8", "8UC1"), GREY),
    "rgb8": RGB,
    **dict.fromkeys(("bgr8", "8UC3"), RGB[..., ::-1]),
    "rgba8": np.dstack([RGB, CHROMA]),
    **dict.fromkeys(("bgra8", "8UC4"), np.dstack([RGB[..., ::-1], CHROMA])),
    **dict.fromkeys(("yuv422", "uyvy"), np.dstack([CHROMA, GREY])),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), np.dstack([GREY, CHROMA])),
    **dict.fromkeys(("nv12", "nv21"), np.vstack([GREY, CHROMA[: HEIGHT // 2]])),
    "nv24": np.vstack([GREY, CHROMA, CHROMA]),
    **{f"bayer_{pattern}8": create_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
    "16UC1": GREY.astype(np.uint16) * 4,
    "16SC3": RGB[..., ::-1].astype(np.int16) * 16,
    "32SC1": GREY.astype(np.int32) * 1024,
    "32FC1": GREY.astype(np.float32) / 255,
    "64FC3": RGB[..., ::-1].astype(np.float64),
}


def assert_image_close(image, expected=GREY, tolerance=2):
    assert image.dtype == np.uint8
    assert np.abs(image.astype(int) - expected)[1:-1, 1:-1].max() <= tolerance


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("encoding", PIXELS_BY_ENCODING)
def test_decode_message_gives_same_grey_for_every_encoding(encoding, padding):
    assert_image_close(decode_message(create_message(encoding, PIXELS_BY_ENCODING[encoding], padding)))


@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "bayer_rggb8", "bayer_gbrg8"])
def test_decode_message_gives_rgb_on_request(encoding):
    assert_image_close(decode_message(create_message(encoding, PIXELS_BY_ENCODING[encoding]), colour=True), RGB)


@pytest.mark.parametrize("encoding", ["nv12", "nv21"])
def test_semi_planar_step_may_cover_all_planes(encoding):
    luma, u_plane, v_plane = np.split(
        cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420).ravel(), [GREY.size, GREY.size * 5 // 4]
    )
    chroma = np.column_stack([u_plane, v_plane] if encoding == "nv12" else [v_plane, u_plane])
    message = create_message(encoding, np.append(luma, chroma).reshape(HEIGHT, -1))
    assert_image_close(decode_message(message, colour=True), RGB, tolerance=8)


@pytest.mark.parametrize("is_bigendian", [False, True])
@pytest.mark.parametrize("bit_count", [10, 12, 16])
@pytest.mark.parametrize("name", ["mono", "bgr", "bayer_grbg"])
def test_16_bit_message_is_scaled_by_bits_in_use(name, bit_count, is_bigendian):
    pixels = (PIXELS_BY_ENCODING[f"{name}8"].astype(int) << (bit_count - 8)).astype(">u2" if is_bigendian else "<u2")
    assert_image_close(decode_message(create_message(f"{name}16", pixels, 3, is_bigendian)))


@pytest.mark.parametrize(
    ("suffix", "image_format", "pixels"),
    [
        (".jpg", "jpeg", RGB[..., ::-1]),
        (".png", "anything", RGB[..., ::-1]),
        (".png", "mono16; png compressed", GREY.astype(np.uint16) << 4),
        (".png", "bayer_gbrg8; png compressed ", create_mosaic("gbrg")),
        *((suffix, "", RGB[..., ::-1].astype(np.uint16) << 2) for suffix in (".png", ".tif")),
        (".tif", "tiff", GREY.astype(np.float32) / 255),
    ],
)
def test_compressed_image_gives_same_grey(suffix, image_format, pixels):
    assert_image_close(decode_message(SimpleNamespace(format=image_format, data=cv2.imencode(suffix, pixels)[1])))


@pytest.mark.parametrize(("low", "high"), [(0, 500), (7900, 8200), (30_000, 30_100), (293.0, 299.0), (-0.01, 0.01)])
@pytest.mark.parametrize("saturated_rows", [0, 1, 20])
def test_mapping_keeps_contrast_despite_outliers(low, high, saturated_rows):
    image = (low + TEXTURE * (high - low)).astype(np.uint16 if isinstance(low, int) else np.float32)
    image[:saturated_rows] = 65535
    image[-1, :3] = 0, 50_000, 60_000 if isinstance(low, int) else np.nan
    mapped = IntensityMapper().convert_to_8_bits(image)[20:-1]
    assert mapped.std() > 28
    assert np.corrcoef(mapped.ravel(), TEXTURE[20:-1].ravel())[0, 1] > 0.999


def test_mapping_is_steady_until_exposure_changes():
    mapper = IntensityMapper()
    probe_values = []
    for maximum in (505, 520, 500, 300, 525, 4000):
        image = (TEXTURE * maximum).astype(np.uint16)
        image[0, 0] = 160
        probe_values.append(mapper.convert_to_8_bits(image)[0, 0])
    assert probe_values == [80, 80, 80, 80, 80, 10]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "rot90_count"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(image_format, orientation, rot90_count):
    exif = Image.Exif()
    exif[274] = orientation
    file = io.BytesIO()
    options = {} if image_format == "TIFF" else {"quality": 98, "lossless": True}
    Image.fromarray(np.rot90(GREY, rot90_count)).save(file, image_format, exif=exif, **options)
    assert_image_close(decode_file(file))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"step": 32}, "its step is 32"),
        ({"data": b"1"}, "it has 1 bytes"),
        ({"encoding": "mjpeg"}, "not supported"),
        ({"width": 50_000}, "8192"),
        ({"height": 0}, "from 1 to"),
    ],
)
def test_malformed_message_error_names_cause(change, cause):
    with pytest.raises(FrameError, match=cause):
        decode_message(SimpleNamespace(**vars(create_message("rgb8", RGB)) | change))


@pytest.mark.parametrize(("image_format", "cause"), [("zstd", "republish"), ("16UC1; compressedDepth png", "depth")])
def test_unsupported_transport_is_named(image_format, cause):
    with pytest.raises(FrameError, match=cause):
        decode_message(SimpleNamespace(format=image_format, data=b"1234"))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_truncated_file_is_never_partly_decoded(suffix):
    data = cv2.imencode(suffix, (TEXTURE * 255).astype(np.uint8))[1].tobytes()
    for length in (0, 10, 100, len(data) // 2):
        with pytest.raises(FrameError):
            decode_file(io.BytesIO(data[:length]))


@pytest.mark.parametrize("size", [(50_000, 10), (12_000, 12_000), (50_000, 50_000)])
def test_oversized_image_is_rejected_by_header(size):
    png = cv2.imencode(".png", GREY)[1].tobytes()
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    with pytest.raises(FrameError, match="8192"):
        decode_file(io.BytesIO(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]))


@pytest.mark.parametrize("white", [np.uint8(1), np.uint8(255), np.uint16(1), np.uint16(65535)])
def test_read_mask_accepts_any_white_level(tmp_path, white):
    cv2.imwrite(str(tmp_path / "mask.png"), np.eye(4, dtype=white.dtype) * white)
    assert (read_mask(str(tmp_path / "mask.png")) == np.eye(4)).all()
