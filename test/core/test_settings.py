import re
from dataclasses import fields

import pytest

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings, read_settings

from helpers import ROOT


def read_settings_text(tmp_path, text):
    (tmp_path / "settings.yaml").write_bytes(text.encode())
    return read_settings(tmp_path / "settings.yaml")


def test_bundled_config_holds_defaults():
    assert read_settings(ROOT / "config/odom.yaml") == Settings()


@pytest.mark.parametrize("page", ["config/odom.yaml", "docs/reference.md"])
def test_every_setting_is_documented(page):
    words = set(re.findall(r"\w+", (ROOT / page).read_text()))
    assert {setting.name for setting in fields(Settings)} <= words


@pytest.mark.parametrize(
    "text",
    [
        "camera_height: 2\nrectified: true\n",
        "\ufeff# mine\r\n\r\ncamera_height: 2e0  # m\r\nrectified: 'true'\r\n",
        "ekf:\n  ros__parameters: {x: 1}\n"
        "/**:\n  ros__parameters: {use_sim_time: true, wheel_radius: 1, camera_height: 2.0, rectified: true}\n",
        "robot1:\n  bev_odom2:\n    ros__parameters: {camera_height: 2, camera_pitch: auto, rectified: true}\n",
        "/bev_odom2:\n  ros__parameters:\n    camera_height: 2.0\n    camera_x: null\n    rectified: 'true'\n"
        "    start_type_description_service: true\n    qos_overrides: {/tf: {publisher: {depth: 100}}}\n",
    ],
    ids=["plain", "windows", "global", "nested", "dump"],
)
def test_read_settings_accepts_common_variants(tmp_path, text):
    assert read_settings_text(tmp_path, text) == Settings(camera_height=2.0, rectified="true")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("camera_hight: 1", "did you mean camera_height"),
        ("/**: {ros__parameters: {camera_hight: 1}}", "did you mean camera_height"),
        ("bev_odom2: {ros__parameters: {height: 1}}", "unknown setting 'height'"),
        ("ekf: {ros__parameters: {x: 1}}", "no parameters for the node bev_odom2"),
        ("/a/bev_odom2: {ros__parameters: {}}\n/b/bev_odom2: {ros__parameters: {}}", "several namespaces: /a, /b"),
        ("camera_height: 1,5", "must be a number, not '1,5'"),
        ("camera_height: 165", "from 0.02 to 10"),
        ("camera_height: .nan", "from 0.02 to 10"),
        ("camera_height: true", "must be a number"),
        ("estimator: best", "one of fused, network, geometry"),
        ("threads: 1\nthreads: 2", "line 2"),
        ("a: &a [1]\nb: [*a, *a]", "aliases"),
        ("- 1", "name: value"),
        ("#" * 200_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_read_settings_names_cause_of_invalid_file(tmp_path, text, expected_text):
    with pytest.raises(SettingsError, match=re.escape(expected_text)):
        read_settings_text(tmp_path, text)
