"""The EuRoC (ASL) and TUM RGB-D layouts. Both list their images in an index file."""

import logging
from decimal import Decimal
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.image_directory import create_lazy_frames, load_fitted_camera
from bev_odom2_ros.datasets.sidecar_files import CALIBRATION_FILENAME, find_entry, load_ground_truth
from bev_odom2_ros.formats.stamps import find_stamp_columns, match_stamp_columns
from bev_odom2_ros.formats.tables import open_table
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory

_EUROC_GROUND_TRUTH_DIRECTORIES = ("state_groundtruth_estimate0", "mocap0", "vicon0")

_logger = logging.getLogger(__name__)


def find_euroc_camera(path: Path) -> Path | None:
    """Accept the sequence, its mav0, or one camera's directory."""
    candidates = (path / "mav0" / "cam0", path / "cam0", path)
    return next(
        (camera for camera in candidates if (camera / "data.csv").is_file() and (camera / "data").is_dir()), None
    )


def is_tum_rgbd(path: Path) -> bool:
    return (path / "rgb.txt").is_file()


def _read_index(path: Path, image_root: Path, units_per_second: int) -> list[LazyFrame]:
    """Each row has a stamp and a file name. Stamps are parsed exactly, which floats cannot do for nanoseconds."""
    table = open_table(path, lambda names: "filename" in names)
    has_names = len(table.columns) == table.column_count and bool(match_stamp_columns(table.column_names))
    stamp_index = find_stamp_columns(table)[0] if has_names else 0
    name_index = table.column_names.index("filename") if has_names else 1
    paths_by_stamp_ns = {}
    for line_number, cells in table.iterate_rows():
        try:
            stamp_ns = int(Decimal(cells[stamp_index]) * NS_PER_S / units_per_second)
            paths_by_stamp_ns[stamp_ns] = image_root / cells[name_index].replace("\\", "/")
        except (ArithmeticError, IndexError, ValueError) as error:
            raise RecordingError(
                f"{path}, line {line_number}: expected a stamp and a file name, not {cells}"
            ) from error
    if len(paths_by_stamp_ns) < 2:
        raise RecordingError(f"{path} lists fewer than two images")
    stamps_ns = sorted(paths_by_stamp_ns)
    return create_lazy_frames(stamps_ns, [paths_by_stamp_ns[stamp_ns] for stamp_ns in stamps_ns])


def _load_sensor_ground_truth(options: DatasetOptions, path: Path | None) -> Trajectory | None:
    """These datasets give the pose of a sensor that is often flown or hand-held, and then cannot be evaluated."""
    if options.ground_truth_source:
        return load_ground_truth(options)
    try:
        return load_ground_truth(options, path)
    except RecordingError as error:
        _logger.warning("the ground truth is not used: %s", error)
        return None


def _create_dataset(
    options: DatasetOptions, frames: list[LazyFrame], calibration_directory: Path, ground_truth_path: Path | None
) -> Dataset:
    camera = load_fitted_camera(options, calibration_directory, frames)
    ground_truth = _load_sensor_ground_truth(options, ground_truth_path)
    if ground_truth is not None:
        ground_truth = ground_truth.with_stamps(np.array([frame.stamp_ns for frame in frames]) / NS_PER_S)
    return Dataset(frames, len(frames), camera, Mount.from_settings(options.settings), ground_truth)


def read_euroc(options: DatasetOptions, camera_directory: Path) -> Dataset:
    frames = _read_index(camera_directory / "data.csv", camera_directory / "data", NS_PER_S)
    ground_truth_directory = find_entry(camera_directory.resolve().parent, *_EUROC_GROUND_TRUTH_DIRECTORIES)
    ground_truth_path = ground_truth_directory / "data.csv" if ground_truth_directory else None
    calibration_directory = options.path if find_entry(options.path, CALIBRATION_FILENAME) else camera_directory
    return _create_dataset(options, frames, calibration_directory, ground_truth_path)


def read_tum_rgbd(options: DatasetOptions) -> Dataset:
    frames = _read_index(options.path / "rgb.txt", options.path, 1)
    return _create_dataset(options, frames, options.path, find_entry(options.path, "groundtruth.txt"))
