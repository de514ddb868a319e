"""Finds the calibration and the ground truth that accompany an image sequence."""

from pathlib import Path

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.trajectory_source import load_trajectory
from bev_odom2_ros.formats.camera_calibration import read_calibration
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.trajectory import Trajectory

CALIBRATION_FILENAME = "camera.yaml"
GROUND_TRUTH_FILENAME = "groundtruth.tum"


def find_entry(directory: Path, *names: str) -> Path | None:
    """Return the entry of `directory` that has the first of `names` to occur, in any letter case."""
    if not directory.is_dir():
        return None
    entries = {path.name.lower(): path for path in sorted(directory.iterdir())}
    return next((entries[name] for name in names if name in entries), None)


def load_camera(options: DatasetOptions, directory: Path) -> Camera:
    """Return the camera from the options, or else from the calibration file in `directory`."""
    settings = options.settings
    if options.camera:
        return options.camera
    path = settings.calibration or find_entry(directory, CALIBRATION_FILENAME, "camera.yml", "sensor.yaml")
    if not path:
        raise CalibrationError(
            f"{options.path} has no calibration: give one with --calibration, "
            f"save it as {directory / CALIBRATION_FILENAME}, or let `run --self-calibrate` estimate it"
        )
    return read_calibration(Path(path), settings, settings.image_topic)


def load_ground_truth(options: DatasetOptions, default_path: Path | None = None) -> Trajectory | None:
    """Return the ground truth from the options, or else from `default_path` if that exists."""
    source = options.ground_truth_source or (default_path if default_path and default_path.is_file() else None)
    if not source:
        return None
    return load_trajectory(source, base_frames=(options.settings.base_frame, options.settings.ground_frame)).trajectory
