"""User settings, defined once for the ROS parameters, the launch arguments and the command-line flags."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.parameter_files import is_builtin_parameter, read_parameter_sections

ODOMETRY_NODE_NAME = "bev_odom2"
UNSET_VALUE = "auto"  # stands for None in ROS parameters, which cannot be null
MIN_TYPO_SIMILARITY = 0.9  # `camera_heigth` has 0.92 with a setting, and another node's `base_frame_id` 0.87
TYPE_DESCRIPTIONS = {float: "a number", int: "an integer", bool: "true or false", str: "a string"}

SettingsT = TypeVar("SettingsT", bound="ValidatedSettings")


def define_setting(default: Any, description: str, **constraints: tuple[Any, ...]) -> Any:
    """Return a dataclass field. The constraints are `value_range=(minimum, maximum)` and `choices=(...)`."""
    return field(default=default, metadata={"description": description, **constraints})


@dataclass(frozen=True)
class ValidatedSettings:
    """Base class of settings that reject invalid types, values and names with a `SettingsError`."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            object.__setattr__(self, setting.name, _validate_value(setting, getattr(self, setting.name)))

    def with_overrides(self: SettingsT, values: Mapping[str, Any]) -> SettingsT:
        names = [setting.name for setting in fields(self)]
        for name in values:
            if name not in names:
                raise SettingsError(f"unknown setting {name!r}: {suggest_name(str(name), names)}")
        return replace(self, **values)

    def drop_foreign_parameters(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Filter global ROS parameters: keep the settings, and likely typos for `with_overrides` to reject."""
        names = [setting.name for setting in fields(self)]
        return {
            name: value
            for name, value in values.items()
            if difflib.get_close_matches(str(name), names, cutoff=MIN_TYPO_SIMILARITY)
        }


@dataclass(frozen=True)
class Settings(ValidatedSettings):
    """Lengths are metres and angles degrees. None and "" mean not given."""

    camera_height: float | None = define_setting(
        None, "Height of the lens above the ground, in metres. It sets the scale.", value_range=(0.02, 10)
    )
    camera_pitch: float | None = define_setting(
        None,
        "Degrees that the camera looks down. Default: from TF, or 0.",
        value_range=(-30, 70),
    )
    camera_roll: float | None = define_setting(
        None, "Degrees clockwise, as seen from behind the camera.", value_range=(-360, 360)
    )
    camera_yaw: float | None = define_setting(
        None, "Degrees to the left of straight ahead; 180 faces backwards.", value_range=(-360, 360)
    )
    camera_x: float | None = define_setting(None, "Metres that the camera is ahead of the base.", value_range=(-30, 30))
    camera_y: float | None = define_setting(
        None, "Metres that the camera is to the left of the base.", value_range=(-30, 30)
    )
    image_topic: str = define_setting("", "Image or CompressedImage topic. Default: the only camera.")
    camera_info_topic: str = define_setting(
        "", "CameraInfo topic. Default: camera_info in the image topic's namespace."
    )
    calibration: str = define_setting(
        "", "Calibration file (ROS, Kalibr or OpenCV YAML) to use in place of CameraInfo."
    )
    lens: str = define_setting(
        "auto",
        "Overrides the distortion model that the calibration names.",
        choices=("auto", "plumb_bob", "equidistant"),
    )
    rectified: str = define_setting(
        "auto",
        "Whether the images are undistorted already; auto: only on topics named image_rect*.",
        choices=("auto", "true", "false"),
    )
    mask: str = define_setting("", "Image of the camera's size, black where the robot sees itself.")
    readout_time: float | None = define_setting(
        None, "Seconds from the first to the last image row. Default: estimated online.", value_range=(0, 0.1)
    )
    wheel_odometry: str = define_setting("", "Wheel odometry: an Odometry topic or, offline, a trajectory file.")
    imu: str = define_setting("", "Gyro: an Imu topic or, offline, a CSV file.")
    scale_reference: str = define_setting(
        "height",
        "What sets the metric scale with wheel odometry; the other one is calibrated against it.",
        choices=("height", "wheels"),
    )
    estimator: str = define_setting(
        "fused", "The network refined by geometry, or either alone.", choices=("fused", "network", "geometry")
    )
    model: str = define_setting("lite", "Name of a shipped model, or the path of a model directory.")
    backend: str = define_setting(
        "auto",
        "Inference back end; auto selects the fastest available one.",
        choices=("auto", "onnx", "cuda", "tensorrt", "torch", "torch-cuda", "split"),
    )
    precision: str = define_setting(
        "auto",
        "Precision of the network; auto is fp16 on TensorRT and fp32 elsewhere.",
        choices=("auto", "fp32", "fp16", "bf16"),
    )
    threads: int = define_setting(1, "CPU threads for the network.", value_range=(1, 256))
    coast_time: float = define_setting(
        1.0, "Seconds for which the pose, and so TF, keeps its last velocity once lost.", value_range=(0, 10)
    )
    base_frame: str = define_setting("base_link", "The frame whose motion is reported.")
    ground_frame: str = define_setting(
        "base_footprint", "A TF frame on the ground; gives the height if camera_height is not set."
    )
    odom_frame: str = define_setting("odom", "The fixed frame of the odometry (node only).")
    publish_tf: bool = define_setting(
        True, "Broadcast odom_frame -> base_frame. Disable it if an EKF does (node only)."
    )
    invert_tf: bool = define_setting(False, "Broadcast base_frame -> odom_frame instead (node only).")
    tf_rate: float = define_setting(
        30.0,
        "Rate in Hz of TF predicted to the current time; 0 broadcasts once per image, at its stamp (node only).",
        value_range=(0, 200),
    )
    camera_time_offset: float = define_setting(
        0.0, "Seconds added to each image stamp to obtain the exposure time (node only).", value_range=(-60, 60)
    )
    lifecycle: bool = define_setting(False, "Start unconfigured, as a managed lifecycle node (node only).")
    pose_file: str = define_setting("", "File that stores the latest pose, from which a restart continues (node only).")
    image_reliability: str = define_setting(
        "auto",
        "QoS of the image subscription; auto matches the publisher (node only).",
        choices=("auto", "reliable", "best_effort"),
    )


def get_value_type(setting: Field[Any]) -> type:
    """Return the setting's type without `| None`."""
    return (get_args(setting.type) or (setting.type,))[0]  # type: ignore[no-any-return]


def suggest_name(unknown_name: str, valid_names: list[str]) -> str:
    matches = difflib.get_close_matches(unknown_name, valid_names, n=1)
    return f"did you mean {matches[0]}?" if matches else f"the valid names are {', '.join(valid_names)}"


def _validate_value(setting: Field[Any], value: Any) -> Any:
    """Return `value` in the setting's type."""
    if setting.default is None and value in (None, UNSET_VALUE):
        return None
    value_type = get_value_type(setting)
    choices = setting.metadata.get("choices")
    # YAML parses `1` as an integer and `true` as a boolean, whatever the setting's type is.
    if value_type is float and type(value) is int:
        value = float(value)
    if choices and isinstance(value, bool):
        value = str(value).lower()
    if not isinstance(value, value_type) or isinstance(value, bool) != (value_type is bool):
        raise SettingsError(f"{setting.name} must be {TYPE_DESCRIPTIONS[value_type]}, not {value!r}")
    if choices and value not in choices:
        raise SettingsError(f"{setting.name} must be one of {', '.join(choices)}, not {value!r}")
    minimum, maximum = setting.metadata.get("value_range", (-math.inf, math.inf))
    if isinstance(value, int | float) and not minimum <= value <= maximum:
        description = setting.metadata["description"]
        raise SettingsError(f"{setting.name} must be from {minimum} to {maximum}, not {value}. {description}")
    return value


def read_setting_values(
    path: Path, defaults: ValidatedSettings, node_names: tuple[str, ...], namespace: str | None = None
) -> dict[str, Any]:
    """Return the validated values that a YAML file gives. See `read_parameter_sections` for the arguments."""
    values: dict[str, Any] = {}
    for section in read_parameter_sections(path, node_names, namespace):
        parameters = {name: value for name, value in section.values.items() if not is_builtin_parameter(name)}
        values |= defaults.drop_foreign_parameters(parameters) if section.is_global else parameters
    try:
        settings = defaults.with_overrides(values)
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from error
    return {name: getattr(settings, name) for name in values}


def read_settings(path: Path) -> Settings:
    """Read a plain YAML mapping, or the odometry node's sections of a ROS parameter file."""
    return Settings(**read_setting_values(path, Settings(), (ODOMETRY_NODE_NAME,)))
