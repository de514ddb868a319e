"""`--overwrite` replaces only what an earlier run wrote, and never an input."""

import shutil

import pytest

from helpers import STREET_MOUNT_FLAGS, read_summary

USER_TEXT = "1700000000 0 0 0 0 0 0 1\n1700000002 16 0 0 0 0 0 1\n"


@pytest.fixture
def input_directory(street_directory, tmp_path):
    """A dataset of 4 frames, without ground truth."""
    directory = shutil.copytree(street_directory, tmp_path / "input")
    (directory / "groundtruth.tum").rename(tmp_path / "reference.tum")
    for path in sorted((directory / "images").iterdir())[4:]:
        path.unlink()
    return directory


@pytest.fixture
def command(input_directory, tmp_path):
    return "run", input_directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "output"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_run_replaces_results_only_with_overwrite(run_cli, run_cli_expecting_error, command, tmp_path):
    run_cli(*command, "--stride", 2, "--bag", "--6dof", "--ground-truth", tmp_path / "reference.tum")
    expected_files = read_files(tmp_path / "output")
    assert "--overwrite" in run_cli_expecting_error(*command)
    assert "two usable frames" in run_cli_expecting_error(*command, "--overwrite", "--stride", 100)
    assert read_files(tmp_path / "output") == expected_files
    run_cli(*command, "--overwrite")
    assert read_summary(tmp_path / "output")["frames"] == 4
    assert set(read_files(tmp_path / "output")) == {"trajectory.tum", "steps.csv", "summary.json", "report.html"}


@pytest.mark.parametrize(
    "name",
    ["trajectory.tum", "steps.csv", "summary.json", "report.html", "truth.tum", "trajectory_6dof.tum", "odometry.mcap"],
)
def test_run_never_replaces_user_file(run_cli_expecting_error, command, tmp_path, name):
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / name).write_text(USER_TEXT)
    flags = "--overwrite", "--bag", "--6dof", "--ground-truth", tmp_path / "reference.tum"
    assert f"{name} was not written by bev-odom2" in run_cli_expecting_error(*command, *flags)
    assert read_files(tmp_path / "output") == {name: USER_TEXT.encode()}


def test_run_keeps_and_ignores_user_files_that_it_does_not_write(run_cli, command, tmp_path):
    run_cli(*command, "--ground-truth", tmp_path / "reference.tum")
    paths = [tmp_path / "output" / name for name in ("truth.tum", "odometry.mcap", "trajectory_6dof.tum")]
    for path in paths:
        path.write_text(USER_TEXT)
    run_cli(*command, "--overwrite")
    assert [path.read_text() for path in paths] == [USER_TEXT] * 3
    assert "<h2>Scale" not in (tmp_path / "output/report.html").read_text(encoding="utf-8")


def test_run_never_replaces_own_result_that_is_input(run_cli, run_cli_expecting_error, command, tmp_path):
    run_cli(*command, "--6dof", "--ground-truth", tmp_path / "reference.tum")
    expected_files = read_files(tmp_path / "output")
    (tmp_path / "link.tum").symlink_to(tmp_path / "output/trajectory_6dof.tum")
    for path in ("output/truth.tum", "output/trajectory.tum", "link.tum"):
        assert "is an input" in run_cli_expecting_error(*command, "--overwrite", "--ground-truth", tmp_path / path)
    assert read_files(tmp_path / "output") == expected_files


def test_run_does_not_add_bag_to_input_directory(run_cli_expecting_error, command, input_directory):
    assert "part of that input" in run_cli_expecting_error(*command, "--bag", "--out", input_directory)


def test_report_replaces_only_reports(run_cli, run_cli_expecting_error, command, tmp_path):
    run_cli(*command)
    (tmp_path / "notes.html").write_text("<!doctype html>\n<p>notes")
    report_command = "report", tmp_path / "output", "--out"
    for name in ("notes.html", "output/steps.csv", "output/trajectory.tum"):
        assert "is not a report" in run_cli_expecting_error(*report_command, tmp_path / name, "--overwrite")
    assert "--overwrite" in run_cli_expecting_error(*report_command, tmp_path / "output/report.html")
    run_cli(*report_command, tmp_path / "output/report.html", "--overwrite")


def test_demo_never_replaces_user_file(run_cli_expecting_error, tmp_path):
    (tmp_path / "fused.csv").write_text(USER_TEXT)
    assert "fused.csv was not written by" in run_cli_expecting_error("demo", "--out", tmp_path, "--overwrite")
