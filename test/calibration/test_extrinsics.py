from math import radians

import pytest

from bev_odom2_ros.core.settings import read_settings
from bev_odom2_ros.datasets import writers
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.simulation.scenario import MotionSegment

from helpers import render_sequence


def write_sequence(directory, segments, mount):
    sequence, samples = render_sequence("rooms", segments=segments, mount=mount, size=(320, 200))
    writers.write_image_directory(directory, sequence.camera, sequence.mount, samples)
    return directory


def parse_output(text, tmp_path):
    (tmp_path / "mount.yaml").write_text(text)
    return read_settings(tmp_path / "mount.yaml")


@pytest.mark.parametrize(("pitch", "roll", "yaw"), [(3, -2, 4), (38, 3, 178)])
def test_calibrate_recovers_unknown_mount(run_cli, tmp_path, pitch, roll, yaw):
    mount = Mount(0.45, radians(pitch), radians(roll), radians(yaw), x_m=0.2)
    directory = write_sequence(tmp_path / "sequence", (MotionSegment(3, 0.9), MotionSegment(3, 0.9, 15)), mount)
    settings = parse_output(run_cli("calibrate", directory, "--reference", directory / "groundtruth.tum"), tmp_path)
    angles = settings.camera_pitch, settings.camera_roll, settings.camera_yaw
    assert angles == pytest.approx((pitch, roll, yaw), abs=0.5)
    assert settings.camera_height == pytest.approx(0.45, rel=0.02)


def test_calibrate_reports_unobservable_parameters(run_cli, run_cli_expecting_error, tmp_path):
    mount = Mount(0.4, radians(20))
    sideways = write_sequence(tmp_path / "sideways", (MotionSegment(2, 0.7), MotionSegment(3, left=0.6)), mount)
    output = run_cli("calibrate", sideways, "--pitch", 20)
    assert "# camera_yaw is not estimated: the robot moved sideways" in output
    assert "# camera_height is not estimated" in output
    stationary = write_sequence(tmp_path / "stationary", (MotionSegment(1),), mount)
    assert "too short" in run_cli_expecting_error("calibrate", stationary)


def test_calibrate_derives_height_from_distance_and_keeps_tf_offset(run_cli, street_bag, tmp_path):
    settings = parse_output(run_cli("calibrate", street_bag, "--distance", 16), tmp_path)
    assert settings.camera_height == pytest.approx(1.5, rel=0.02)
    assert (settings.camera_x, settings.camera_y) == (1.0, 0.0)
