import json

import numpy as np
import pytest

from bev_odom2_ros.core.errors import EvaluationError
from bev_odom2_ros.evaluation.metrics import evaluate_trajectory
from bev_odom2_ros.evaluation.scale import compute_scale_curve, estimate_scale
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.trajectory import Trajectory

STAMPS_S = 1.7e9 + np.arange(1001) / 10
LINE = np.arange(1001)[:, None] * np.array([0.5, 0, 0])


def create_trajectory(poses, stamps_s=STAMPS_S):
    return Trajectory.from_planar(poses, stamps_s)


def create_arc(total_yaw):
    """Return poses with the step length of LINE and a constant curvature."""
    yaws = np.linspace(0, total_yaw, len(LINE))
    return np.column_stack([0.5 * np.cumsum(np.cos(yaws)), 0.5 * np.cumsum(np.sin(yaws)), yaws])


def add_lateral_drift(poses, ratio):
    x, y, yaw = poses.T
    return np.column_stack([x, y + ratio * x, yaw])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("metric", {"rte_percent": 2.293174, "rre_deg_per_100m": 0.369335, "ate_m": 9.035133, "ate_rigid_m": 3.720668}),
        ("unscaled", {"ate_scaled_m": 6.630158, "rte_scaled_percent": 3.297840, "rre_deg_per_100m": 0.304590}),
    ],
)
def test_metrics_match_public_kitti_tool(data, run_cli, name, expected):
    directory = data / "trajectories"
    paths = directory / f"kitti10_peer_{name}.txt", directory / "kitti10_groundtruth.txt"
    metrics = json.loads(run_cli("eval", *paths, "--3d", "--json"))
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=2e-6)


def test_metrics_do_not_align_scale():
    ground_truth = create_trajectory(se2.compose_poses(np.array([5, 7, 1.0]), LINE))
    metrics = evaluate_trajectory(create_trajectory(LINE * 1.05), ground_truth)
    assert (metrics.rte_percent, metrics.ate_scaled_m, metrics.lateral_10s_m) == pytest.approx((5, 0, 0), abs=0.03)
    assert metrics.scale == pytest.approx(1.05)


def test_scale_is_independent_of_yaw_error():
    estimate, ground_truth = (
        create_trajectory(create_arc(np.radians(700))),
        create_trajectory(create_arc(np.radians(750))),
    )
    metrics = evaluate_trajectory(estimate, ground_truth)
    assert metrics.scale == pytest.approx(1)
    assert metrics.final_yaw_error_deg == pytest.approx(50)
    _, ratios = compute_scale_curve(estimate, ground_truth)
    assert ratios == pytest.approx(1)


def test_scale_sigma_includes_variation_along_path():
    constant = estimate_scale(create_trajectory(LINE * 1.1), create_trajectory(LINE))
    assert (constant.ratio, constant.relative_sigma) == pytest.approx((1.1, 0.01))
    too_long_after_half = LINE + 0.2 * np.maximum(LINE - LINE[500], 0)
    varying = estimate_scale(create_trajectory(too_long_after_half), create_trajectory(LINE))
    assert (varying.ratio, varying.relative_sigma) == pytest.approx((1.1, 0.1 / 1.1), abs=0.005)


def test_scale_is_undefined_without_motion():
    stationary = create_trajectory(LINE * 0)
    assert evaluate_trajectory(create_trajectory(LINE), stationary).scale is None
    assert estimate_scale(create_trajectory(LINE), stationary) is None
    assert estimate_scale(stationary, create_trajectory(LINE)) is None


def test_availability_uses_lane_thresholds_at_road_speed():
    outage = evaluate_trajectory(create_trajectory(add_lateral_drift(LINE, 0.02)), create_trajectory(LINE)).outages[1]
    assert (outage.duration_s, outage.median_lateral_m) == pytest.approx((10, 1.0), abs=0.011)
    assert outage.available_percent == {"0.25": 0, "0.5": 0, "1.83": 100, "3.66": 100}


def test_availability_adds_small_thresholds_at_indoor_speed():
    poses = LINE / 10
    outage = evaluate_trajectory(create_trajectory(add_lateral_drift(poses, 0.015)), create_trajectory(poses)).outages[
        1
    ]
    assert outage.available_percent == {"0.05": 0, "0.1": 100, "0.25": 100, "0.5": 100, "1.83": 100, "3.66": 100}


def test_ground_truth_is_interpolated():
    estimate = create_trajectory(LINE[3::7], STAMPS_S[3::7])
    assert evaluate_trajectory(estimate, create_trajectory(LINE[::10], STAMPS_S[::10])).ate_m < 1e-5


def test_ground_truth_is_not_interpolated_across_gap():
    indices = np.r_[:300, 600:1001]
    ground_truth = create_trajectory(LINE[indices], STAMPS_S[indices])
    assert evaluate_trajectory(create_trajectory(LINE), ground_truth).pose_count == len(indices)


def test_evaluation_raises_without_overlap_in_time():
    with pytest.raises(EvaluationError, match="do not overlap in time"):
        evaluate_trajectory(create_trajectory(LINE), create_trajectory(LINE, STAMPS_S + 500))
