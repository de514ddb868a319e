"""Obstacles that a scenario adds to its scene. They assume a route along the x axis."""

from dataclasses import replace
from enum import Enum

import numpy as np

from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.materials import ALPHA_CUTOFF, OPAQUE, sample_materials
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.utils.arrays import Array

# The ramp's profile in metres: a 10 % ascent, a platform and a descent.
RAMP_X = np.array([3.0, 6.0, 8.0, 11.0])
RAMP_Z = np.array([0.0, 0.3, 0.3, 0.0])


class Obstacle(str, Enum):
    TRUCK = "truck"  # ahead in the same lane, slightly slower than the robot
    WALL = "wall"  # on the left, during the middle 3 s
    PEOPLE = "people"  # crossing ahead every 2.5 s
    RAMP = "ramp"


def add_obstacle(obstacle: Obstacle, scene: Scene, rng: np.random.Generator, duration_s: float, speed: float) -> Scene:
    """Add `obstacle` for a robot that moves at `speed` m/s for `duration_s`."""

    def sample_material(texel_m: float) -> Array:
        return np.asarray(sample_materials(rng, 1, (textures.SHAPES,), (texel_m, texel_m), (0.4, 0.5))[0])

    if obstacle == Obstacle.TRUCK:
        velocity = np.array([speed - 1 / duration_s, 0, 0])
        return scene.add_box(sample_material(0.02), [10.5, 0, 2.0], [8, 2.6, 3.6], velocity)
    if obstacle == Obstacle.WALL:
        return scene.add_box(sample_material(0.004), [speed * duration_s / 2, 0.8, 1.0], [speed * 3, 0.1, 2])
    if obstacle == Obstacle.PEOPLE:
        for crossing_time_s in np.arange(2, duration_s, 2.5):
            velocity_y = rng.choice([-1, 1]) * rng.uniform(0.6, 1.5)
            centre = [rng.uniform(0.9, 3), -velocity_y * crossing_time_s, 0.87]
            scene = scene.add_box(sample_material(0.006), centre, [0.35, 0.5, 1.74], np.array([0, velocity_y, 0]))
        return scene
    return _add_ramp(scene)


def _add_ramp(scene: Scene) -> Scene:
    material = scene.ground_material.copy()
    material[ALPHA_CUTOFF] = OPAQUE
    for x, z, run, rise in zip(RAMP_X, RAMP_Z, np.diff(RAMP_X), np.diff(RAMP_Z), strict=False):
        size = [np.hypot(run, rise), 3, 1e-4]
        scene = scene.add_box(material, [x + run / 2, 0, z + rise / 2], size, angles=(0, -np.arctan2(rise, run), 0))
    return scene


def remove_colliding_boxes(scene: Scene, times_s: Array, camera_positions: Array, clearance_m: float) -> Scene:
    """Remove the moving boxes that come within `clearance_m` of `camera_positions` (n, 2) at `times_s`."""
    boxes = scene.boxes
    is_clear = np.ones(len(boxes.centres), bool)
    for index in np.flatnonzero(boxes.velocities.any(axis=1)):
        centres = boxes.centres[index, :2] + times_s[:, None] * boxes.velocities[index, :2]
        gaps = np.abs((camera_positions - centres) @ boxes.axes[index, :2, :2]) - boxes.half_extents[index, :2]
        is_clear[index] = gaps.max(axis=1).min() > clearance_m
    return replace(scene, boxes=boxes.select_rows(is_clear))
