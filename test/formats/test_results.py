"""The fixtures were written by releases 0.1.0 and 0.2.0. Their reports are truncated after the title."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import yaml

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings, read_settings
from bev_odom2_ros.core.types import State
from bev_odom2_ros.formats import results
from bev_odom2_ros.formats.bag_reader import open_bag
from bev_odom2_ros.formats.messages import get_stamp_ns
from bev_odom2_ros.formats.odometry_bag import write_odometry_bag

from helpers import FIXTURES_DIRECTORY, STREET_MOUNT_FLAGS, create_steps, read_poses, read_summary

POSES = np.arange(31)[:, None] * np.array([0.1, 0, 0])


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release_directory(request, tmp_path):
    return shutil.copytree(FIXTURES_DIRECTORY / f"release_{request.param}", tmp_path / "release")


def write_steps(directory, steps):
    with results.open_step_writer(directory) as writer:
        for step in steps:
            writer.write_step(step)


def test_released_results_open_completely(release_directory):
    directory = release_directory / "results"
    run = results.read_results(directory)
    assert run.summary == read_summary(directory)
    assert run.trajectory.planar_poses == pytest.approx(read_poses(directory))
    assert (len(run.trajectory), len(run.ground_truth), run.partial) == (16, 16, "")
    columns = np.genfromtxt(directory / "steps.csv", delimiter=",", names=True)
    expected = np.column_stack([columns[name] for name in columns.dtype.names[2:] if name not in ("state", "reason")])
    assert np.array_equal(np.hstack([run.steps.motions, run.steps.variances, run.steps.pose_variances]), expected)
    assert run.steps.stamps_ns.tolist() == [1_700_000_000 * 10**9 + index * 10**8 for index in range(1, 16)]
    assert set(run.steps.states) == {"tracking"}


def test_released_results_give_report_and_same_metrics(run_cli, release_directory):
    directory = release_directory / "results"
    expected = json.loads((release_directory / "eval.json").read_text())
    metrics = json.loads(run_cli("eval", directory, release_directory / "groundtruth.tum", "--json"))
    assert metrics.pop("scale") == pytest.approx(expected.pop("scale"), abs=0.005)  # was a ratio of chords
    for key, value in expected.items():
        assert metrics[key] == pytest.approx(value), key
    run_cli("report", directory, "--out", directory / "report.html", "--overwrite")
    assert f"{expected['rte_percent']:.2f} %" in (directory / "report.html").read_text(encoding="utf-8")


def test_released_settings_open_completely(release_directory):
    mount_values = yaml.safe_load((release_directory / "settings.yaml").read_text())
    assert mount_values.items() <= asdict(read_settings(release_directory / "settings.yaml")).items()
    node_values = yaml.safe_load((release_directory / "odom.yaml").read_text())["/**/bev_odom2"]["ros__parameters"]
    assert node_values.items() <= asdict(read_settings(release_directory / "odom.yaml")).items()
    saved_values = read_summary(release_directory / "results")["settings"]
    assert saved_values.items() <= asdict(Settings().with_overrides(saved_values)).items()


def test_overwrite_replaces_released_results_and_keeps_their_keys(run_cli, release_directory, street_directory):
    directory = release_directory / "results"
    released_summary = read_summary(directory)
    released_header = (directory / "steps.csv").read_text().splitlines()[0]
    run_cli("run", street_directory, *STREET_MOUNT_FLAGS, "--out", directory, "--overwrite")
    summary = read_summary(directory)
    assert summary["frames"] == 21
    assert not (directory / "trajectory_6dof.tum").exists()
    assert (directory / "steps.csv").read_text().startswith(released_header)
    for key, value in released_summary.items():
        assert type(summary[key]) is type(value), key
        if isinstance(value, dict):
            assert value.keys() <= summary[key].keys(), key


def test_user_file_among_released_results_is_not_generated(release_directory):
    directory = release_directory / "results"
    assert "truth.tum" in results.list_generated_files(directory)
    (directory / "truth.tum").write_text("1 0 0 0 0 0 0 1\n2 1 0 0 0 0 0 1\n")
    assert "truth.tum" not in results.list_generated_files(directory)


@pytest.mark.parametrize("removed_byte_count", [100, 250])
def test_truncated_steps_make_results_partial(release_directory, removed_byte_count):
    path = release_directory / "results" / "steps.csv"
    content = path.read_text()[:-removed_byte_count]
    path.write_text(content)
    row_count = content.count("\n") - 1
    assert results.read_results(path.parent).partial == f"steps.csv is truncated: it has {row_count} of 15 rows"


def test_invalid_step_row_is_named(release_directory):
    path = release_directory / "results" / "steps.csv"
    path.write_text(path.read_text().replace("1700000000.300000000,", "n/a,", 1))
    with pytest.raises(RecordingError, match=r"steps\.csv, line 4"):
        results.read_steps(path)


def test_killed_run_is_partial_and_replaceable(tmp_path):
    write_steps(tmp_path, create_steps(POSES))
    assert results.read_results(tmp_path).partial == "the run did not finish"
    assert results.list_generated_files(tmp_path) == ["trajectory.tum", "steps.csv", "summary.json"]


def test_odometry_bag_stops_tf_after_coast_time(tmp_path):
    steps = create_steps(POSES, dict.fromkeys(range(10, 20), State.LOST))
    write_steps(tmp_path, steps)
    write_odometry_bag(tmp_path / "odometry.mcap", results.read_results(tmp_path), Settings(coast_time=0.3))
    with open_bag(tmp_path / "odometry.mcap") as bag:
        odometry = {
            get_stamp_ns(message): message.pose.pose.position.x for message in bag.read_messages("/bev_odom2/odom")
        }
        tf_stamps_ns = [get_stamp_ns(message.transforms[0]) for message in bag.read_messages("/tf")]
    assert odometry == pytest.approx({step.stamp_ns: step.pose[0] for step in steps[1:10] + steps[20:]})
    assert tf_stamps_ns == [step.stamp_ns for step in steps[1:13] + steps[20:]]
