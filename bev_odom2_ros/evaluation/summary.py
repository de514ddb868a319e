"""The entries of summary.json that need a ground truth."""

from typing import Any

from bev_odom2_ros.core.errors import EvaluationError
from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.evaluation.consistency import evaluate_consistency
from bev_odom2_ros.evaluation.metrics import check_length_units, evaluate_trajectory, serialize_metrics
from bev_odom2_ros.geometry.trajectory import Trajectory


def summarize_accuracy(steps: StepTable, estimate: Trajectory, ground_truth: Trajectory) -> dict[str, Any]:
    metrics = evaluate_trajectory(estimate, ground_truth)
    check_length_units(metrics)
    consistency = evaluate_consistency(steps, estimate, ground_truth)
    return {
        "metrics": serialize_metrics(metrics),
        "inside_95_percent": consistency.inside_95_percent,
        "pose_coverage_percent": consistency.pose_coverage_percent,
        "sharpness": consistency.sharpness,
    }


def summarize_wheel_accuracy(wheel_trajectory: Trajectory, ground_truth: Trajectory) -> dict[str, Any]:
    """Return no entries if the two do not overlap in time."""
    try:
        return {"wheel_metrics": serialize_metrics(evaluate_trajectory(wheel_trajectory, ground_truth))}
    except EvaluationError:
        return {}
