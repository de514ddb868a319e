"""A video file, with its calibration in the same directory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.sidecar_files import load_camera, load_ground_truth
from bev_odom2_ros.formats.lazy_image import LazyImage
from bev_odom2_ros.geometry.mount import Mount

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv"),
    *(".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg"),
)


def _iterate_frames(images: Iterable[LazyImage], rate_hz: float | None) -> Iterator[LazyFrame]:
    for index, image in enumerate(images):
        stamp_ns = round(index * NS_PER_S / rate_hz) if rate_hz else image.stamp_ns
        yield LazyFrame(stamp_ns, f"frame {index}", image.load_image)


@contextmanager
def open_video_dataset(options: DatasetOptions) -> Iterator[Dataset]:
    from bev_odom2_ros.formats.video_reader import open_video  # loads FFmpeg

    with open_video(options.path) as video:
        if not (video.has_stamps or options.rate_hz):
            raise RecordingError(f"{options.path} has no time stamps: give the frame rate with --rate")
        yield Dataset(
            _iterate_frames(video.iterate_images(), options.rate_hz),
            video.frame_count,
            load_camera(options, options.path.parent),
            Mount.from_settings(options.settings),
            load_ground_truth(options),
        )
