"""Random scenes, cameras, motions and moving objects for simulated training pairs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.geometry import panorama, rotations, se2
from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.materials import Interval, sample_log_uniform, sample_materials
from bev_odom2_ros.simulation.randomized_worlds import Environment, build_randomized_scene
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.utils.arrays import Array

PANORAMA_RAYS = panorama.compute_rays(panorama.compute_cell_centres())
SMALL_ROBOT_HEIGHT_M = 1.1
LOW_RATE_PROBABILITY = 0.55
MAX_STEP_HEIGHTS = 4.5  # exceeds a car in town at 2.5 Hz, because estimates are biased low near the limit
MAX_STEP_YAW = 0.34


class _EnvironmentPrior(NamedTuple):
    probability: float
    height_m: Interval
    route_step_m: float
    curve_probability: float
    curvature_sigma: float  # radians per route step


_ENVIRONMENT_PRIORS = {
    Environment.ROAD: _EnvironmentPrior(0.36, (1.1, 2.5), 1.5, 0.4, 0.07),
    Environment.TRAIL: _EnvironmentPrior(0.13, (0.2, 1.3), 0.6, 0.4, 0.07),
    Environment.ROOM: _EnvironmentPrior(0.38, (0.08, 1.6), 0.25, 0.4, 0.07),
    Environment.ARENA: _EnvironmentPrior(0.13, (0.06, 0.35), 0.1, 0.7, 0.11),
}


@dataclass(frozen=True)
class SceneSample:
    scene: Scene
    route: Array  # (100, 3) planar poses
    height_m: float  # of the camera
    is_indoors: bool

    @property
    def is_small_robot(self) -> bool:
        return self.height_m < SMALL_ROBOT_HEIGHT_M


class FieldOfView(NamedTuple):
    """What a real camera covers of the panorama."""

    mask: Array
    row_offsets: Array  # per pixel, the real image's row: -0.5 at its top and 0.5 at its bottom
    min_ground_range: float  # camera heights


class BaseMotion(NamedTuple):
    motion: Array  # dx, dy in metres, and dyaw
    interval_s: float


def sample_scene(rng: np.random.Generator, texture_bank: Array) -> SceneSample:
    index = rng.choice(len(_ENVIRONMENT_PRIORS), p=[prior.probability for prior in _ENVIRONMENT_PRIORS.values()])
    environment, prior = list(_ENVIRONMENT_PRIORS.items())[index]
    curvatures = np.where(rng.random(10) < prior.curve_probability, rng.normal(size=10) * prior.curvature_sigma, 0)
    initial_yaw = rng.integers(4) * np.pi / 2 + rng.normal() * rng.choice([0, 0.5])
    yaw = initial_yaw + np.cumsum(np.repeat(curvatures, 10))
    positions = np.cumsum(np.column_stack([np.cos(yaw), np.sin(yaw)]), axis=0) * prior.route_step_m
    route = np.column_stack([positions, yaw])
    height_m = float(sample_log_uniform(rng, prior.height_m))
    scene = build_randomized_scene(rng, environment, route, height_m, texture_bank)
    return SceneSample(scene, route, height_m, environment.is_indoors)


def sample_field_of_view(rng: np.random.Generator, sample: SceneSample) -> FieldOfView:
    is_letterbox = not sample.is_indoors and rng.random() < 0.55
    half_fov_deg = rng.uniform(32, 50) if is_letterbox else rng.uniform(22, 62)
    aspect_ratio = rng.uniform(0.27, 0.42) if is_letterbox else rng.uniform(0.5, 0.85)
    half_width = np.tan(np.radians(half_fov_deg))
    half_height = half_width * aspect_ratio
    is_tilted = not is_letterbox and sample.height_m < 1.3 and rng.random() < 0.7
    pitch = np.radians(rng.uniform(5, 45) if is_tilted else rng.uniform(-3, 7))
    x, y, z = np.moveaxis(PANORAMA_RAYS @ rotations.from_angles(rng.normal() * 0.01, pitch, 0.0), -1, 0)
    mask = (np.abs(y) < half_width * x) & (np.abs(z) < half_height * x)
    if rng.random() < 0.1:  # the robot's own body is masked out
        mask &= z + rng.uniform(0, 0.3) * y**2 > -half_height * x * rng.uniform(0.6, 0.9)
    row_offsets = np.clip(-z / (2 * half_height * np.maximum(x, 1e-3)), -0.6, 0.6).astype(np.float32)
    return FieldOfView(mask, row_offsets, float(1 / np.tan(min(pitch + np.arctan(half_height), 1.1))))


def _build_motion(rng: np.random.Generator, distance_m: float, yaw: float, holonomic_probability: float) -> Array:
    direction = rng.uniform(-np.pi, np.pi) if rng.random() < holonomic_probability else rng.normal() * 0.01
    yaw = np.clip(yaw, -MAX_STEP_YAW, MAX_STEP_YAW)
    return se2.exp(np.array([distance_m * np.cos(direction), distance_m * np.sin(direction), yaw]))


def _sample_cruising_motion(
    rng: np.random.Generator, sample: SceneSample, min_ground_range: float, flags: FeatureFlags
) -> BaseMotion:
    """Sample speeds up to the vehicle's maximum, limited to steps over which some ground stays in view."""
    max_speed = 2.0 if sample.is_indoors else 14 * sample.height_m
    nominal_step_m = (0.25 + 0.6 * min_ground_range) * sample.height_m
    if flags.mixed_rates and rng.random() < LOW_RATE_PROBABILITY:
        interval_s = rng.uniform(0.2, 0.5)
        max_step_m = min(max_speed * interval_s, 3 * nominal_step_m, MAX_STEP_HEIGHTS * sample.height_m)
        distance_m = max_step_m * rng.uniform(0.25, 1)
    else:
        has_random_rate = flags.mixed_rates and rng.random() < 0.7
        interval_s = float(sample_log_uniform(rng, (1 / 60, 0.5))) if has_random_rate else 0.1
        max_step_m = min(max_speed * interval_s, nominal_step_m * rng.choice([1, 2.2], p=[0.85, 0.15]))
        distance_m = max_step_m * rng.random() ** 1.2 * rng.choice([0, 0.1, 1], p=[0.05, 0.08, 0.87])
    yaw_rate_sigma = rng.choice([0.02, 0.15, 0.7], p=None if flags.rotation_sampling else [0.8, 0.2, 0])
    yaw_rate = rng.normal() * yaw_rate_sigma * (1.5 if sample.is_indoors else 1)
    return BaseMotion(_build_motion(rng, distance_m, yaw_rate * interval_s, 0.05), interval_s)


def _sample_manoeuvre(rng: np.random.Generator, sample: SceneSample, flags: FeatureFlags) -> BaseMotion:
    """Sample short steps, fast turns, turns on the spot and sideways motion, mostly at video rates."""
    max_interval_s = 0.07 if rng.random() < 0.55 else 0.5
    interval_s = float(sample_log_uniform(rng, (1 / 35, max_interval_s))) if flags.mixed_rates else 0.1
    distance_m = 0.0 if rng.random() < 0.12 else float(sample_log_uniform(rng, (0.015, 0.9))) * sample.height_m
    has_fast_turns = sample.is_small_robot and flags.rotation_sampling
    probabilities = [0.24, 0.24, 0.26, 0.26] if has_fast_turns else [0.5, 0.37, 0.13, 0]
    yaw = rng.normal() * rng.choice([0.003, 0.02, 0.06, 0.16], p=probabilities)
    return BaseMotion(_build_motion(rng, distance_m, yaw, 0.18 if sample.is_small_robot else 0.05), interval_s)


def sample_motion(
    rng: np.random.Generator, sample: SceneSample, min_ground_range: float, flags: FeatureFlags
) -> BaseMotion:
    if rng.random() < (0.62 if sample.is_small_robot else 0.18):
        return _sample_manoeuvre(rng, sample, flags)
    return _sample_cruising_motion(rng, sample, min_ground_range, flags)


def apply_pair_rule(rng: np.random.Generator, motion: Array, rule: PairRule, height_m: float) -> Array:
    """Limit `motion` to the rule's baseline, and replace its yaw in the rule's fraction of turning pairs."""
    dx, dy, yaw = se2.log(motion)
    if rng.random() < rule.turning_fraction:
        yaw = rng.uniform(*rule.turning_yaw_range) * rng.choice([-1, 1])
    scale = min(rule.max_baseline * height_m / (np.hypot(dx, dy) + 1e-9), 1)
    return se2.exp(np.array([dx * scale, dy * scale, yaw]))


def add_moving_object(
    rng: np.random.Generator, sample: SceneSample, camera_pose: Array, gap_m: float, size_m: Array, velocity: Array
) -> Scene:
    """Add a box `gap_m` ahead of the planar `camera_pose`, moving at `velocity` (2,) in the camera's axes."""
    height_m = sample.height_m
    length_m, _, box_height_m = size_m
    x, y, yaw = se2.compose_poses(camera_pose, np.array([gap_m + length_m / 2, rng.normal() * height_m, 0]))
    centre = [x, y, box_height_m / 2 + rng.uniform(0, 0.2) * height_m]
    (material,) = sample_materials(rng, 1, textures.ALL_FAMILIES, (0.004 * height_m, 0.03 * height_m), (0.1, 0.6))
    world_velocity = rotations.from_angles(0.0, 0.0, yaw) @ np.append(velocity, 0)
    return sample.scene.add_box(material, centre, size_m.tolist(), world_velocity, (0, 0, yaw))
