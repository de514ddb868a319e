"""An unbounded dataset of domain-randomized image pairs with exact labels."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.inference.presets import MAX_INTERVAL_S, FullSizePreset, Preset
from bev_odom2_ros.simulation.materials import sample_log_uniform
from bev_odom2_ros.simulation.randomized_textures import create_randomized_bank
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.training import pair_geometry, pair_renderer
from bev_odom2_ros.training.pair import Pair, build_pair
from bev_odom2_ros.training.pair_geometry import FieldOfView, SceneSample
from bev_odom2_ros.training.pair_renderer import CameraState
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.utils.arrays import Array

SCENES_PER_CHUNK = 8
PAIRS_PER_SCENE = 4
PAIRS_PER_CHUNK = SCENES_PER_CHUNK * PAIRS_PER_SCENE
CHUNKS_PER_TEXTURE_BANK = 200
TEXTURE_SEED_RANGE = (1_000, 2**31)  # excludes the seed of the test scenarios

# Probabilities per pair. Pairs without overlap, corrupted or across a gap, train the overlap output.
LEAD_OBJECT_PROBABILITY = 0.11
CROSSING_OBJECT_PROBABILITY = 0.07
CORRUPTION_PROBABILITY = 0.02
GAP_PROBABILITY = 0.02
STAMP_JITTER_PROBABILITY = 0.15


def _sample_camera_step(rng: np.random.Generator, sample: SceneSample, base_motion: Array) -> tuple[Array, Array]:
    """Sample a mount and a position on the route. Return the camera's planar pose, and its motion."""
    mount_yaws = [0, np.pi, np.pi / 2, -np.pi / 2, rng.uniform(-np.pi, np.pi)]
    mount_yaw = rng.choice(mount_yaws, p=[0.7, 0.12, 0.04, 0.04, 0.1])
    base_from_camera = np.array([rng.uniform(-0.2, 0.9) * sample.height_m, 0, mount_yaw + rng.normal() * 0.02])
    heading_sigma = 0.8 if rng.random() < (0.25 if sample.is_indoors else 0.05) else 0.05
    pose = sample.route[rng.integers(20, 60)] + [0, 0, mount_yaw + rng.normal() * heading_sigma]
    return pose, se2.compute_relative_pose(base_from_camera, se2.compose_poses(base_motion, base_from_camera))


def _sample_camera_states(
    rng: np.random.Generator, sample: SceneSample, pose: Array, step: Array, interval_s: float
) -> list[CameraState]:
    """Add a mount calibration error, attitude noise between the frames, and vibration during each exposure."""
    tilt_error = rng.normal(size=2) * rng.choice([0.008, 0.025, 0.045], p=[0.5, 0.42, 0.08])
    noise_probabilities = [0.28, 0.3, 0.28, 0.14] if sample.is_small_robot else [0.33, 0.33, 0.3, 0.04]
    noise_sigma = rng.choice([0.0005, 0.002, 0.006, 0.015], p=noise_probabilities) * min(interval_s / 0.1, 2) ** 0.5
    roll_noise, pitch_noise, slope = rng.normal(size=3) * noise_sigma
    x, y, yaw = pose
    next_x, next_y, _ = se2.compose_poses(pose, step)
    dx, dy, dyaw = step
    displacement = np.array([next_x - x, next_y - y, slope * min(np.hypot(dx, dy), sample.height_m)])
    first = CameraState(
        time_s=0.0,
        position=np.array([x, y, sample.height_m]),
        angles=np.append(tilt_error, yaw),
        velocity=displacement / interval_s,
        angle_rates=np.array([roll_noise, pitch_noise, dyaw]) / interval_s,
    )
    vibration_sigma = rng.choice([0, 0.04, 0.2], p=[0.5, 0.38, 0.12])  # radians per second
    return [
        replace(state, angle_rates=state.angle_rates * rng.normal(1, 0.1) + rng.normal(size=3) * vibration_sigma)
        for state in (first, first.extrapolate_state(interval_s))
    ]


def _add_lead_object(rng: np.random.Generator, sample: SceneSample, pose: Array, velocity: Array) -> Scene:
    """Add a lorry or a person that moves at about the camera's `velocity`."""
    size_m = rng.uniform((0.3, 0.4, 0.8), (4, 2.5, 2.6)) * sample.height_m
    object_velocity = velocity * rng.normal(1, rng.choice([0.05, 0.3]))
    return pair_geometry.add_moving_object(
        rng, sample, pose, rng.uniform(2, 8) * sample.height_m, size_m, object_velocity
    )


def _add_crossing_object(
    rng: np.random.Generator, sample: SceneSample, pose: Array, min_gap_m: float, interval_s: float
) -> Scene:
    """Add a bus or a trolley that crosses the view, and may hide all but the nearest ground."""
    size_m = rng.uniform((0.4, 1, 1), (2, 10, 2.8)) * sample.height_m
    speed = rng.choice([-1, 1]) * sample_log_uniform(rng, (0.015, 0.6)) * sample.height_m / interval_s
    velocity = speed * np.array([rng.normal() * 0.15, 1])
    return pair_geometry.add_moving_object(rng, sample, pose, min_gap_m * rng.uniform(1.1, 2.4), size_m, velocity)


def _sample_shutter(
    rng: np.random.Generator, sample: SceneSample, cameras: list[CameraState], view: FieldOfView, interval_s: float
) -> list[CameraState]:
    probability = 0.5 if sample.is_small_robot else 0.15
    readout_s = min(rng.uniform(0.008, 0.035), interval_s) if rng.random() < probability else 0.0
    exposure_s = min(rng.uniform(0.005, 0.04), interval_s) if rng.random() < probability else 0.0
    if not (readout_s or exposure_s):
        return cameras
    return [
        pair_renderer.add_shutter(sample.scene, state, view.row_offsets, readout_s, exposure_s) for state in cameras
    ]


def _limit_worker_threads(_worker_id: int) -> None:
    cv2.setNumThreads(1)


class SimulatedPairDataset(Dataset[list[Pair]]):
    """Item n is a chunk of pairs that depends only on `seed` and n. Consecutive pairs are of different scenes."""

    def __init__(
        self,
        preset: Preset,
        flags: FeatureFlags,
        rule: PairRule,
        seed: tuple[int, ...],
        texture_paths: tuple[Path, ...] = (),
    ) -> None:
        self._flags = flags
        self._rule = rule
        self._seed = seed
        self._texture_paths = texture_paths
        self._is_panorama = not isinstance(preset, FullSizePreset)
        self._rays = preset.rays if isinstance(preset, FullSizePreset) else pair_geometry.PANORAMA_RAYS

    def __getitem__(self, index: int) -> list[Pair]:
        bank_rng = np.random.default_rng([*self._seed, 0, index // CHUNKS_PER_TEXTURE_BANK])
        texture_bank = create_randomized_bank(int(bank_rng.integers(*TEXTURE_SEED_RANGE)), self._texture_paths)
        rng = np.random.default_rng([*self._seed, 1, index])
        samples = [pair_geometry.sample_scene(rng, texture_bank) for _ in range(SCENES_PER_CHUNK)]
        return [self._sample_pair(rng, sample) for sample in samples * PAIRS_PER_SCENE]

    def load_chunks(self, first_index: int, worker_count: int) -> Iterator[list[Pair]]:
        """Yield the chunks from `first_index` on, in order, rendered by `worker_count` processes or by this one."""
        yield from DataLoader(
            self,
            batch_size=None,
            sampler=count(first_index),
            num_workers=worker_count,
            collate_fn=list,
            worker_init_fn=_limit_worker_threads,
            multiprocessing_context="spawn" if worker_count else None,  # a fork inherits OpenCV's locks and deadlocks
            prefetch_factor=4 if worker_count else None,
        )

    def _sample_pair(self, rng: np.random.Generator, sample: SceneSample) -> Pair:
        view = pair_geometry.sample_field_of_view(rng, sample)
        base_motion, interval_s = pair_geometry.sample_motion(rng, sample, view.min_ground_range, self._flags)
        if not self._is_panorama:
            base_motion = pair_geometry.apply_pair_rule(rng, base_motion, self._rule, sample.height_m)
        has_crossing_object = rng.random() < CROSSING_OBJECT_PROBABILITY
        if has_crossing_object and rng.random() < 0.4:
            base_motion = np.zeros(3)
        pose, step = _sample_camera_step(rng, sample, base_motion)
        cameras = _sample_camera_states(rng, sample, pose, step, interval_s)
        if has_crossing_object:
            min_gap_m = max(view.min_ground_range, 0.8) * sample.height_m + float(np.linalg.norm(step[:2]))
            sample = replace(sample, scene=_add_crossing_object(rng, sample, pose, min_gap_m, interval_s))
        elif rng.random() < LEAD_OBJECT_PROBABILITY:
            sample = replace(sample, scene=_add_lead_object(rng, sample, pose, step[:2] / interval_s))

        first, second = cameras
        labels = {
            "interval_s": [self._sample_stamp_interval(rng, interval_s)],
            "motion": step / [sample.height_m, sample.height_m, 1],
            "rotation": first.rotation.T @ second.rotation,
            "translation": first.rotation.T @ (second.position - first.position) / sample.height_m,
            "is_six_dof": True,
        }
        if self._is_panorama:
            cameras = _sample_shutter(rng, sample, cameras, view, interval_s)
            return build_pair(labels | self._render_panoramas(rng, sample, cameras, view.mask))
        mask = np.ones(self._rays.shape[:2], bool)
        radiances = [pair_renderer.render_radiance(sample.scene, camera, self._rays, mask) for camera in cameras]
        images = pair_renderer.capture_images(rng, radiances, self._rays, mask)
        return build_pair(labels | {"images": np.stack([images] * 3, -1), "has_overlap": True})

    def _sample_stamp_interval(self, rng: np.random.Generator, interval_s: float) -> float:
        """Frames that are stamped on arrival have an inexact interval."""
        if self._flags.mixed_rates and rng.random() < STAMP_JITTER_PROBABILITY:
            return min(interval_s * float(np.exp(rng.normal() * 0.4)), MAX_INTERVAL_S)
        return interval_s

    def _render_panoramas(
        self, rng: np.random.Generator, sample: SceneSample, cameras: list[CameraState], mask: Array
    ) -> Pair:
        first, second = cameras
        labels = pair_renderer.render_dense_labels(sample.scene, first, second, mask, sample.height_m)
        has_gap = rng.random() < GAP_PROBABILITY
        if has_gap:
            x, y, _ = sample.route[rng.integers(10, 80)]
            angles = first.angles + np.array([0, 0, rng.choice([-1, 1]) * rng.uniform(0.6, 2.5)])
            second = replace(second, position=np.array([x, y, sample.height_m]), angles=angles)
        radiances = [pair_renderer.render_radiance(sample.scene, state, self._rays, mask) for state in (first, second)]
        is_corrupted = rng.random() < CORRUPTION_PROBABILITY
        if is_corrupted:
            radiances = pair_renderer.corrupt_radiances(rng, radiances)
        images = pair_renderer.capture_images(rng, radiances, self._rays, mask)
        return labels | {"images": images[:, None], "has_overlap": np.array(not (has_gap or is_corrupted))}
