import numpy as np
import pytest

from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.core.types import State
from bev_odom2_ros.evaluation.consistency import build_trajectory, evaluate_consistency

from helpers import create_steps

TRUE_POSES = np.arange(101)[:, None] * np.array([0.1, 0, 0])


def evaluate_with_jump(offset, **options):
    """Evaluate an estimate whose last 25 of 100 poses are off by `offset`."""
    poses = TRUE_POSES.copy()
    poses[76:] += offset
    steps = create_steps(poses, **options)
    ground_truth = build_trajectory(create_steps(TRUE_POSES))
    return evaluate_consistency(StepTable.from_steps(steps), build_trajectory(steps), ground_truth)


@pytest.mark.parametrize(
    ("offset", "expected_rows"),
    [((0.059, 0, 0), []), ((0.061, 0, 0), [75]), ((0, -0.061, 0), [75]), ((0, 0, 0.07), [75])],
)
def test_violation_is_step_beyond_six_sigma(offset, expected_rows):
    assert evaluate_with_jump(offset, step_sigma=0.01).violation_rows.tolist() == expected_rows


@pytest.mark.parametrize(("state", "expected_count"), [(State.LOST, 0), (State.DEGRADED, 1), (State.STATIONARY, 1)])
def test_violation_counts_only_published_steps(state, expected_count):
    assert evaluate_with_jump((1, 0, 0), states={76: state}).violation_count == expected_count


def test_step_coverage_is_per_axis():
    assert evaluate_with_jump((0, 0.02, 0), step_sigma=0.01).inside_95_percent == {"dx": 100, "dy": 99, "dyaw": 100}


@pytest.mark.parametrize(
    ("offset", "expected_percent"), [((0.47, 0, 0), 100), ((0, 0.48, 0), 75), ((0, 0, 0.31), 100), ((0, 0, -0.32), 75)]
)
def test_pose_coverage_allows_three_sigma_and_tolerance(offset, expected_percent):
    """The bounds are 3 * sqrt(2) * 0.1 m + 5 cm = 0.474 m, and 0.3 rad + 1 degree = 0.317 rad."""
    assert evaluate_with_jump(offset, pose_sigma=0.1).pose_coverage_percent == expected_percent


@pytest.mark.parametrize("pose_sigma", [0.1, 10])
def test_sharpness_is_median_error_over_sigma(pose_sigma):
    steps = create_steps(TRUE_POSES * 1.01, pose_sigma=pose_sigma)
    ground_truth = build_trajectory(create_steps(TRUE_POSES))
    consistency = evaluate_consistency(StepTable.from_steps(steps), build_trajectory(steps), ground_truth)
    assert consistency.sharpness == pytest.approx(0.0505 / (np.sqrt(2) * pose_sigma))
