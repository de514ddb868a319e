"""Creates a Camera from a CameraInfo message or a calibration file, and writes calibration and mount files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats import topics
from bev_odom2_ros.formats.calibration_files import CalibrationRecord, read_calibration_record
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.utils.arrays import Array

_LENS_BY_MODEL = {
    **dict.fromkeys(
        ("", "none", "pinhole", "radtan", "radial_tangential", "rational_polynomial", "brown_conrady"), "plumb_bob"
    ),
    **dict.fromkeys(("equi", "fisheye", "kannala_brandt", "kannala_brandt4", "kb4"), "equidistant"),
}
_MAX_ORTHOGONALITY_ERROR = 0.01


class Calibration(NamedTuple):
    camera: Camera
    rectified_from_optical: Array | None = None  # CameraInfo.r, if the images are rectified; TF does not include it


def _get_rectification(record: CalibrationRecord) -> Array | None:
    """Return R, or None if the driver left it at zero."""
    rotation = record.rectification
    if not rotation.any():
        return None
    if not (np.abs(rotation @ rotation.T - np.eye(3)).max() < _MAX_ORTHOGONALITY_ERROR and np.linalg.det(rotation) > 0):
        raise CalibrationError(f"the rectification matrix {rotation.ravel().tolist()} is not a rotation")
    return rotation


def _create_calibration(record: CalibrationRecord, settings: Settings, image_topic: str) -> Calibration:
    """A calibration does not state whether the images are rectified, so by default the topic's name decides."""
    is_rectified = topics.is_rectified(image_topic) if settings.rectified == "auto" else settings.rectified == "true"
    model = record.distortion_model.strip().lower().replace("-", "_").replace(" ", "_")
    lens = _LENS_BY_MODEL.get(model, model) if settings.lens == "auto" else settings.lens
    distortion = record.distortion
    if lens == "equidistant" and not distortion[4:].any():
        distortion = distortion[:4]
    has_distortion = lens != "plumb_bob" or bool(distortion.any())
    has_only_projection = not has_distortion and not record.camera_matrix[0, 0]
    uses_projection = bool(record.projection[0, 0]) and (is_rectified or has_only_projection)
    matrix = record.projection if uses_projection else record.camera_matrix
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
    if has_distortion and not is_rectified:
        return Calibration(Camera(record.width, record.height, fx, fy, cx, cy, lens, tuple(distortion.tolist())))
    camera = Camera(record.width, record.height, fx, fy, cx, cy)
    return Calibration(camera, _get_rectification(record) if is_rectified else None)


def _get_matrix(info: Any, name: str) -> Array:
    """ROS 1 names the matrices with capitals."""
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)


def load_camera_info(info: Any, settings: Settings, image_topic: str) -> Calibration:
    """Apply the region of interest, and then the binning, of a ROS 1 or ROS 2 CameraInfo."""
    record = CalibrationRecord(
        int(info.width),
        int(info.height),
        _get_matrix(info, "k").reshape(3, 3),
        info.distortion_model,
        _get_matrix(info, "d"),
        _get_matrix(info, "r").reshape(3, 3),
        _get_matrix(info, "p").reshape(3, 4),
    )
    full_frame, rectified_from_optical = _create_calibration(record, settings, image_topic)
    binning_x = max(info.binning_x, 1)
    binning_y = max(info.binning_y, 1)
    camera = replace(
        full_frame,
        width=(info.roi.width or full_frame.width) // binning_x,
        height=(info.roi.height or full_frame.height) // binning_y,
        fx=full_frame.fx / binning_x,
        fy=full_frame.fy / binning_y,
        cx=(full_frame.cx - info.roi.x_offset + 0.5) / binning_x - 0.5,
        cy=(full_frame.cy - info.roi.y_offset + 0.5) / binning_y - 0.5,
    )
    return Calibration(camera, rectified_from_optical)


def load_calibration_file(path: Path, settings: Settings, image_topic: str = "") -> Calibration:
    record = read_calibration_record(path.expanduser(), image_topic)
    try:
        return _create_calibration(record, settings, image_topic)
    except CalibrationError as error:
        raise CalibrationError(f"{path}: {error}") from error


def read_calibration(path: Path, settings: Settings | None = None, image_topic: str = "") -> Camera:
    return load_calibration_file(path, settings or Settings(), image_topic).camera


def write_calibration(path: Path, camera: Camera) -> None:
    """Write a ROS camera_info file."""
    calibration = {
        "image_width": camera.width,
        "image_height": camera.height,
        "camera_matrix": {"rows": 3, "cols": 3, "data": camera.matrix.ravel().tolist()},
        "distortion_model": camera.lens,
        "distortion_coefficients": {"rows": 1, "cols": len(camera.distortion), "data": list(camera.distortion)},
    }
    path.write_text(yaml.safe_dump(calibration, default_flow_style=None, sort_keys=False))


def write_mount(path: Path, mount: Mount) -> None:
    """Write a settings file for `--config`."""
    angles = {f"camera_{name}": angle for name, angle in mount.angles_deg.items()}
    settings = {"camera_height": mount.height_m, **angles, "camera_x": mount.x_m, "camera_y": mount.y_m}
    path.write_text(yaml.safe_dump(settings, sort_keys=False))
