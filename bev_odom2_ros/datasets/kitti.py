"""KITTI odometry sequences and synchronized raw drives, as they are downloaded."""

from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError, RecordingError
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions, LazyFrame
from bev_odom2_ros.datasets.image_directory import create_lazy_frames, read_image_size
from bev_odom2_ros.datasets.image_names import list_numbered_images
from bev_odom2_ros.datasets.sidecar_files import load_camera, load_ground_truth
from bev_odom2_ros.formats.stamps import read_times
from bev_odom2_ros.formats.tables import iterate_lines, open_table
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.files import read_text

_CAMERA_INDICES = (0, 2, 1, 3)  # the left cameras first
_MAX_CALIBRATION_BYTES = 100_000
_CAMERA_CALIBRATION_FILENAME = "calib_cam_to_cam.txt"
_OXTS_POSE_COLUMNS = range(6)  # latitude, longitude, altitude, roll, pitch, yaw


def find_odometry_camera(directory: Path) -> int | None:
    return next((index for index in _CAMERA_INDICES if (directory / f"image_{index}").is_dir()), None)


def find_raw_camera(directory: Path) -> int | None:
    return next((index for index in _CAMERA_INDICES if (directory / f"image_0{index}" / "data").is_dir()), None)


def _read_matrix(path: Path, name: str, row_count: int, column_count: int) -> Array:
    lines = (line.partition(":") for line in read_text(path, CalibrationError, _MAX_CALIBRATION_BYTES).splitlines())
    values = {key.strip().lower(): numbers.partition("#")[0].split() for key, _, numbers in lines}
    try:
        return np.array(values[name.lower()], float).reshape(row_count, column_count)
    except (KeyError, ValueError) as error:
        raise CalibrationError(f"{path} needs a line `{name}:` with {row_count * column_count} numbers") from error


def _create_frames(directory: Path, stamps_ns: list[int], times_path: Path) -> list[LazyFrame]:
    paths = list_numbered_images(directory)
    if not paths:
        raise RecordingError(f"{directory} has no images")
    if max(paths) >= len(stamps_ns):
        raise RecordingError(f"{times_path} has {len(stamps_ns)} times, but the images go up to number {max(paths)}")
    return create_lazy_frames([stamps_ns[int(number)] for number in paths], list(paths.values()))


def _create_dataset(
    options: DatasetOptions,
    frames: list[LazyFrame],
    calibration_path: Path,
    projection_name: str,
    ground_truth: Trajectory | None,
) -> Dataset:
    if options.camera or options.settings.calibration:
        camera = load_camera(options, options.path)
    else:
        (fx, _, cx, _), (_, fy, cy, _), _ = _read_matrix(calibration_path, projection_name, 3, 4).tolist()
        camera = Camera(*read_image_size(frames, options.path), fx, fy, cx, cy)
    return Dataset(frames, len(frames), camera, Mount.from_settings(options.settings), ground_truth)


def read_odometry_sequence(options: DatasetOptions, camera_index: int) -> Dataset:
    directory = options.path.resolve()
    times_path = directory / "times.txt"
    times_s = read_times(times_path)
    stamps_ns = [round(time_s * NS_PER_S) for time_s in times_s.tolist()]
    frames = _create_frames(directory / f"image_{camera_index}", stamps_ns, times_path)
    ground_truth = load_ground_truth(options, directory.parent.parent / "poses" / f"{directory.name}.txt")
    if ground_truth is not None:
        ground_truth = ground_truth.with_stamps(times_s)
    return _create_dataset(options, frames, directory / "calib.txt", f"P{camera_index}", ground_truth)


def _read_raw_stamps_ns(path: Path) -> list[int]:
    try:
        times = np.array([line.text.strip() for line in iterate_lines(path)], "datetime64[ns]")
    except ValueError as error:
        raise RecordingError(f"{path} must have a date and time on each line") from error
    return list(map(int, times.astype(np.int64)))


def _read_extrinsics(path: Path) -> Array:
    return rotations.build_transform(_read_matrix(path, "R", 3, 3), _read_matrix(path, "T", 3, 1).ravel())


def _read_raw_ground_truth(drive: Path, projection: Array) -> Trajectory:
    """Return the INS poses moved to the camera, since the base is taken to be below the camera."""
    velodyne_from_imu = _read_extrinsics(drive.parent / "calib_imu_to_velo.txt")
    camera_from_velodyne = _read_extrinsics(drive.parent / "calib_velo_to_cam.txt")
    imu_from_camera = np.linalg.inv(camera_from_velodyne @ velodyne_from_imu)
    rectified_from_camera = _read_matrix(drive.parent / _CAMERA_CALIBRATION_FILENAME, "R_rect_00", 3, 3)
    imu_from_rectified = imu_from_camera[:3, :3] @ rectified_from_camera.T
    stereo_offset = -np.linalg.solve(projection[:, :3], projection[:, 3])
    camera_position = imu_from_camera[:3, 3] + imu_from_rectified @ stereo_offset

    paths = sorted((drive / "oxts" / "data").glob("*.txt"))
    stamps_ns = _read_raw_stamps_ns(drive / "oxts" / "timestamps.txt")
    if len(paths) != len(stamps_ns):
        raise RecordingError(f"{drive / 'oxts'} has {len(paths)} records but {len(stamps_ns)} times")
    records = np.array([open_table(path).read_numbers(_OXTS_POSE_COLUMNS)[0] for path in paths])
    coordinates, angles = np.hsplit(records, 2)
    world_from_imu = rotations.from_angles(*angles.T)
    positions = Datum(*coordinates[0]).to_local(*coordinates.T) + world_from_imu @ camera_position
    world_from_base = world_from_imu @ imu_from_rectified @ rotations.BODY_FROM_OPTICAL.T
    return Trajectory(world_from_base, positions, np.array(stamps_ns) / NS_PER_S)


def read_raw_drive(options: DatasetOptions, camera_index: int) -> Dataset:
    drive = options.path.resolve()
    if drive.name.endswith("_extract") and not (options.camera or options.settings.calibration):
        raise CalibrationError(f"{drive} has unrectified images: use the _sync download, or give --calibration")
    camera_directory = drive / f"image_0{camera_index}"
    calibration_path = drive.parent / _CAMERA_CALIBRATION_FILENAME
    projection_name = f"P_rect_0{camera_index}"
    times_path = camera_directory / "timestamps.txt"
    stamps_ns = _read_raw_stamps_ns(times_path)
    frames = _create_frames(camera_directory / "data", stamps_ns, times_path)
    ground_truth = load_ground_truth(options)
    if ground_truth is not None:
        ground_truth = ground_truth.with_stamps(np.array(stamps_ns) / NS_PER_S)
    elif (drive / "oxts").is_dir():
        ground_truth = _read_raw_ground_truth(drive, _read_matrix(calibration_path, projection_name, 3, 4))
    return _create_dataset(options, frames, calibration_path, projection_name, ground_truth)
