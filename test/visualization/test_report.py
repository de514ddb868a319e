import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.evaluation.consistency import build_trajectory
from bev_odom2_ros.evaluation.metrics import evaluate_trajectory, serialize_metrics
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.visualization.recommendations import generate_recommendations
from bev_odom2_ros.visualization.report import build_run_sections
from bev_odom2_ros.visualization.worst_frames import FrameSnapshot, WorstFrameSampler

from helpers import STREET_MOUNT_FLAGS, create_steps

TRUE_POSES = np.arange(201)[:, None] * np.array([0.05, 0, 0])


def create_run(poses, true_poses=TRUE_POSES):
    steps = create_steps(poses)
    estimate, ground_truth = build_trajectory(steps), build_trajectory(create_steps(true_poses))
    summary = {"mount": {"height_m": 0.22}, "metrics": serialize_metrics(evaluate_trajectory(estimate, ground_truth))}
    return RunResults("run", summary, estimate, StepTable.from_steps(steps), ground_truth)


def test_report_escapes_names_and_recommends_height(run_cli, street_directory, tmp_path):
    directory = shutil.copytree(street_directory, tmp_path / "<b>$x^$ é")
    run_cli("run", directory, *STREET_MOUNT_FLAGS, "--height", 1.8, "--out", tmp_path / "<i>$x^$")
    run_cli("run", directory, *STREET_MOUNT_FLAGS, "--out", tmp_path / "correct")
    run_cli("report", tmp_path / "<i>$x^$", tmp_path / "correct", "--out", tmp_path / "both.html")
    single, both = ((tmp_path / name).read_text(encoding="utf-8") for name in ("<i>$x^$/report.html", "both.html"))
    assert "&lt;b&gt;$x^$ é" in single
    assert "eye-view flow" in single
    for page in (single, both):
        ((height_m, sigma_m),) = re.findall(r"high: check the camera&#39;s height. ([\d.]+) ± ([\d.]+) m", page)
        assert abs(float(height_m) - 1.5) < 2 * float(sigma_m) < 0.1
        assert not any(text in page for text in ("<b>", "<i>", "http://", "https://"))


def test_run_recommends_pitch_only_if_wrong(run_cli, street_directory, tmp_path):
    command = "run", street_directory, *STREET_MOUNT_FLAGS, "--out", tmp_path, "--overwrite"
    assert "is estimated at" not in run_cli(*command)
    ((pitch_deg, sigma_deg),) = re.findall(
        r"pitch is estimated at ([\d.]+) ± ([\d.]+)", run_cli(*command, "--pitch", 8)
    )
    assert abs(float(pitch_deg) - 5) < float(sigma_deg)


def test_run_warns_of_assumed_pitch(run_cli, street_directory, tmp_path):
    assert "assumed to be 0" in run_cli("run", street_directory, "--height", 1.5, "--stride", 5, "--out", tmp_path)
    assert "assumed to be 0" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_height_is_recommended_for_constant_scale_error():
    (text,) = generate_recommendations(create_run(TRUE_POSES * 1.1))
    assert "0.200 ± 0.002 m" in text


def test_height_is_not_recommended_for_varying_scale_error():
    (text,) = generate_recommendations(create_run(TRUE_POSES + 0.2 * np.maximum(TRUE_POSES - TRUE_POSES[100], 0)))
    assert "does not show that the camera's height is wrong" in text


@pytest.mark.parametrize(("speed_factor", "expected_range"), [(1, ("0.05", "0.5")), (20, ("0.25", "3.66"))])
def test_availability_columns_depend_on_speed(speed_factor, expected_range):
    poses = TRUE_POSES * speed_factor
    sections = {section.title: section for section in build_run_sections([create_run(poses, poses)])}
    (table,) = sections["Availability"].tables
    _, _, first, *_, last = table.header
    assert (first, last) == tuple(f"within {threshold_m} m" for threshold_m in expected_range)


def test_sampler_keeps_worst_frames_in_order():
    sampler = WorstFrameSampler()
    steps = create_steps(TRUE_POSES)
    for index in (3, 60, 130, 199):
        steps[index] = replace(steps[index], covariance=np.eye(3))
    for step in steps[1:]:
        sampler.add_snapshot(FrameSnapshot(step, np.zeros((8, 8), np.uint8)))
    stamps_ns = [snapshot.step.stamp_ns for snapshot in sampler.get_worst_snapshots()]
    assert stamps_ns == [steps[index].stamp_ns for index in (3, 60, 130, 199)]
