"""Video files and video topics. The brightness of each frame encodes its index."""

import os
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np
import pytest

from bev_odom2_ros.core.errors import FrameError, RecordingError
from bev_odom2_ros.formats.image_stream import ImageStreamDecoder
from bev_odom2_ros.formats.video_reader import open_video

FRAME_COUNT = 40
INTERVAL_NS = 10**8
LEVEL_STEP = 4
TEXTURES = np.random.default_rng(0).integers(0, 60, (FRAME_COUNT, 96, 128))
CODECS = {".mp4": "libx264", ".mkv": "libx264", ".ts": "libx264", ".h264": "libx264", ".avi": "mpeg4", ".mov": "mpeg4"}


def encode_packets(stream):
    for index, texture in enumerate(TEXTURES):
        grey = (texture + LEVEL_STEP * index).astype(np.uint8)
        yield from stream.encode(av.VideoFrame.from_ndarray(np.dstack([grey] * 3), "rgb24"))
    yield from stream.encode()


def write_video(path):
    with av.open(str(path), "w") as container:
        options = {"g": "10", "bf": "2", "b": "2M", "sc_threshold": "0", "video_size": "128x96"}
        stream = container.add_stream(CODECS[path.suffix], rate=10, options=options)
        for packet in encode_packets(stream):
            container.mux(packet)
    return path


def load_frame_indices(images):
    """Return the index that each decodable image shows, by the index that its stamp implies."""
    indices = {}
    for image in images:
        with suppress(FrameError):
            indices[image.stamp_ns / INTERVAL_NS] = round((image.load_image().mean() - TEXTURES.mean()) / LEVEL_STEP)
    return indices


def read_images(path):
    with open_video(path) as video:
        return list(video.iterate_images())


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi", ".mov"])
def test_intact_video_gives_every_frame_with_its_stamp(tmp_path, suffix):
    indices = load_frame_indices(read_images(write_video(tmp_path / f"video{suffix}")))
    assert list(indices.values()) == list(range(FRAME_COUNT))
    assert (np.diff(list(indices)) == 1).all()


def test_video_name_need_not_be_utf_8(tmp_path):
    path = write_video(tmp_path / "video.mp4").rename(tmp_path / os.fsdecode(b"stra\xdfe:1.mp4"))
    assert len(read_images(path)) == FRAME_COUNT


def test_elementary_stream_has_no_stamps(tmp_path):
    with open_video(write_video(tmp_path / "video.h264")) as video:
        assert not video.has_stamps
        assert list(load_frame_indices(video.iterate_images()).values()) == list(range(FRAME_COUNT))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_truncated_video_raises(tmp_path, suffix):
    path = write_video(tmp_path / f"video{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(RecordingError, match="truncated"):
        read_images(path)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".mov"])
def test_damaged_frames_are_counted_and_never_shown(tmp_path, suffix):
    path = write_video(tmp_path / f"video{suffix}")
    data = np.fromfile(path, np.uint8)
    data[len(data) // 3 :][: len(data) // 10] = 0
    data.tofile(path)
    images = read_images(path)
    indices = load_frame_indices(images)
    assert len(images) == FRAME_COUNT
    assert FRAME_COUNT // 2 <= len(indices) < FRAME_COUNT
    assert list(indices) == list(indices.values())


@pytest.mark.parametrize("first_packet", [0, 4])
@pytest.mark.parametrize("image_format", ["h264", "rgb8; H.264", "libx264"])
def test_h264_topic_is_decoded_from_first_keyframe(tmp_path, image_format, first_packet):
    with av.open(str(write_video(tmp_path / "video.h264"))) as container:
        payloads = [np.frombuffer(bytes(packet), np.uint8) for packet in container.demux() if packet.size]
    decoder = ImageStreamDecoder()
    images = []
    for index in range(first_packet, FRAME_COUNT):
        message = SimpleNamespace(format=image_format, data=payloads[index])
        images += decoder.receive_message(message, index * INTERVAL_NS)
    images += decoder.flush_images()
    assert len(images) == FRAME_COUNT - first_packet
    assert load_frame_indices(images) == {index: index for index in range(10 if first_packet else 0, FRAME_COUNT)}
