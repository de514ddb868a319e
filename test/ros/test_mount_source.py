import math
import time

import pytest
from rosbags.typesys import Stores, get_typestore

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.message_builder import MessageBuilder
from bev_odom2_ros.ros import mount_source
from bev_odom2_ros.ros.mount_source import SETTLING_TIME_S, MountSource

BUILDER = MessageBuilder.for_rosbags(get_typestore(Stores.ROS2_HUMBLE))


def add_link(source, parent, child, z=0.0, roll_pitch_yaw=(0, 0, 0), is_static=True):
    message = BUILDER.build_transform_stamped(BUILDER.build_header(0, parent), child, (0, 0, z), roll_pitch_yaw)
    source.add_transform(message, is_static)


def create_source(is_head_static=True, **settings):
    """Return the source for a camera on a head that is 0.4 m above the ground."""
    source = MountSource(Settings(**settings))
    add_link(source, "base_footprint", "base_link", 0.1)
    add_link(source, "base_link", "head", 0.3, is_static=is_head_static)
    add_link(source, "head", "optical", 0.0, (-math.pi / 2, 0, -math.pi / 2))
    return source


@pytest.mark.parametrize(("height_m", "has_warning"), [(0.5, True), (0.41, False), (None, False)])
def test_get_mount_warns_when_height_contradicts_tf(height_m, has_warning):
    source = create_source(camera_height=height_m)
    assert source.get_mount("optical").height_m == pytest.approx(height_m or 0.4)
    assert ("0.400 m above base_footprint" in source.height_warning) == has_warning


def test_get_mount_keeps_tf_offset_when_height_and_pitch_are_given():
    source = create_source(camera_height=0.41, camera_pitch=10)
    add_link(source, "base_link", "head", 0.3, (0, 0, 0.5))
    mount = source.get_mount("optical")
    assert (mount.height_m, mount.pitch, mount.yaw) == pytest.approx((0.41, math.radians(10), 0.5))


def test_get_mount_assumes_level_camera_between_timeout_and_tf(monkeypatch):
    source = MountSource(Settings(camera_height=0.5))
    with pytest.raises(CalibrationError, match="no mount"):
        source.get_mount("optical")
    monkeypatch.setattr(mount_source, "TF_TIMEOUT_S", 0.0)
    assert source.get_mount("optical").pitch == 0
    assert "assumed" in source.pitch_warning
    add_link(source, "base_link", "optical", 0.3, (-math.pi / 2 - 0.2, 0, -math.pi / 2))
    assert source.get_mount("optical").pitch == pytest.approx(0.2)
    assert not source.pitch_warning


@pytest.mark.parametrize("is_static", [False, True])
def test_get_mount_follows_tf_once_it_is_constant(is_static):
    source = create_source(is_static)

    def pan_head(yaw):
        add_link(source, "base_link", "head", 0.3, (0, 0, yaw), is_static)

    pan_head(-0.5)
    first_mount = source.get_mount("optical")
    assert first_mount.yaw == pytest.approx(-0.5)
    pan_head(-0.501)
    assert source.get_mount("optical") == first_mount
    for yaw in (0.3, 0.6):
        pan_head(yaw)
        with pytest.raises(CalibrationError, match="moves"):
            source.get_mount("optical")
        time.sleep(SETTLING_TIME_S)
    assert source.get_mount("optical").yaw == pytest.approx(0.6)
