"""Converts a dataset to a `LabelledSequence`, with poses from its ground truth or from reliable odometry steps."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import EvaluationError, RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S, State
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.evaluation.association import associate_trajectories
from bev_odom2_ros.evaluation.metrics import compute_path_lengths
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.inference.presets import Preset
from bev_odom2_ros.odometry.se3_integrator import Se3PoseIntegrator
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream
from bev_odom2_ros.training import landmark_labels
from bev_odom2_ros.training.config import LabelSource
from bev_odom2_ros.training.recorded_pairs import CELLS_SUFFIX, FRAMES_SUFFIX, LabelledSequence
from bev_odom2_ros.utils.arrays import Array

# The consistency check of the ground truth against the odometry.
CHECK_SEGMENT_HEIGHTS = 0.3
MIN_CHECK_SEGMENT_COUNT = 10
MAX_RELATIVE_ERROR = 0.3


class _OdometryRun(NamedTuple):
    trajectory: Trajectory
    is_reliable: Array  # (n,) per step
    network_inputs: dict[str, Array]  # of the last frame


def _check_disk_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise RecordingError(
            f"the frame cache needs {required_bytes / 1e9:.1f} GB, but {directory} has {free_bytes / 1e9:.1f} GB free"
        )


def _cache_frames(dataset: Dataset, settings: Settings, stride: int, preset: Preset, cache_path: Path) -> _OdometryRun:
    """Run `fused` on `dataset`, and write each frame's network input and cell labels."""
    stream = OdometryStream(
        dataset, settings.with_overrides({"estimator": "fused"}), stride, colour=preset.needs_colour
    )
    integrator = Se3PoseIntegrator(dataset.mount)
    poses: list[Array] = []
    stamps_s, states = [], []
    with (
        cache_path.with_suffix(FRAMES_SUFFIX).open("wb") as frames_file,
        cache_path.with_suffix(CELLS_SUFFIX).open("wb") as cells_file,
    ):
        for frame, step in stream:
            camera = stream.odometer.virtual_camera
            if not poses:
                preprocess_image = preset.create_preprocessor(camera)
            inputs = preprocess_image(frame.image, camera.build_pyramid(frame.image))
            if not poses:
                _check_disk_space(cache_path.parent, inputs["image"].size * dataset.frame_count // stride)
            poses.append(integrator.integrate_step(step))
            stamps_s.append(step.stamp_ns / NS_PER_S)
            states.append(step.state)
            frames_file.write(inputs["image"].round().astype(np.uint8).tobytes())
            if "mask" in inputs:
                refinement = step.details.refinement if step.state is State.TRACKING else None
                cells_file.write(landmark_labels.rasterize_landmarks(refinement).tobytes())
    is_reliable = np.array([state not in (State.DEGRADED, State.LOST) for state in states])
    is_reliable[1:] &= is_reliable[:-1].copy()  # the step after an unreliable one includes its correction
    transforms = np.array(poses)
    return _OdometryRun(
        Trajectory(transforms[:, :3, :3], transforms[:, :3, 3], np.array(stamps_s)), is_reliable, inputs
    )


def _compute_relative_error(estimate: Trajectory, reference: Trajectory, segment_ids: Array, height_m: float) -> float:
    """Return the median relative pose error over short, reliable segments, as a fraction of their length."""
    _, indices = np.unique(compute_path_lengths(estimate) // (CHECK_SEGMENT_HEIGHTS * height_m), return_index=True)
    is_reliable = np.diff(segment_ids[indices]) == 0
    estimated_motions, reference_motions = (
        se2.compute_relative_pose(poses[:-1], poses[1:])[is_reliable]
        for poses in (estimate.planar_poses[indices], reference.planar_poses[indices])
    )
    if len(estimated_motions) < MIN_CHECK_SEGMENT_COUNT:
        return 0.0
    errors = np.linalg.norm((estimated_motions - reference_motions) * [1, 1, height_m], axis=1)
    return float(np.median(errors / np.linalg.norm(estimated_motions[:, :2], axis=1)))


def _compute_camera_poses(base_trajectory: Trajectory, mount: Mount) -> Array:
    """Return the poses (n, 4, 4) of the camera's level axes, in camera heights."""
    positions = base_trajectory.positions - base_trajectory.positions[0]
    poses = rotations.build_transform(base_trajectory.rotations, positions) @ mount.base_from_level_se3
    poses[:, :3, 3] /= mount.height_m
    return np.asarray(poses)


def build_labelled_sequence(
    options: DatasetOptions, stride: int, preset: Preset, cache_path: Path, use_ground_truth: bool
) -> LabelledSequence:
    """Label with the odometry if the dataset has no ground truth, or if `use_ground_truth` is false."""
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    with open_dataset(options) as dataset:
        ground_truth = dataset.ground_truth if use_ground_truth else None
        odometry = _cache_frames(dataset, options.settings, stride, preset, cache_path)
    try:
        estimate, reference = associate_trajectories(odometry.trajectory, ground_truth or odometry.trajectory)
    except EvaluationError as error:
        raise RecordingError(f"{options.path}: {error}") from error
    stamps_s = np.asarray(estimate.stamps_s)
    frame_indices = np.searchsorted(np.asarray(odometry.trajectory.stamps_s), stamps_s)
    odometry_segment_ids = np.cumsum(~odometry.is_reliable)[frame_indices]

    relative_error = _compute_relative_error(estimate, reference, odometry_segment_ids, dataset.mount.height_m)
    if relative_error > MAX_RELATIVE_ERROR:
        raise RecordingError(
            f"the ground truth of {options.path} differs from the visual odometry by {relative_error:.0%}, more than "
            f"{MAX_RELATIVE_ERROR:.0%}: check its axes (x forward, z up), units and clock, and the camera's height "
            "and yaw; or train with --self-supervised"
        )
    unlabelled_frame_counts = frame_indices - np.arange(len(frame_indices))
    sequence = LabelledSequence(
        cache_path,
        image_shape=np.array(odometry.network_inputs["image"].shape[1:]),
        mask=odometry.network_inputs.get("mask", np.zeros((1, 0)))[0],
        frame_indices=frame_indices,
        stamps_s=stamps_s,
        poses=_compute_camera_poses(reference, dataset.mount),
        segment_ids=unlabelled_frame_counts if ground_truth else odometry_segment_ids,
        is_six_dof=bool(np.ptp(reference.rotations[:, 2, :2], axis=0).max() > 1e-6),
        label_source=LabelSource.GROUND_TRUTH if ground_truth else LabelSource.ODOMETRY,
    )
    sequence.write_index()
    return sequence
