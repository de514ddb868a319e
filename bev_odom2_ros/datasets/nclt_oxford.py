"""NCLT and Oxford Radar RobotCar, as they are downloaded. Their pose files have north, east and down axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from bev_odom2_ros.core.errors import CalibrationError, FrameError, RecordingError
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.image_names import list_numbered_images
from bev_odom2_ros.datasets.sidecar_files import load_ground_truth
from bev_odom2_ros.formats import images
from bev_odom2_ros.formats.pixel_encodings import convert_color
from bev_odom2_ros.formats.tables import open_table
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

NCLT_IMAGE_DIRECTORY = "lb3/Cam5"
NCLT_TABLE_FILENAME = "U2D_Cam5_1616X1232.txt"
NCLT_RAW_SHAPE = (1232, 1616)
NCLT_CROP = np.s_[150:1050, 400:1000]
NCLT_CAMERA = Camera(900, 600, 399.434, 399.434, 427.331, 426.362)
NCLT_MOUNT = {"camera_pitch": 0.31, "camera_roll": 0.1, "camera_yaw": -0.75, "camera_x": 0.077, "camera_y": -0.004}
NCLT_POSE_COLUMNS = range(7)

OXFORD_IMAGE_DIRECTORY = "mono_rear"
OXFORD_TABLE_FILENAME = "mono_rear_distortion_lut.bin"
OXFORD_RAW_SHAPE = (1024, 1024)
OXFORD_CROP = np.s_[200:712]  # without the sky and the car's own body
OXFORD_CAMERA = Camera(1024, 512, 400.0, 400.0, 508.222, 298.187)
# Relative to the INS, whose poses are the ground truth.
OXFORD_MOUNT = {"camera_pitch": 12.0, "camera_roll": -1.6, "camera_yaw": 179.18, "camera_x": -0.33, "camera_y": 0.04}
OXFORD_POSE_COLUMNS = (0, 5, 6, 7, 12, 13, 14)


def _find_file(candidate_paths: Iterable[Path]) -> Path | None:
    return next((path for path in candidate_paths if path.is_file()), None)


def _find_undistortion_table(options: DatasetOptions, filename: str) -> Path:
    directory = options.path.resolve()
    if options.settings.calibration:
        path = _find_file([Path(options.settings.calibration)])
    else:
        path = _find_file([directory / filename, directory.parent / filename, *directory.parent.glob(f"*/{filename}")])
    if path is None:
        raise CalibrationError(
            f"{options.path} needs the dataset's undistortion table {filename}: put it there, or give --calibration"
        )
    return path


def _read_ned_poses(path: Path, column_indices: Sequence[int]) -> Trajectory:
    """The columns are microseconds, north, east, down, roll, pitch and yaw."""
    table = open_table(path)
    if table.column_count <= max(column_indices):
        raise RecordingError(f"{path} is not the dataset's pose file: it has only {table.column_count} columns")
    rows = table.read_numbers(column_indices, allow_nan=True)
    rows = rows[np.isfinite(rows).all(axis=1)]
    times_us, unique_indices = np.unique(rows[:, :1], return_index=True)
    _, north, east, down, roll, pitch, yaw = rows[unique_indices].T
    positions = np.column_stack([north, -east, -down])
    return Trajectory(rotations.from_angles(roll, -pitch, -yaw), positions - positions[:1], times_us / 1e6)


def _load_undistorted_image(
    raw_shape: tuple[int, int], source_pixels: Array, layout: str, path: Path, colour: bool = False
) -> Array:
    raw = images.decode_file(path, colour and layout == "GRAY")
    if raw.shape[:2] != raw_shape:
        raise FrameError(f"the image is {raw.shape[1]} x {raw.shape[0]}, expected {raw_shape[1]} x {raw_shape[0]}")
    return cv2.remap(convert_color(raw, layout, colour), source_pixels, None, cv2.INTER_LINEAR)


def _create_frames(directory: Path, load_image: Callable[..., Array]) -> list[LazyFrame]:
    paths = list_numbered_images(directory)
    return [LazyFrame(int(time_us) * 1000, path.name, partial(load_image, path)) for time_us, path in paths.items()]


def _create_mount(options: DatasetOptions, defaults: dict[str, float]) -> Mount:
    missing_values = {name: value for name, value in defaults.items() if getattr(options.settings, name) is None}
    return Mount.from_settings(options.settings.with_overrides(missing_values))


def _load_poses(options: DatasetOptions, path: Path | None, column_indices: Sequence[int]) -> Trajectory | None:
    if options.ground_truth_source or path is None:
        return load_ground_truth(options)
    return _read_ned_poses(path, column_indices)


def _read_nclt_table(path: Path) -> Array:
    """Return the raw (x, y) of each undistorted pixel."""
    source_pixels = np.full((*NCLT_RAW_SHAPE, 2), -1, np.float32)
    try:
        rows, columns, source_rows, source_columns = np.loadtxt(path, skiprows=1, ndmin=2).T
        source_pixels[rows.astype(int), columns.astype(int)] = np.column_stack([source_columns, source_rows])
    except (ValueError, IndexError) as error:
        raise CalibrationError(f"{path} is not NCLT's {NCLT_TABLE_FILENAME}") from error
    return source_pixels


def read_nclt(options: DatasetOptions) -> Dataset:
    """The forward camera is mounted on its side, so its images are cropped and rotated upright."""
    source_pixels = _read_nclt_table(_find_undistortion_table(options, NCLT_TABLE_FILENAME))
    upright_pixels = np.ascontiguousarray(np.rot90(source_pixels[NCLT_CROP], -1))
    directory = options.path.resolve()
    poses_path = _find_file(
        parent / subdirectory / f"groundtruth_{directory.name}.csv"
        for parent in (directory, directory.parent)
        for subdirectory in ("", "ground_truth")
    )
    load_image = partial(_load_undistorted_image, NCLT_RAW_SHAPE, upright_pixels, "GRAY")
    frames = _create_frames(options.path / NCLT_IMAGE_DIRECTORY, load_image)
    ground_truth = _load_poses(options, poses_path, NCLT_POSE_COLUMNS)
    return Dataset(frames, len(frames), NCLT_CAMERA, _create_mount(options, NCLT_MOUNT), ground_truth)


def read_oxford(options: DatasetOptions) -> Dataset:
    """Read the rear camera."""
    path = _find_undistortion_table(options, OXFORD_TABLE_FILENAME)
    dtype = np.dtype("<f8")
    if path.stat().st_size != 2 * dtype.itemsize * math.prod(OXFORD_RAW_SHAPE):
        raise CalibrationError(f"{path} is not the RobotCar SDK's {OXFORD_TABLE_FILENAME}")
    source_x, source_y = np.fromfile(path, dtype).reshape(2, *OXFORD_RAW_SHAPE)
    source_pixels = np.dstack([source_x, source_y])[OXFORD_CROP].astype(np.float32)
    load_image = partial(_load_undistorted_image, OXFORD_RAW_SHAPE, source_pixels, "BayerBG")
    frames = _create_frames(options.path / OXFORD_IMAGE_DIRECTORY, load_image)
    ground_truth = _load_poses(options, _find_file([options.path / "gps" / "ins.csv"]), OXFORD_POSE_COLUMNS)
    return Dataset(frames, len(frames), OXFORD_CAMERA, _create_mount(options, OXFORD_MOUNT), ground_truth)
