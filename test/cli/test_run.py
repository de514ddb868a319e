import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from bev_odom2_ros.cli.main import main
from bev_odom2_ros.cli.parser import ExitCode

from helpers import STREET_MOUNT_FLAGS, read_poses, read_summary

SUMMARY_KEYS = """
    format_version version input stride partial partial_cause states frames skipped first_skipped ms_per_frame
    frames_per_s model camera mount tilt_correction_deg tilt_estimate_deg settings odometry_config metrics
    inside_95_percent pose_coverage_percent sharpness files time_jumps sensors yaw_correction_deg readout_time_s
    readout_time_sigma_s lens_correction mount_warning
"""
METRIC_KEYS = """
    poses length_m segments_m rte_percent rre_deg_per_100m rte_rms_percent rre_rms_deg_per_100m rte_scaled_percent ate_m
    ate_rigid_m ate_scaled_m scale final_yaw_error_deg lateral_10s_m outages
"""


@pytest.fixture
def directory(street_directory, tmp_path):
    return shutil.copytree(street_directory, tmp_path / "copy")


def list_images(directory):
    return sorted((directory / "images").iterdir())


def test_run_writes_documented_files(run_cli, street, street_directory, tmp_path):
    _, samples = street
    assert str(tmp_path / "report.html") in run_cli("run", street_directory, *STREET_MOUNT_FLAGS, "--out", tmp_path)
    assert read_poses(tmp_path) == pytest.approx(np.array([pose for _, pose in samples]), abs=0.25)

    lines = (tmp_path / "steps.csv").read_text().splitlines()
    assert lines[0].startswith(
        "stamp,previous_stamp,dx,dy,dyaw,var_dx,var_dy,var_dyaw,state,reason,var_x,var_y,var_yaw"
    )
    rows = list(csv.DictReader(lines))
    assert (rows[0]["stamp"], rows[0]["previous_stamp"]) == ("1700000000.100000000", "1700000000.000000000")
    assert (len(rows), rows[-1]["state"]) == (20, "tracking")

    summary = read_summary(tmp_path)
    assert set(summary) == set(SUMMARY_KEYS.split())
    assert set(summary["metrics"]) == set(METRIC_KEYS.split())
    assert (summary["frames"], summary["partial"], summary["partial_cause"]) == (21, "", None)
    assert (summary["model"]["name"], summary["settings"]["camera_height"]) == ("lite", 1.5)

    metrics = json.loads(run_cli("eval", tmp_path, street_directory / "groundtruth.tum", "--json"))
    assert set(metrics) == {*METRIC_KEYS.split(), "partial"}
    assert metrics["rte_percent"] == pytest.approx(summary["metrics"]["rte_percent"])


def test_run_is_independent_of_ground_truth(run_cli, directory, tmp_path):
    run_cli("run", directory, "--config", directory / "settings.yaml", "--out", tmp_path / "with")
    (directory / "groundtruth.tum").unlink()
    run_cli("run", directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "without")
    assert (tmp_path / "with/steps.csv").read_text() == (tmp_path / "without/steps.csv").read_text()
    assert "metrics" not in read_summary(tmp_path / "without")


def test_run_requires_rate_for_numbered_images(run_cli, run_cli_expecting_error, directory, tmp_path):
    command = "run", directory, *STREET_MOUNT_FLAGS
    run_cli(*command, "--out", tmp_path / "stamped")
    (directory / "groundtruth.tum").unlink()
    for number, path in enumerate(list_images(directory), start=1):
        path.rename(directory / f"frame {number}.PNG")
    (directory / "._frame 1.PNG").write_text("macOS metadata")
    assert "--rate" in run_cli_expecting_error(*command, "--out", tmp_path / "numbered")
    run_cli(*command, "--rate", 10, "--out", tmp_path / "numbered")
    assert (read_poses(tmp_path / "numbered") == read_poses(tmp_path / "stamped")).all()


def test_run_skips_and_counts_corrupt_frames(run_cli, street, directory, tmp_path):
    for path in list_images(directory)[0:6:5]:
        path.write_bytes(path.read_bytes()[:500])
    assert "2 frames were skipped" in run_cli("run", directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "output")
    assert read_summary(tmp_path / "output")["frames"] == 19
    sequence, _ = street
    expected_x, _, _ = sequence.ground_truth[19]
    final_x, _, _ = read_poses(tmp_path / "output")[-1]
    assert final_x == pytest.approx(expected_x, rel=0.02)


def test_run_keeps_results_if_ground_truth_does_not_overlap(run_cli_expecting_error, directory, tmp_path):
    (directory / "groundtruth.tum").write_text("1 0 0 0 0 0 0 1\n2 1 0 0 0 0 0 1\n")
    message = run_cli_expecting_error("run", directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "output")
    assert "do not overlap in time" in message
    assert len(read_poses(tmp_path / "output")) == 21
    assert "metrics" not in read_summary(tmp_path / "output")


def test_run_rejects_invalid_input_without_writing(run_cli_expecting_error, directory, tmp_path):
    def get_error(*arguments):
        return run_cli_expecting_error("run", *arguments, "--out", tmp_path / "output")

    assert "does not exist" in get_error(tmp_path / "missing")
    assert "is not a bag" in get_error(directory / "camera.yaml")
    assert "--height" in get_error(directory)
    assert "from 0.02 to 10" in get_error(directory, "--height", 150)
    assert "(lite)" in get_error(directory, *STREET_MOUNT_FLAGS, "--model", "heavy")
    assert "mask" in get_error(directory, *STREET_MOUNT_FLAGS, "--mask", directory / "camera.yaml")
    assert "camera_matrix" in get_error(directory, *STREET_MOUNT_FLAGS, "--calibration", directory / "settings.yaml")
    (directory / "camera.yaml").unlink()
    assert "--calibration" in get_error(directory, *STREET_MOUNT_FLAGS)
    assert not (tmp_path / "output").exists()


def test_run_keeps_partial_results_after_sigint(run_cli, tmp_path):
    # A shell's background job ignores SIGINT, and its children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    command = [sys.executable, "-m", "bev_odom2_ros", "demo", "--out", tmp_path]
    process = subprocess.Popen(command, preexec_fn=restore_sigint)
    steps_path = tmp_path / "steps.csv"
    while process.poll() is None and not (steps_path.exists() and steps_path.read_text().count("\n") > 5):
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    summary = read_summary(tmp_path)
    assert (summary["partial"], summary["partial_cause"]) == ("the run was interrupted", "interrupted")
    assert 5 <= len(read_poses(tmp_path)) < 251
    assert "These results are partial" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads(run_cli("eval", tmp_path, tmp_path / "truth.tum", "--json"))["partial"] == summary["partial"]


def test_run_reads_simulated_bag(run_cli, run_cli_expecting_error, tmp_path):
    assert "fisheye" in run_cli("simulate")
    run_cli("simulate", "fisheye", "--seconds", 1, "--out", tmp_path / "bag", "--bag")
    assert sorted(path.name for path in (tmp_path / "bag").iterdir()) == ["bag.db3", "metadata.yaml"]
    assert "exists already" in run_cli_expecting_error("simulate", "--out", tmp_path / "bag")
    run_cli("run", tmp_path / "bag", "--out", tmp_path / "camera")
    summary = read_summary(tmp_path / "camera")
    assert (summary["metrics"]["scale"], summary["sensors"]) == (pytest.approx(1, abs=0.02), None)
    sensor_flags = "--wheel-odometry", "/wheel/odom", "--imu", "/imu/data"
    run_cli("run", tmp_path / "bag", *sensor_flags, "--out", tmp_path / "all")
    sensors = read_summary(tmp_path / "all")["sensors"]
    assert min(sensors[key]["active"] for key in ("wheel_states", "gyro_states")) > summary["frames"] / 2


def test_run_imports_neither_ros_nor_torch(street_bag, tmp_path):
    code = "import sys, bev_odom2_ros.cli.main as m; m.main(); assert not {'torch', 'rclpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, "run", street_bag, "--out", tmp_path], check=True)
    assert read_summary(tmp_path)["frames"] == 21


def test_parallel_run_prints_warnings_of_each_input(street_directory, tmp_path, capsys):
    first, second = (shutil.copytree(street_directory, tmp_path / name) for name in ("first", "second"))
    list_images(first)[7].write_text("no image")
    list_images(second)[8].write_text("no image")
    flags = "--config", street_directory / "settings.yaml", "--jobs", 1, "--out", tmp_path / "output"
    assert main(list(map(str, ("run", first, tmp_path / "missing", second, *flags)))) == ExitCode.FAILURE
    output = capsys.readouterr()
    assert output.out.count("warning: skipped") == 2
    assert "missing does not exist" in output.out
    assert "1 of 3 recordings failed" in output.err
    assert [read_summary(tmp_path / "output" / name)["frames"] for name in ("first", "second")] == [20, 20]


def test_parallel_run_continues_after_failure(street_directory, street_bag, tmp_path, run_cli_expecting_error):
    inputs = street_directory, tmp_path / "missing", street_bag
    flags = "--config", street_directory / "settings.yaml", "--out", tmp_path
    assert "1 of 3" in run_cli_expecting_error("run", *inputs, *flags)
    assert read_poses(tmp_path / street_directory.name) == pytest.approx(read_poses(tmp_path / "street"), abs=1e-5)


def test_run_writes_step_rows_while_initializing(run_cli, directory, tmp_path):
    first, *others = list_images(directory)
    for path in others:
        shutil.copy(first, path)
    run_cli("run", directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "results")
    rows = list(csv.DictReader((tmp_path / "results/steps.csv").read_text().splitlines()))
    assert len(rows) == len(others)
    assert (rows[0]["state"], rows[-1]["state"]) == ("initializing", "stationary")
