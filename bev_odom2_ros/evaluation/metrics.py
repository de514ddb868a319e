"""Trajectory errors, as in the KITTI odometry benchmark. No scale is aligned unless a name says so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import EvaluationError
from bev_odom2_ros.evaluation.association import associate_trajectories, get_frame_indices
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

KITTI_SEGMENTS_M = (100.0, 200.0, 300.0, 400.0, 500.0, 600.0, 700.0, 800.0)
# The default segment lengths, by the path length in metres that a sequence must exceed.
DEFAULT_SEGMENTS_M = {300.0: KITTI_SEGMENTS_M, 50.0: (25.0, 50.0, 100.0), 4.0: (2.0, 5.0, 10.0, 20.0)}
SHORTEST_SEGMENTS_M = (0.25, 0.5, 1.0)
SEGMENT_START_STRIDE = 10
OUTAGE_DURATIONS_S = (5, 10, 15, 20, 25, 30)
ROAD_THRESHOLDS_M = (0.25, 0.5, 1.83, 3.66)  # the last two are half a motorway lane and a full one
INDOOR_THRESHOLDS_M = (0.05, 0.1)  # added for a robot whose top speed is below MAX_INDOOR_SPEED
MAX_INDOOR_SPEED = 3.0  # m/s
UNITS_PER_METRE = {"centimetres": 100, "millimetres": 1000}
UNIT_RATIO_TOLERANCE = 0.2
MAX_SHAPE_ERROR_FRACTION = 0.05  # of the path length, after the alignment with scale


@dataclass(frozen=True)
class OutageMetrics:
    """The lateral error after `duration_s` on odometry alone, over every start pose."""

    duration_s: int
    median_lateral_m: float
    available_percent: dict[str, float]  # of the start poses, by the threshold in metres that the error stays within


@dataclass(frozen=True)
class Metrics:
    """A value is None if the sequence is too short for it."""

    pose_count: int
    length_m: float
    segments_m: list[float]
    rte_percent: float | None
    rre_deg_per_100m: float | None
    rte_rms_percent: float | None
    rre_rms_deg_per_100m: float | None
    rte_scaled_percent: float | None  # after the similarity alignment
    ate_m: float  # with only the first poses aligned
    ate_rigid_m: float
    ate_scaled_m: float
    scale: float | None  # estimated path length / ground-truth path length
    final_yaw_error_deg: float  # absolute value
    lateral_10s_m: float | None
    outages: list[OutageMetrics]


def serialize_metrics(metrics: Metrics) -> dict[str, Any]:
    """Return the keys of `eval --json`, which are also those of `metrics` in summary.json."""
    return {
        "poses": metrics.pose_count,
        "length_m": metrics.length_m,
        "segments_m": metrics.segments_m,
        "rte_percent": metrics.rte_percent,
        "rre_deg_per_100m": metrics.rre_deg_per_100m,
        "rte_rms_percent": metrics.rte_rms_percent,
        "rre_rms_deg_per_100m": metrics.rre_rms_deg_per_100m,
        "rte_scaled_percent": metrics.rte_scaled_percent,
        "ate_m": metrics.ate_m,
        "ate_rigid_m": metrics.ate_rigid_m,
        "ate_scaled_m": metrics.ate_scaled_m,
        "scale": metrics.scale,
        "final_yaw_error_deg": metrics.final_yaw_error_deg,
        "lateral_10s_m": metrics.lateral_10s_m,
        "outages": [
            {
                "seconds": outage.duration_s,
                "median_lateral_m": outage.median_lateral_m,
                "available_percent": outage.available_percent,
            }
            for outage in metrics.outages
        ],
    }


def evaluate_trajectory(
    estimate: Trajectory, ground_truth: Trajectory, segments_m: Sequence[float] | None = None, planar: bool = True
) -> Metrics:
    estimate, ground_truth = align_trajectories(estimate, ground_truth, planar)
    length_m = float(compute_path_lengths(ground_truth)[-1])
    starts, ends, lengths_m = _find_segments(ground_truth, segments_m or select_segment_lengths(length_m))
    if segments_m and not len(starts):
        raise EvaluationError(f"the path is {length_m:.1f} m long, which is shorter than every segment length")

    true_rotations, true_translations = _compute_relative_poses(ground_truth, starts, ends)
    estimated_rotations, translations = _compute_relative_poses(estimate, starts, ends)
    cosines = (np.trace(np.linalg.inv(estimated_rotations) @ true_rotations, axis1=1, axis2=2) - 1) / 2
    rotation_errors_deg = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
    translation_errors_m = np.linalg.norm(translations - true_translations, axis=1)

    def average_per_100m(errors: Array, power: int = 1) -> float | None:
        return float(100 * np.mean((errors / lengths_m) ** power) ** (1 / power)) if len(errors) else None

    axes = slice(2 if planar else 3)
    ate_rigid_m, ate_scaled_m, scale = _align_umeyama(estimate.positions[:, axes], ground_truth.positions[:, axes])
    final_yaw_error = rotations.compute_yaw(ground_truth.inverse_rotations[-1] @ estimate.rotations[-1])
    outages = _evaluate_outages(estimate, ground_truth)
    return Metrics(
        pose_count=len(ground_truth),
        length_m=length_m,
        segments_m=np.unique(lengths_m).tolist(),
        rte_percent=average_per_100m(translation_errors_m),
        rre_deg_per_100m=average_per_100m(rotation_errors_deg),
        rte_rms_percent=average_per_100m(translation_errors_m, power=2),
        rre_rms_deg_per_100m=average_per_100m(rotation_errors_deg, power=2),
        rte_scaled_percent=average_per_100m(np.linalg.norm(scale * translations - true_translations, axis=1)),
        ate_m=_compute_rms_norm(estimate.positions - ground_truth.positions),
        ate_rigid_m=ate_rigid_m,
        ate_scaled_m=ate_scaled_m,
        scale=float(compute_path_lengths(estimate)[-1] / length_m) if length_m else None,
        final_yaw_error_deg=abs(float(np.degrees(final_yaw_error))),
        lateral_10s_m=next((outage.median_lateral_m for outage in outages if outage.duration_s == 10), None),
        outages=outages,
    )


def check_length_units(metrics: Metrics) -> None:
    """Raise an `EvaluationError` if both paths have the same shape, but evidently not the same unit of length."""
    if not metrics.scale or metrics.ate_scaled_m > MAX_SHAPE_ERROR_FRACTION * metrics.length_m:
        return
    for unit, factor in UNITS_PER_METRE.items():
        for name, ratio in (("estimate", metrics.scale), ("ground truth", 1 / metrics.scale)):
            if math.isclose(ratio, factor, rel_tol=UNIT_RATIO_TOLERANCE):
                raise EvaluationError(
                    f"the path of the {name} is {ratio:.0f} times as long as the other, so its unit is probably "
                    f"{unit}: convert it to metres"
                )


def align_trajectories(
    estimate: Trajectory, ground_truth: Trajectory, planar: bool = True
) -> tuple[Trajectory, Trajectory]:
    """Associate both, project them onto the horizontal plane if `planar`, and move their first poses to the origin."""
    estimate, ground_truth = associate_trajectories(estimate, ground_truth)
    stamps_s = ground_truth.stamps_s if estimate.stamps_s is None else estimate.stamps_s

    def normalize_trajectory(trajectory: Trajectory) -> Trajectory:
        if planar:
            trajectory = Trajectory.from_planar(trajectory.planar_poses, None)
        return replace(transform_to_first_pose(trajectory), stamps_s=stamps_s, frame_indices=ground_truth.frame_indices)

    return normalize_trajectory(estimate), normalize_trajectory(ground_truth)


def transform_to_first_pose(trajectory: Trajectory) -> Trajectory:
    indices = np.arange(len(trajectory))
    return Trajectory(*_compute_relative_poses(trajectory, np.zeros_like(indices), indices), trajectory.stamps_s)


def compute_path_lengths(trajectory: Trajectory) -> Array:
    """Return the arc length in metres from the first pose to each pose."""
    return np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(trajectory.positions, axis=0), axis=1))])


def compute_lateral_errors(estimate: Trajectory, ground_truth: Trajectory, duration_s: float) -> Array:
    """Return the cross-track error `duration_s` after each pose of two aligned trajectories."""
    stamps_s = ground_truth.stamps_s
    if stamps_s is None:
        return np.zeros(0)
    starts = np.flatnonzero(stamps_s + duration_s <= stamps_s[-1])
    ends = np.searchsorted(stamps_s, stamps_s[starts] + duration_s)
    true_rotations, true_translations = _compute_relative_poses(ground_truth, starts, ends)
    _, translations = _compute_relative_poses(estimate, starts, ends)
    _, left_axes, _ = np.moveaxis(true_rotations, -1, 0)
    return np.asarray(np.abs(((translations - true_translations) * left_axes).sum(axis=1)))


def select_segment_lengths(path_length_m: float) -> Sequence[float]:
    candidates = (segments_m for limit_m, segments_m in DEFAULT_SEGMENTS_M.items() if path_length_m > limit_m)
    return next(candidates, SHORTEST_SEGMENTS_M)


def _find_segments(ground_truth: Trajectory, segments_m: Sequence[float]) -> tuple[Array, Array, Array]:
    """Return the start index, the end index and the nominal length of every segment that fits into the path."""
    path_lengths_m = compute_path_lengths(ground_truth)
    start_indices = np.flatnonzero(get_frame_indices(ground_truth) % SEGMENT_START_STRIDE == 0)
    starts, lengths_m = (grid.ravel() for grid in np.meshgrid(start_indices, segments_m))
    ends = np.searchsorted(path_lengths_m, path_lengths_m[starts] + lengths_m, side="right")
    is_complete = ends < len(ground_truth)
    return starts[is_complete], ends[is_complete], lengths_m[is_complete]


def _compute_relative_poses(trajectory: Trajectory, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the rotations (n, 3, 3) and translations (n, 3) of the poses at `ends`, relative to those at `starts`."""
    inverse_rotations = trajectory.inverse_rotations[starts]
    offsets = trajectory.positions[ends] - trajectory.positions[starts]
    return inverse_rotations @ trajectory.rotations[ends], np.einsum("nij,nj->ni", inverse_rotations, offsets)


def _align_umeyama(source_points: Array, target_points: Array) -> tuple[float, float, float]:
    """Return the RMS error after the least-squares rigid alignment, that after the similarity, and its scale."""
    source_points = source_points - source_points.mean(axis=0)
    target_points = target_points - target_points.mean(axis=0)
    left, _, right = np.linalg.svd(target_points.T @ source_points)
    left[:, -1] *= np.linalg.det(left @ right)
    rotated = source_points @ (left @ right).T
    scale = float((rotated * target_points).sum() / max((rotated * rotated).sum(), 1e-30))
    return _compute_rms_norm(rotated - target_points), _compute_rms_norm(scale * rotated - target_points), scale


def _compute_rms_norm(vectors: Array) -> float:
    return float(np.sqrt((vectors * vectors).sum(axis=1).mean()))


def _evaluate_outages(estimate: Trajectory, ground_truth: Trajectory) -> list[OutageMetrics]:
    outages = []
    thresholds_m = _select_thresholds(ground_truth)
    for duration_s in OUTAGE_DURATIONS_S:
        errors_m = compute_lateral_errors(estimate, ground_truth, duration_s)
        if len(errors_m):
            percentages = {str(limit_m): float(100 * np.mean(errors_m <= limit_m)) for limit_m in thresholds_m}
            outages.append(OutageMetrics(duration_s, float(np.median(errors_m)), percentages))
    return outages


def _select_thresholds(ground_truth: Trajectory) -> Sequence[float]:
    if ground_truth.stamps_s is None:
        return ROAD_THRESHOLDS_M
    speeds = np.diff(compute_path_lengths(ground_truth)) / np.diff(ground_truth.stamps_s)
    is_indoor = np.percentile(speeds, 95) < MAX_INDOOR_SPEED
    return INDOOR_THRESHOLDS_M + ROAD_THRESHOLDS_M if is_indoor else ROAD_THRESHOLDS_M
