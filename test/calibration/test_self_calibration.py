import cv2
import numpy as np
import pytest

from bev_odom2_ros.calibration.intrinsics import estimate_intrinsics
from bev_odom2_ros.formats.trajectories import read_trajectory
from bev_odom2_ros.simulation.scenario import MotionSegment

from helpers import read_poses, read_summary, render_sequence


def write_video(path, samples):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, samples[0][0].image.shape[::-1])
    for frame, _ in samples:
        video.write(cv2.cvtColor(frame.image, cv2.COLOR_GRAY2BGR))
    video.release()
    return path


def test_self_calibration_needs_only_height_when_video_has_turn(tmp_path, run_cli):
    sequence, samples = render_sequence(
        "street", fov_deg=65, segments=(MotionSegment(1, 7), MotionSegment(5, 6, 20), MotionSegment(2, 7))
    )
    video = write_video(tmp_path / "dashcam.avi", samples)
    results = tmp_path / "results"
    printed = run_cli("run", video, "--height", 1.5, "--offset", 1, 0, "--self-calibrate", "--6dof", "--out", results)
    summary = read_summary(results)
    assert "focal length" in printed
    assert "+-" in printed
    assert abs(summary["camera"]["fx"] - sequence.camera.fx) < min(
        0.04 * sequence.camera.fx, 2 * summary["self_calibration"]["focal_px"]
    )
    assert summary["mount"]["pitch_deg"] == pytest.approx(5, abs=1)
    assert read_poses(results)[-1, :2] == pytest.approx(samples[-1][1][:2], abs=2)
    six_dof = read_trajectory(results / "trajectory_6dof.tum")
    assert six_dof.planar_poses == pytest.approx(read_poses(results), abs=0.3)
    assert 0 < np.abs(six_dof.positions[:, 2]).max() < 1

    saved = "--calibration", results / "estimated_camera.yaml", "--config", results / "estimated_mount.yaml"
    run_cli("run", video, *saved, "--out", tmp_path / "again")
    assert read_poses(tmp_path / "again") == pytest.approx(read_poses(results), abs=0.1)


def test_self_calibration_rejects_straight_motion(street, tmp_path, run_cli_expecting_error):
    video = write_video(tmp_path / "straight.avi", street[1])
    assert "with a turn" in run_cli_expecting_error(
        "run", video, "--height", 1.5, "--self-calibrate", "--out", tmp_path / "out"
    )
    assert "--self-calibrate" in run_cli_expecting_error("run", video, "--height", 1.5, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_intrinsics_match_calibration_on_kitti_03(data):
    files = sorted((data / "kitti/sequences/03/image_0").iterdir())[:250]
    assert estimate_intrinsics(cv2.imread(str(file), 0) for file in files).camera.fx == pytest.approx(721.5, rel=0.03)
