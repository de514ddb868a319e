import csv
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.formats.trajectories import format_tum_line
from bev_odom2_ros.pipeline.offline_run import run_offline
from bev_odom2_ros.pipeline.run_options import RunOptions
from bev_odom2_ros.pipeline.simulated_dataset import wrap_frames

from helpers import STREET_MOUNT_FLAGS, extract_frames, read_summary


def run_frames(sequence, frames, output_directory):
    dataset = Dataset(wrap_frames(frames), len(sequence), sequence.camera, sequence.mount)
    return run_offline(dataset, RunOptions("street", Settings(), output_directory))


def write_wheel_file(path, samples, scale=1.0, offset_s=0):
    path.write_text(
        "".join(
            format_tum_line(frame.stamp_ns + offset_s * NS_PER_S, pose * [scale, scale, 1]) for frame, pose in samples
        )
    )
    return path


def test_stamps_keep_increasing_after_clock_jumps_back(street, tmp_path):
    sequence, samples = street
    frames = extract_frames(samples)
    frames[10:] = [replace(frame, stamp_ns=frame.stamp_ns - 4295 * NS_PER_S) for frame in frames[10:]]
    run = run_frames(sequence, frames, tmp_path)
    assert (run.summary["time_jumps"], run.partial) == (1, "")
    assert np.array_equal(run.steps.previous_stamps_ns[1:], run.steps.stamps_ns[:-1])
    assert run.trajectory.stamps_s[-1] == pytest.approx(sequence.stamps_ns[-1] / NS_PER_S, abs=0.11)
    assert run.trajectory.planar_poses[-1] == pytest.approx(sequence.ground_truth[-1], abs=0.5)


def test_input_error_gives_partial_results(street, tmp_path):
    sequence, samples = street

    def read_truncated_input():
        yield from extract_frames(samples[:5])
        raise RecordingError("the input is truncated")

    run = run_frames(sequence, read_truncated_input(), tmp_path)
    assert (len(run.trajectory), run.partial, run.summary["partial_cause"]) == (
        5,
        "the input is truncated",
        "input_error",
    )


def test_wheel_odometry_appears_in_all_results(run_cli, street, street_directory, tmp_path):
    _, samples = street
    wheel_path = write_wheel_file(tmp_path / "wheels.tum", samples, scale=1.05)
    run_cli("run", street_directory, *STREET_MOUNT_FLAGS, "--wheel-odometry", wheel_path, "--out", tmp_path)
    summary = read_summary(tmp_path)
    assert summary["wheel_metrics"]["scale"] == pytest.approx(1.05)
    assert summary["metrics"]["scale"] == pytest.approx(1, abs=0.02)
    assert set(summary["sensors"]) == {"wheel_states", "gyro_states", "slip_states", "calibration"}
    wheel_scale = summary["sensors"]["calibration"]["wheel_scale"]
    assert abs(wheel_scale["value"] - 1 / 1.05) < 3 * wheel_scale["sigma"] < 0.1
    *_, last_row = csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
    assert (float(last_row["slip_ratio"]), last_row["slip_state"]) == (pytest.approx(0, abs=0.06), "none")
    run_cli("report", tmp_path, "--out", tmp_path / "rebuilt.html")
    for name in ("report.html", "rebuilt.html"):
        page = (tmp_path / name).read_text(encoding="utf-8")
        assert "<th>Wheels alone</th>" in page
        assert "<td>wheel_scale</td>" in page


def test_wheel_odometry_from_other_time_is_reported(run_cli, street, street_directory, tmp_path):
    _, samples = street
    wheel_path = write_wheel_file(tmp_path / "wheels.tum", samples, offset_s=3600)
    output = run_cli("run", street_directory, *STREET_MOUNT_FLAGS, "--wheel-odometry", wheel_path, "--out", tmp_path)
    assert "no valid samples for 21 of 21 frames" in output
    assert "wheel_metrics" not in read_summary(tmp_path)
