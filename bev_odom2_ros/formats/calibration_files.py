"""Parses the calibration files of ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM and VINS into one record."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.formats import topics
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.files import read_text
from bev_odom2_ros.utils.yaml_files import read_mapping

_MAX_FILE_BYTES = 100_000
_SUPPORTED_FORMATS = "ROS, OpenCV, Kalibr, EuRoC, ORB-SLAM or VINS"
_INI_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
_CAMERA_INFO_KEYS = {
    "width": "image_width",
    "height": "image_height",
    "k": "camera_matrix",
    "d": "distortion_coefficients",
    "r": "rectification_matrix",
    "p": "projection_matrix",
}

_Values = dict[str, Any]


@dataclass(frozen=True)
class CalibrationRecord:
    """The fields of a CameraInfo. A zero matrix is not stated."""

    width: int
    height: int
    camera_matrix: Array  # K (3, 3), of the raw image
    distortion_model: str
    distortion: Array
    rectification: Array = field(default_factory=lambda: np.zeros((3, 3)))  # R
    projection: Array = field(default_factory=lambda: np.zeros((3, 4)))  # P, of the rectified image


def _lower_keys(values: dict[Any, Any]) -> _Values:
    return {
        str(name).lower(): _lower_keys(value) if isinstance(value, dict) else value for name, value in values.items()
    }


def _get_numbers(values: _Values, name: str, *shape: int) -> Array:
    if name not in values:
        raise CalibrationError(f"it has no {name}; a calibration must be in the format of {_SUPPORTED_FORMATS}")
    entry = values[name]
    with suppress(TypeError, ValueError):
        numbers = np.array(entry.get("data") if isinstance(entry, dict) else entry, float).reshape(shape)
        if np.isfinite(numbers).all():
            return numbers
    if not shape:
        raise CalibrationError(f"{name} must be a number")
    expected = "a list of numbers" if -1 in shape else f"{np.prod(shape)} numbers"
    raise CalibrationError(f"{name} must be {expected}")


def _get_scalars(values: _Values, names: Sequence[str]) -> list[float]:
    return [float(_get_numbers(values, name)) for name in names]


def _get_section(values: _Values, name: str) -> _Values:
    section = values.get(name)
    return section if isinstance(section, dict) else {}


def _create_record(
    size: Sequence[float], intrinsics: Sequence[float], model: str, distortion: Sequence[float] | Array
) -> CalibrationRecord:
    width, height = size
    fx, fy, cx, cy = intrinsics
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    return CalibrationRecord(int(width), int(height), matrix, model, np.array(distortion, float))


def _parse_ros(values: _Values) -> CalibrationRecord:
    """Also the output of OpenCV's calibration samples."""
    camera_matrix = _get_numbers(values, "camera_matrix", 3, 3)
    width, height = _get_scalars(values, ("image_width", "image_height"))
    model = "equidistant" if values.get("fisheye_model") else str(values.get("distortion_model") or "")
    defaults = {"rectification_matrix": np.zeros(9), "projection_matrix": np.zeros(12)}
    return CalibrationRecord(
        int(width),
        int(height),
        camera_matrix,
        model,
        _get_numbers(values, "distortion_coefficients", -1),
        _get_numbers(defaults | values, "rectification_matrix", 3, 3),
        _get_numbers(defaults | values, "projection_matrix", 3, 4),
    )


def _parse_camera_info_dump(values: _Values) -> CalibrationRecord:
    """The output of `ros2 topic echo`."""
    is_binned = any(values.get(name) not in (None, 0, 1) for name in ("binning_x", "binning_y"))
    region = _get_section(values, "roi")
    if is_binned or region.get("width") not in (None, 0, values.get("width")) or region.get("y_offset"):
        raise CalibrationError("a CameraInfo with binning or a region of interest can be read only from its topic")
    return _parse_ros({_CAMERA_INFO_KEYS.get(name, name): value for name, value in values.items()})


def _parse_ini(text: str) -> CalibrationRecord:
    """camera_calibration_parsers' INI: a key on one line, and its numbers on the following ones."""
    values: dict[str, list[str]] = {}
    numbers: list[str] = []
    for line in text.lower().splitlines():
        words = re.split("[#;]", line)[0].split()
        if words and re.match(r"[-+.\d]", words[0]):
            numbers.extend(words)
        elif words:
            numbers = []
            values.setdefault(_INI_KEYS.get(" ".join(words), ""), numbers)
    return _parse_ros(values)


def _parse_kalibr_camera(camera: _Values) -> CalibrationRecord:
    """Also EuRoC's sensor.yaml, which has another key for the distortion."""
    if str(camera.get("camera_model", "pinhole")).lower() != "pinhole":
        raise CalibrationError(
            f"camera model {camera['camera_model']!r} is not supported: calibrate as pinhole-radtan or pinhole-equi"
        )
    distortion_key = "distortion_coefficients" if "distortion_coefficients" in camera else "distortion_coeffs"
    return _create_record(
        _get_numbers(camera, "resolution", 2).tolist(),
        _get_numbers(camera, "intrinsics", 4).tolist(),
        str(camera.get("distortion_model") or ""),
        _get_numbers(camera, distortion_key, -1),
    )


def _select_kalibr_camera(values: _Values, image_topic: str) -> _Values:
    cameras = [entry for name, entry in values.items() if name.startswith("cam") and isinstance(entry, dict)]
    if not image_topic or len(cameras) == 1:
        return _get_section(values, "cam0")
    camera_topics = [topics.make_absolute(str(camera.get("rostopic"))) for camera in cameras]
    if topics.make_absolute(image_topic) in camera_topics:
        return cameras[camera_topics.index(topics.make_absolute(image_topic))]
    namespaces = [topics.get_camera_namespace(topic) for topic in camera_topics]
    if namespaces.count(topics.get_camera_namespace(image_topic)) != 1:
        raise CalibrationError(
            f"it has cameras for {', '.join(namespaces)}, but the images are on {image_topic}: keep only the right one"
        )
    return cameras[namespaces.index(topics.get_camera_namespace(image_topic))]


def _parse_orb_slam(values: _Values) -> CalibrationRecord:
    """The first camera. Its keys start with `Camera1.` since ORB-SLAM3 1.0, and with `Camera.` before."""
    camera = {re.sub(r"^camera1?\.", "Camera.", name): value for name, value in values.items()}
    size = _get_scalars(camera, ("Camera.width", "Camera.height"))
    intrinsics = _get_scalars(camera, ("Camera.fx", "Camera.fy", "Camera.cx", "Camera.cy"))
    camera_type = str(camera.get("Camera.type", "PinHole"))
    if camera_type.lower() == "kannalabrandt8":
        distortion = _get_scalars(camera, [f"Camera.k{order}" for order in range(1, 5)])
        return _create_record(size, intrinsics, "equidistant", distortion)
    if camera_type.lower() not in ("pinhole", "rectified"):
        raise CalibrationError(f"Camera.type {camera_type!r} is not supported: use PinHole or KannalaBrandt8")
    names = [f"Camera.{name}" for name in ("k1", "k2", "p1", "p2", "k3")]
    return _create_record(size, intrinsics, "plumb_bob", _get_scalars(dict.fromkeys(names, 0) | camera, names))


def _parse_vins(values: _Values) -> CalibrationRecord:
    """The camodocal format."""
    size = _get_scalars(values, ("image_width", "image_height"))
    parameters = _get_section(values, "projection_parameters") | _get_section(values, "distortion_parameters")
    model = str(values.get("model_type", "PINHOLE")).upper()
    if model == "KANNALA_BRANDT":  # its k1 is fixed at 1
        intrinsics = _get_scalars(parameters, ("mu", "mv", "u0", "v0"))
        return _create_record(size, intrinsics, "equidistant", _get_scalars(parameters, ("k2", "k3", "k4", "k5")))
    if model not in ("PINHOLE", "PINHOLE_FULL"):
        raise CalibrationError(f"model_type {model!r} is not supported: calibrate as PINHOLE or KANNALA_BRANDT")
    names = ["k1", "k2", "p1", "p2"]
    if model == "PINHOLE_FULL":
        names += ["k3", "k4", "k5", "k6"]
    intrinsics = _get_scalars(parameters, ("fx", "fy", "cx", "cy"))
    return _create_record(size, intrinsics, "plumb_bob", _get_scalars(parameters, names))


def _parse_mapping(values: _Values, image_topic: str) -> CalibrationRecord:
    if _get_section(values, "cam0"):
        return _parse_kalibr_camera(_select_kalibr_camera(values, image_topic))
    if "intrinsics" in values:
        return _parse_kalibr_camera(values)
    if "camera.fx" in values or "camera1.fx" in values:
        return _parse_orb_slam(values)
    if "projection_parameters" in values:
        return _parse_vins(values)
    if "cam0_calib" in values:
        raise CalibrationError(f"it is a VINS-Fusion configuration: give its camera file, {values['cam0_calib']}")
    if "k" in values:
        return _parse_camera_info_dump(values)
    return _parse_ros(values)


def read_calibration_record(path: Path, image_topic: str = "") -> CalibrationRecord:
    """Detect the format by content. Of Kalibr's cameras, `image_topic` selects one; the default is cam0."""
    text = read_text(path, CalibrationError, _MAX_FILE_BYTES)
    is_ini = bool(re.search(r"(?im)^\s*\[image\]", text))
    values = {} if is_ini else read_mapping(path, CalibrationError)
    try:
        return _parse_ini(text) if is_ini else _parse_mapping(_lower_keys(values), image_topic)
    except CalibrationError as error:
        raise CalibrationError(f"{path}: {error}") from error
