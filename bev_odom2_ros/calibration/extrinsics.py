"""Calibrates the mount by running the odometry repeatedly, each time with the previous estimate of the tilt."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bev_odom2_ros.calibration import mount_estimators
from bev_odom2_ros.calibration.mount_estimators import ParameterEstimate
from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.core.types import NS_PER_S, State
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream
from bev_odom2_ros.utils.arrays import Array

INITIAL_PITCHES_DEG = (0, 12, 24, 36, 48)  # tried if the settings give no pitch
TRIAL_KEYFRAME_COUNT = 25
MIN_KEYFRAME_COUNT = 20
MAX_ITERATION_COUNT = 6
CONVERGENCE_TOLERANCE = math.radians(0.3)
MIN_BASELINE_HEIGHTS = 0.02
MAX_LOST_FRACTION = 0.02


@dataclass(frozen=True)
class MountCalibration:
    estimates: dict[str, ParameterEstimate]  # of height, pitch, roll and yaw
    initial_mount: Mount  # from TF and the settings; its offsets are not estimated


@dataclass(frozen=True)
class _OdometryRun:
    mount: Mount
    ground_normals_xy: Array  # (keyframes, 2)
    camera_motions: Array  # (keyframes, 3) in camera heights
    ground_points_per_frame: float
    trajectory: Trajectory  # of the camera
    lost_fraction: float

    def compute_level_mount(self) -> Mount:
        pitch, roll = mount_estimators.compute_tilt(self.mount, self.ground_normals_xy)
        return replace(self.mount, pitch=pitch, roll=roll)


def _run_odometry(
    options: DatasetOptions, stride: int, model: Model | None, mount: Mount, max_keyframe_count: int | None
) -> _OdometryRun:
    poses, stamps_s, is_lost = [], [], []
    ground_normals_xy, camera_motions = [], []
    ground_point_count = 0
    with open_dataset(options) as dataset:
        camera_mount = replace(mount, yaw=0.0, x_m=0.0, y_m=0.0)
        for _, step in OdometryStream(replace(dataset, mount=camera_mount), options.settings, stride, model):
            poses.append(step.pose)
            stamps_s.append(step.stamp_ns / NS_PER_S)
            is_lost.append(step.state is State.LOST)
            refinement = step.details.refinement if step.details.is_keyframe else None
            if refinement and math.hypot(*refinement.camera_motion[:2]) > MIN_BASELINE_HEIGHTS:
                ground_normals_xy.append(refinement.ground_normal_xy)
                camera_motions.append(refinement.camera_motion)
                ground_point_count += len(refinement.ground_points_m)
            if len(camera_motions) == max_keyframe_count:
                break
    return _OdometryRun(
        mount,
        np.reshape(ground_normals_xy, (-1, 2)),
        np.reshape(camera_motions, (-1, 3)),
        ground_point_count / len(poses),
        Trajectory.from_planar(np.array(poses), np.array(stamps_s)),
        float(np.mean(is_lost)),
    )


def _estimate_height(run: _OdometryRun, reference: Trajectory | None, distance_m: float | None) -> ParameterEstimate:
    if run.lost_fraction > MAX_LOST_FRACTION:
        return ParameterEstimate(failure_message=f"tracking was lost in {run.lost_fraction:.0%} of the frames")
    if distance_m:
        return mount_estimators.estimate_height_from_distance(run.mount.height_m, run.trajectory, distance_m)
    if reference is None:
        return ParameterEstimate(failure_message="scale is unobservable without --reference or --distance")
    return mount_estimators.estimate_height_from_reference(run.mount.height_m, run.trajectory, reference)


def calibrate_mount(
    options: DatasetOptions, stride: int = 1, distance_m: float | None = None, max_keyframe_count: int | None = None
) -> MountCalibration:
    """The height requires `options.ground_truth_source`, or the sequence's path length `distance_m`."""
    settings = options.settings
    options = replace(options, settings=settings.with_overrides({"camera_height": settings.camera_height or 1.0}))
    with open_dataset(options) as dataset:
        initial_mount = dataset.mount
        reference = dataset.ground_truth if options.ground_truth_source else None
    run_odometry = partial(
        _run_odometry, options, stride, None if settings.estimator == "geometry" else Model(settings)
    )
    pitches = {initial_mount.pitch}
    if settings.camera_pitch is None:
        pitches.update(map(math.radians, INITIAL_PITCHES_DEG))
    trials = [run_odometry(replace(initial_mount, pitch=pitch), TRIAL_KEYFRAME_COUNT) for pitch in pitches]
    run = max(trials, key=lambda trial: trial.ground_points_per_frame)

    def refine_mount(previous: _OdometryRun, keyframe_count: int | None) -> _OdometryRun:
        return _require_keyframes(run_odometry(previous.compute_level_mount(), keyframe_count))

    run = _require_keyframes(run)
    tilts = []
    for _ in range(MAX_ITERATION_COUNT):
        if np.abs(np.median(run.ground_normals_xy, axis=0)).max() < CONVERGENCE_TOLERANCE:
            iteration_sigmas = np.zeros(2)
            break
        run = refine_mount(run, TRIAL_KEYFRAME_COUNT)
        tilts.append(mount_estimators.compute_tilt(run.mount, run.ground_normals_xy))
    else:
        # Without convergence, the result depends on the initial tilt by about as much as the iterates differ.
        iteration_sigmas = np.std(tilts, axis=0, ddof=1)
    run = refine_mount(run, max_keyframe_count)

    pitch, roll = mount_estimators.estimate_tilt(run.mount, run.ground_normals_xy, iteration_sigmas)
    height = _estimate_height(run, reference, distance_m)
    yaw = mount_estimators.estimate_yaw(run.camera_motions)
    return MountCalibration({"height": height, "pitch": pitch, "roll": roll, "yaw": yaw}, initial_mount)


def _require_keyframes(run: _OdometryRun) -> _OdometryRun:
    if len(run.camera_motions) < MIN_KEYFRAME_COUNT:
        raise CalibrationError(
            f"the sequence is too short or the ground has too little texture: it gives {len(run.camera_motions)} of "
            f"the required {MIN_KEYFRAME_COUNT} keyframes. Record at least 10 camera heights of motion"
        )
    return run


def format_mount_yaml(calibration: MountCalibration) -> str:
    """Return a parameter file for `config:=` and `--config`."""
    lines = ["# The mount, with one standard deviation.", "/**/bev_odom2:", "  ros__parameters:"]
    for name, estimate in calibration.estimates.items():
        if estimate.value is None:
            lines.append(f"    # camera_{name} is not estimated: {estimate.failure_message}")
        elif name == "height":
            lines.append(f"    camera_height: {estimate.value:.3f}  # +- {estimate.sigma:.3f} m")
        else:
            value_deg, sigma_deg = math.degrees(estimate.value), math.degrees(estimate.sigma)
            lines.append(f"    camera_{name}: {value_deg:.2f}  # +- {sigma_deg:.2f} degrees")
    mount = calibration.initial_mount
    if mount.x_m or mount.y_m:
        lines.append(f"    camera_x: {mount.x_m:.3f}  # from TF or the settings")
        lines.append(f"    camera_y: {mount.y_m:.3f}")
    else:
        lines.append("    # Without TF, add camera_x and camera_y if the camera is not above the base.")
    return "\n".join(lines)
