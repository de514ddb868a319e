"""Separates the settings that an `Odometer` applies from those that only the node and `run` can apply."""

import math
from dataclasses import asdict

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry.mount import Mount

ESTIMATOR_SETTING_NAMES = (
    "mask",
    "readout_time",
    "scale_reference",
    "estimator",
    "model",
    "backend",
    "precision",
    "threads",
    "coast_time",
)
MOUNT_TOLERANCE = 1e-5  # metres or degrees


def select_estimator_settings(settings: Settings) -> Settings:
    """Return a copy in which every setting that an `Odometer` does not apply has its default."""
    return Settings(**{name: getattr(settings, name) for name in ESTIMATOR_SETTING_NAMES})


def validate_estimator_settings(settings: Settings, mount: Mount) -> None:
    """Raise `SettingsError` for a setting that would have no effect. Mount settings may repeat `mount`'s values."""
    mount_values = {"camera_height": mount.height_m, "camera_x": mount.x_m, "camera_y": mount.y_m}
    mount_values |= {f"camera_{name}": angle_deg for name, angle_deg in mount.angles_deg.items()}
    applied_values = asdict(select_estimator_settings(settings))
    for name, value in asdict(settings).items():
        if value == applied_values[name]:
            continue
        if name not in mount_values:
            raise SettingsError(
                f"an Odometer cannot apply {name}={value!r}, which is for the node and `run`: remove it. "
                f"It takes a Camera, a Mount, sensor samples and the settings {', '.join(ESTIMATOR_SETTING_NAMES)}"
            )
        if not math.isclose(value, mount_values[name], abs_tol=MOUNT_TOLERANCE):
            raise SettingsError(
                f"{name} is {value:g}, but the Odometer's mount has {mount_values[name]:g}: "
                "remove the setting, or pass Mount.from_settings(settings)"
            )
