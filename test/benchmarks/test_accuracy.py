"""The main rows of docs/accuracy.md, and the command that measures them."""

import shutil

import numpy as np
import pytest

from bev_odom2_ros.benchmarks.accuracy import measure_case
from bev_odom2_ros.benchmarks.accuracy_cases import list_road_cases
from bev_odom2_ros.benchmarks.accuracy_tables import format_accuracy_tables


def find_case(data, name_prefix):
    return next(case for case in list_road_cases(data) if case.name.startswith(name_prefix))


def test_kitti_03_meets_error_and_coverage_limits(data):
    fused, network = measure_case(find_case(data, "KITTI 03"), ("fused", "network")).values()
    assert fused.metrics.rte_percent <= 0.8
    assert fused.metrics.rre_deg_per_100m <= 0.2
    assert network.metrics.rte_percent <= 8
    assert fused.steps_inside.mean(axis=0).min() >= 0.9
    assert fused.windows_inside.mean(axis=0).min() >= 0.9


@pytest.mark.parametrize(
    ("name_prefix", "max_rte_percent"),
    [("KITTI 07", 2), ("KITTI 03 at 2.5", 2.5), ("KITTI 03 at 5", 1.2), ("Karlsruhe 0019, yaw", 3.8)],
)
def test_road_case_meets_rte_limit(data, name_prefix, max_rte_percent):
    assert measure_case(find_case(data, name_prefix), ("fused",))["fused"].metrics.rte_percent <= max_rte_percent


def test_table_contains_kitti_00_result(data):
    case = find_case(data, "KITTI 00")
    results = measure_case(case)
    assert results["fused"].metrics.rte_percent <= 2
    assert np.mean(results["fused"].steps_inside) < 1
    assert f"| 25 to 50 | {results['fused'].metrics.rte_percent:.2f} / " in format_accuracy_tables([(case, results)])


def test_accuracy_measures_selected_robot_case(run_cli, run_cli_expecting_error, street_directory, tmp_path):
    for name in ("sand", "office"):
        directory = shutil.copytree(street_directory, tmp_path / name)
        (directory / "settings.yaml").rename(directory / "mount.yaml")
    command = "accuracy", "--robots", tmp_path, "--jobs", 1
    output = run_cli(*command, "--cases", "SA*", "--estimators", "fused")
    error_row, integrity_row = (line.split(" | ") for line in output.splitlines() if line.startswith("| sand"))
    assert "office" not in output
    _, segments, _, _, final_yaw_deg = error_row
    assert segments == "1 to 2"
    assert float(final_yaw_deg.strip(" |")) < 1
    _, pose_coverage_percent, sharpness, *_ = integrity_row
    assert float(pose_coverage_percent) == 100
    assert 0 < float(sharpness) < 3
    assert "no case matches 'beach'" in run_cli_expecting_error(*command, "--cases", "beach")


def test_accuracy_rejects_page_before_measuring(run_cli_expecting_error, tmp_path):
    (tmp_path / "page.md").write_text("# Accuracy\n")
    assert "<!-- measured -->" in run_cli_expecting_error("accuracy", "--page", tmp_path / "page.md")
    assert "--cases" in run_cli_expecting_error("accuracy", "--page", tmp_path / "page.md", "--cases", "street")


def test_accuracy_runs_only_fault_campaign(run_cli):
    output = run_cli("accuracy", "--campaign", 1, "--seed", 0, "--jobs", 1)
    assert output.startswith("### Fault campaign")
    assert "| no fault | 1 |" in output
