"""A directory of images that are named by their stamps or numbered."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError, FrameError, RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.image_names import list_images, read_image_sequence
from bev_odom2_ros.datasets.sidecar_files import GROUND_TRUTH_FILENAME, find_entry, load_camera, load_ground_truth
from bev_odom2_ros.formats import images
from bev_odom2_ros.formats.intensity import IntensityMapper
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount

IMAGE_SUBDIRECTORIES = ("images", "cam_front_left")  # the second is ZJH-VO's
_GROUND_TRUTH_FILENAMES = (GROUND_TRUTH_FILENAME, "tum_gt.txt")


def find_image_directory(path: Path) -> Path | None:
    candidates = (find_entry(path, *IMAGE_SUBDIRECTORIES), path)
    return next((candidate for candidate in candidates if candidate and list_images(candidate)), None)


def create_lazy_frames(stamps_ns: Sequence[int], paths: Sequence[Path]) -> list[LazyFrame]:
    mapper = IntensityMapper()
    return [
        LazyFrame(stamp_ns, path.name, partial(images.decode_file, path, mapper=mapper))
        for stamp_ns, path in zip(stamps_ns, paths, strict=True)
    ]


def read_image_size(frames: Sequence[LazyFrame], source: Path) -> tuple[int, int]:
    """Return the width and height of the first image that can be decoded."""
    first_error = ""
    for frame in frames:
        try:
            height, width = frame.load_image().shape
        except FrameError as error:
            first_error = first_error or f"{frame.name}: {error}"
        else:
            return width, height
    raise RecordingError(f"none of the images in {source} can be used. {first_error}")


def load_fitted_camera(options: DatasetOptions, directory: Path, frames: Sequence[LazyFrame]) -> Camera:
    """Return the camera of `load_camera`, scaled to the size of `frames` unless the options give it."""
    if options.camera:
        return options.camera
    camera = load_camera(options, directory)
    width, height = read_image_size(frames, options.path)
    if width != height and (height, width) == (camera.width, camera.height):
        raise CalibrationError(
            f"the images are {width} x {height} with their EXIF orientation applied, but the calibration is for "
            f"{height} x {width}: calibrate the upright images, or remove their orientation tag"
        )
    return camera.fit_to_size(width, height)


def read_image_directory(options: DatasetOptions, image_directory: Path) -> Dataset:
    is_subdirectory = image_directory.name.lower() in IMAGE_SUBDIRECTORIES
    root = image_directory.parent if is_subdirectory else image_directory
    sequence = read_image_sequence(image_directory, options.rate_hz)
    frames = create_lazy_frames(sequence.stamps_ns, sequence.paths)
    ground_truth = load_ground_truth(options, find_entry(root, *_GROUND_TRUTH_FILENAMES))
    if ground_truth is not None:
        ground_truth = ground_truth.with_stamps(np.array(sequence.stamps_ns) / NS_PER_S)
    camera = load_fitted_camera(options, root, frames)
    return Dataset(frames, len(frames), camera, Mount.from_settings(options.settings), ground_truth)
