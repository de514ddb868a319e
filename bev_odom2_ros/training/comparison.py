"""Compares a baseline model and a trained one on validation sequences, through the complete odometer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import EvaluationError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.evaluation import metrics
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream

COLUMN_WIDTH = 18


@dataclass(frozen=True)
class ValidationCase:
    name: str
    open_dataset: Callable[[], AbstractContextManager[Dataset]]
    settings: Settings


class ErrorChange(NamedTuple):
    """RTE in % of both models; NaN where it cannot be measured."""

    baseline: float = np.nan
    trained: float = np.nan

    @property
    def is_measured(self) -> bool:
        return bool(np.isfinite(self).all())


@dataclass(frozen=True)
class Comparison:
    name: str
    network: ErrorChange
    fused: ErrorChange

    @property
    def is_regression(self) -> bool:
        """Whether the error of `fused` rose; where that is not measured, the network's."""
        change = self.fused if self.fused.is_measured else self.network
        return change.trained > change.baseline


def _run_odometry(case: ValidationCase, model: Path, estimator: str) -> tuple[Trajectory, Trajectory | None]:
    """Return the estimate and the ground truth."""
    with case.open_dataset() as dataset:
        stream = OdometryStream(dataset, replace(case.settings, model=str(model), estimator=estimator))
        poses, stamps_s = zip(*((step.pose, step.stamp_ns / NS_PER_S) for _, step in stream), strict=True)
    return Trajectory.from_planar(np.array(poses), np.array(stamps_s)), dataset.ground_truth


def _compute_rte(estimate: Trajectory, reference: Trajectory) -> float:
    try:
        rte_percent = metrics.evaluate_trajectory(estimate, reference).rte_percent
    except EvaluationError:
        return np.nan
    return np.nan if rte_percent is None else rte_percent


def compare_models(case: ValidationCase, baseline: Path, trained: Path) -> Comparison:
    """Without ground truth, the baseline's `fused` trajectory is the reference, and only the network is scored."""
    baseline_fused, ground_truth = _run_odometry(case, baseline, "fused")
    reference = ground_truth or baseline_fused

    def score_model(model: Path, estimator: str) -> float:
        estimate, _ = _run_odometry(case, model, estimator)
        return _compute_rte(estimate, reference)

    network = ErrorChange(score_model(baseline, "network"), score_model(trained, "network"))
    if ground_truth is None:
        return Comparison(f"{case.name} (reference: fused)", network, ErrorChange())
    return Comparison(
        case.name, network, ErrorChange(_compute_rte(baseline_fused, reference), score_model(trained, "fused"))
    )


def _average_changes(changes: Sequence[ErrorChange]) -> ErrorChange:
    measured = [change for change in changes if change.is_measured]
    return ErrorChange(*np.mean(measured, axis=0).tolist()) if measured else ErrorChange()


def average_comparisons(comparisons: Sequence[Comparison]) -> Comparison:
    network = _average_changes([comparison.network for comparison in comparisons])
    return Comparison("Mean", network, _average_changes([comparison.fused for comparison in comparisons]))


def _format_change(change: ErrorChange) -> str:
    return f"{change.baseline:.2f} -> {change.trained:.2f}" if change.is_measured else "-"


def _format_conclusion(comparisons: Sequence[Comparison]) -> str:
    mean = average_comparisons(comparisons)
    if not mean.network.is_measured:
        return "The validation sequences are too short to measure an error, so the trained model is unverified."
    estimator = "`fused`" if mean.fused.is_measured else "the network"
    if mean.is_regression:
        return f"The trained model is WORSE: the mean error of {estimator} rose."
    regression_count = sum(comparison.is_regression for comparison in comparisons)
    exceptions = f", but it rose on {regression_count} of {len(comparisons)} sequences" if regression_count else ""
    return f"The mean error of {estimator} did not rise{exceptions}."


def format_comparisons(comparisons: Sequence[Comparison], baseline_name: str) -> str:
    """Return a table with a conclusion."""
    rows = [("", "network", "fused")]
    for comparison in [*comparisons, average_comparisons(comparisons)]:
        rows.append((comparison.name, _format_change(comparison.network), _format_change(comparison.fused)))
    name_width = max(len(name) for name, _, _ in rows)
    lines = [f"{name:<{name_width}}{network:>{COLUMN_WIDTH}}{fused:>{COLUMN_WIDTH}}" for name, network, fused in rows]
    title = f"Translation error in %, with {baseline_name} and then with the trained model:"
    return "\n".join([title, *lines, _format_conclusion(comparisons)])
