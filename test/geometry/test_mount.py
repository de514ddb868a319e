import math

import numpy as np
import pytest

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.mount import Mount, get_default_pitch_warning


def create_lookup(rotation):
    transform = rotations.build_transform(rotation, np.array([0.2, -0.1, 0.4]))
    return lambda _target, _source: transform


@pytest.mark.parametrize(
    ("name", "value"),
    [("height_m", 0), ("height_m", -1), ("height_m", math.inf), ("height_m", None), ("pitch", 15), ("x_m", math.nan)],
)
def test_mount_rejects_invalid_value(name, value):
    with pytest.raises(CalibrationError, match=name):
        Mount(**{"height_m": 0.5, name: value})


def test_setting_overrides_only_its_own_tf_value():
    lookup = create_lookup(rotations.from_angles(0.0, 0.2, 3.0) @ rotations.BODY_FROM_OPTICAL)
    mount = Mount.from_tf(Settings(camera_pitch=30.0), "camera", lookup)
    assert vars(mount) == pytest.approx(vars(Mount(0.4, math.radians(30), 0.0, 3.0, 0.2, -0.1)))


def test_unusable_tf_raises_unless_height_and_pitch_are_given():
    body_frame_lookup = create_lookup(np.eye(3))
    with pytest.raises(CalibrationError, match="on its side"):
        Mount.from_tf(Settings(camera_height=0.4), "camera", body_frame_lookup)
    assert Mount.from_tf(Settings(camera_height=0.4, camera_pitch=10.0), "camera", body_frame_lookup) is None


def test_missing_pitch_defaults_to_level_with_warning():
    assert Mount.from_settings(Settings(camera_height=0.4)) == Mount(0.4)
    assert "camera_pitch" in get_default_pitch_warning(Settings(camera_height=0.4))
    assert not get_default_pitch_warning(Settings(camera_height=0.4, camera_pitch=0.0))
