"""The camera's extrinsics on the robot."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError, SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.utils.arrays import Array

MAX_ROLL_FROM_TF_DEG = 45
MAX_PITCH = math.radians(100)  # an estimate for a camera that faces straight down may exceed 90 degrees

# The (4, 4) pose of the second frame in the first, or None if TF does not connect them.
TransformLookup = Callable[[str, str], Array | None]


@dataclass(frozen=True)
class Mount:
    """Angles are radians and rotate a camera that looks along the base's x axis."""

    height_m: float
    pitch: float = 0.0  # positive downwards
    roll: float = 0.0
    yaw: float = 0.0
    x_m: float = 0.0
    y_m: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, Real) or not math.isfinite(value):
                raise CalibrationError(f"the mount's {name} must be a finite number, not {value!r}")
        if self.height_m <= 0:
            raise CalibrationError(f"the mount's height_m must be above 0, not {self.height_m:g}")
        for name, limit in (("pitch", MAX_PITCH), ("roll", 2 * math.pi), ("yaw", 2 * math.pi)):
            if abs(angle := getattr(self, name)) > limit:
                raise CalibrationError(f"the mount's {name} is {angle:g}, beyond +-{limit:.2f}: give it in radians")

    @property
    def level_from_optical(self) -> Array:
        """Level axes have z up and x along the ground, in the direction that the camera faces."""
        return np.asarray(rotations.from_angles(self.roll, self.pitch, 0.0) @ rotations.BODY_FROM_OPTICAL)

    @property
    def base_from_level(self) -> Array:
        """The planar pose of the level axes on the base."""
        return np.array([self.x_m, self.y_m, self.yaw])

    @property
    def base_from_level_se3(self) -> Array:
        """`base_from_level` as a transform (4, 4), with z = 0 because the base's own height is unknown."""
        return rotations.build_transform(rotations.from_angles(0.0, 0.0, self.yaw), np.array([self.x_m, self.y_m, 0]))

    @property
    def angles_deg(self) -> dict[str, float]:
        """The angles as they are written to files."""
        return {name: round(math.degrees(getattr(self, name)), 6) for name in ("pitch", "roll", "yaw")}

    def __str__(self) -> str:
        pitch, roll, yaw = (round(math.degrees(a), 1) + 0.0 for a in (self.pitch, self.roll, self.yaw))
        position = f"({self.x_m:.3f}, {self.y_m:.3f}) m"
        return f"height {self.height_m:.3f} m, pitch {pitch}, roll {roll}, yaw {yaw} deg, at {position}"

    @classmethod
    def from_settings(cls, settings: Settings) -> "Mount":
        """The height is required; angles and offsets default to 0. Use it where `from_tf` returns None."""
        if settings.camera_height is None:
            raise CalibrationError(
                "the camera's height above the ground is not known: give it in metres (camera_height, or --height)"
            )
        angles_deg = settings.camera_pitch, settings.camera_roll, settings.camera_yaw
        pitch, roll, yaw = (math.radians(angle_deg or 0) for angle_deg in angles_deg)
        return cls(settings.camera_height, pitch, roll, yaw, settings.camera_x or 0.0, settings.camera_y or 0.0)

    @classmethod
    def from_tf(cls, settings: Settings, frame: str, lookup: TransformLookup) -> "Mount | None":
        """Return the mount of the optical `frame`, in which each given setting overrides its own value.

        Return None if TF does not connect `frame` to the base; or if its transform is unusable, and the settings give
        both the height and the pitch.
        """
        base_from_optical = lookup(settings.base_frame, frame)
        if base_from_optical is None:
            return None
        try:
            return cls.from_settings(
                _complete_settings(settings, frame, base_from_optical, lookup(settings.ground_frame, frame))
            )
        except CalibrationError:
            if settings.camera_height is None or settings.camera_pitch is None:
                raise
            return None


def get_default_pitch_warning(settings: Settings) -> str:
    """Return the warning that applies when `Mount.from_settings` supplies the mount, or an empty string."""
    if settings.camera_pitch is not None:
        return ""
    return "neither TF nor camera_pitch (--pitch) gives the camera's pitch, so it is assumed to be 0 (level)"


def _complete_settings(
    settings: Settings, frame: str, base_from_optical: Array, ground_from_optical: Array | None
) -> Settings:
    """Fill the mount settings that are None from the transforms."""
    roll, pitch, yaw = map(math.degrees, rotations.to_angles(base_from_optical[:3, :3] @ rotations.BODY_FROM_OPTICAL.T))
    if settings.camera_roll is None and MAX_ROLL_FROM_TF_DEG < abs(roll) < 180 - MAX_ROLL_FROM_TF_DEG:
        raise CalibrationError(
            f"TF has {frame!r} on its side (roll {roll:.0f} deg), as happens when images name a body frame: "
            "they must name an optical one (z forward, y down). If the camera is on its side, set camera_roll"
        )
    if settings.camera_height is None and ground_from_optical is None:
        raise CalibrationError(
            f"TF has no {settings.ground_frame!r}, which gives the height of {frame!r} above the ground: "
            "give the height in metres (camera_height, or --height)"
        )
    x_m, y_m, _ = base_from_optical[:3, 3]
    tf_values = {
        "camera_height": None if ground_from_optical is None else ground_from_optical[2, 3],
        "camera_pitch": pitch,
        "camera_roll": roll,
        "camera_yaw": yaw,
        "camera_x": x_m,
        "camera_y": y_m,
    }
    overrides = {name: value for name, value in tf_values.items() if getattr(settings, name) is None}
    try:
        return settings.with_overrides(overrides)
    except SettingsError as error:
        raise CalibrationError(f"the mount that TF gives for {frame!r} cannot be used: {error}") from error
