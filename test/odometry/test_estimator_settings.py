from dataclasses import fields

import pytest

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings, get_value_type
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.odometry.estimator_settings import ESTIMATOR_SETTING_NAMES
from bev_odom2_ros.odometry.odometer import Odometer

CAMERA = Camera(width=320, height=240, fx=250, fy=250, cx=159.5, cy=119.5)
OTHER_SETTINGS = [setting for setting in fields(Settings) if setting.name not in ESTIMATOR_SETTING_NAMES]


def create_other_value(setting):
    if "choices" in setting.metadata:
        return setting.metadata["choices"][-1]
    return {float: 2.0, str: "other", bool: not setting.default}[get_value_type(setting)]


@pytest.mark.parametrize("setting", OTHER_SETTINGS, ids=lambda setting: setting.name)
def test_setting_without_effect_is_rejected_by_name(setting):
    with pytest.raises(SettingsError, match=setting.name):
        Odometer(CAMERA, Mount(1.0), Settings(**{setting.name: create_other_value(setting)}))


def test_mount_settings_that_equal_the_mount_are_accepted():
    settings = Settings(camera_height=0.4, camera_pitch=12.3, camera_yaw=180, camera_x=0.1, estimator="geometry")
    assert Odometer(CAMERA, Mount.from_settings(settings), settings).mount.height_m == 0.4
