"""Domain randomization of scenes: furniture, lamps, markings, rough ground, and plain, periodic or glossy floors."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from bev_odom2_ros.simulation import textures, worlds
from bev_odom2_ros.simulation.materials import (
    BRIGHTNESS,
    CONTRAST,
    CONTRAST_COLUMNS,
    GLOSS,
    MAIN_LAYER,
    TEXTURE,
    sample_log_uniform,
    sample_materials,
)
from bev_odom2_ros.simulation.randomized_textures import PERIODIC_INDICES
from bev_odom2_ros.simulation.scene import FloorFinish, Scene
from bev_odom2_ros.simulation.scene_builder import BOTH_SIDES, SceneBuilder
from bev_odom2_ros.utils.arrays import Array

MAX_MARKING_COUNT = 120


class Environment(Enum):
    ROAD = "road"
    TRAIL = "trail"  # outdoors, with stones and plants at a small robot's scale
    ROOM = "room"
    ARENA = "arena"  # indoors, an open and mostly plain floor with line markings

    @property
    def is_indoors(self) -> bool:
        return self in (Environment.ROOM, Environment.ARENA)


@dataclass(frozen=True)
class _SurfaceProbabilities:
    plain_ground: float
    plain_objects: float
    periodic_ground: float
    glossy_ground: float


_SURFACE_PROBABILITIES = {
    Environment.ROAD: _SurfaceProbabilities(0.1, 0.15, 0.0, 0.0),
    Environment.TRAIL: _SurfaceProbabilities(0.05, 0.15, 0.05, 0.0),
    Environment.ROOM: _SurfaceProbabilities(0.25, 0.4, 0.12, 0.3),
    Environment.ARENA: _SurfaceProbabilities(0.65, 0.4, 0.05, 0.05),
}


def _add_line_markings(builder: SceneBuilder, height_m: float) -> None:
    """Add solid or dashed lines along the route, and a few across it."""
    rng = builder.rng
    brightness = rng.uniform(0.6, 1.5) if rng.random() < 0.75 else rng.uniform(0.03, 0.2)
    width_m = float(sample_log_uniform(rng, (0.05, 0.5))) * height_m
    for side in BOTH_SIDES:
        if rng.random() < 0.7:
            offset_m = rng.uniform(0.1, 4) * height_m
            period_m = max(rng.uniform(0.6, 3) * height_m, builder.route_length_m / MAX_MARKING_COUNT)
            length_m = period_m * rng.choice([0.5, 1.05])
            size = ((length_m, length_m), (width_m, width_m), worlds.DECAL_THICKNESS_M)
            lines = builder.scatter_boxes(
                period_m, (offset_m, offset_m), size, contrast=(0.003, 0.1), sides=(side,), is_regular=True
            )
            lines.materials[:, BRIGHTNESS] = brightness
    size = ((1, 6), (width_m, width_m), worlds.DECAL_THICKNESS_M)
    lines = builder.scatter_boxes(rng.uniform(1, 6), (0, 2), size, contrast=(0.003, 0.1), yaw_sigma=1.5)
    lines.materials[:, BRIGHTNESS] = brightness


def _add_tables(builder: SceneBuilder) -> None:
    """Add table tops and seats, each on four legs."""
    rng = builder.rng
    tops = builder.scatter_boxes(
        float(sample_log_uniform(rng, (0.5, 3))),
        (builder.clearance_m, builder.clearance_m + rng.uniform(0.3, 3)),
        ((0.4, 1.8), (0.4, 0.9), (0.03, 0.5)),
        texel_m=(0.002, 0.02),
        contrast=(0.005, 0.4),
        elevation_m=(0.1, 0.8),
        yaw_sigma=rng.choice([0, 1]),
    )
    count = len(tops.centres)
    leg_radii = rng.uniform(0.01, 0.035, count)
    leg_half_heights = (tops.centres[:, 2] - tops.half_extents[:, 2]) / 2
    legs = tops._replace(
        half_extents=np.column_stack([leg_radii, leg_radii, leg_half_heights]),
        materials=sample_materials(rng, count, textures.ALL_FAMILIES, (0.003, 0.02), (0.005, 0.2)),
    )
    for corner in ((0.9, 0.9, 0), (0.9, -0.9, 0), (-0.9, 0.9, 0), (-0.9, -0.9, 0)):
        centres = tops.centres + np.einsum("nij,nj->ni", tops.axes, tops.half_extents * corner)
        centres[:, 2] = leg_half_heights
        builder.groups.append(legs._replace(centres=centres))


def _add_furnishings(builder: SceneBuilder, ceiling_m: float) -> None:
    """Add tables, small clutter, and the lamps and windows that a glossy floor reflects."""
    rng = builder.rng
    clearance_m = builder.clearance_m
    if rng.random() < 0.75:
        _add_tables(builder)
    if rng.random() < 0.6:
        lamps = builder.scatter_boxes(
            rng.uniform(1.2, 4),
            (0, 2),
            ((0.2, 1.2), (0.1, 0.6), (0.03, 0.05)),
            contrast=(0.003, 0.01),
            elevation_m=(ceiling_m - 0.3, ceiling_m - 0.1),
            may_overlap_route=True,
        )
        lamps.materials[:, BRIGHTNESS] = rng.uniform(2, 10)
    if rng.random() < 0.4:
        windows = builder.scatter_boxes(
            rng.uniform(2, 8),
            (clearance_m + 0.8, clearance_m + 5),
            ((0.6, 2.5), (0.02, 0.04), (0.8, 1.8)),
            contrast=(0.01, 0.3),
            elevation_m=(0, 1),
            yaw_sigma=rng.choice([0, 1]),
        )
        windows.materials[:, BRIGHTNESS] = rng.uniform(1.5, 6)
    if rng.random() < 0.5:
        builder.scatter_boxes(
            float(sample_log_uniform(rng, (0.15, 1))),
            (clearance_m, clearance_m + 4),
            ((0.03, 0.5), (0.03, 0.5), (0.03, 0.5)),
            texel_m=(0.001, 0.01),
            contrast=(0.01, 0.6),
            elevation_m=(-0.02, 0.9),
            yaw_sigma=1,
            tilt_sigma=0.1,
        )


def _add_rough_ground(builder: SceneBuilder) -> None:
    """Add stones, tufts of grass or crops."""
    rng = builder.rng
    max_height_m = float(sample_log_uniform(rng, (0.03, 0.6)))
    builder.scatter_boxes(
        float(sample_log_uniform(rng, (0.12, 0.8))),
        (0.1, rng.uniform(1, 6)),
        ((0.05, 0.6), (0.05, 0.5), (max_height_m / 3, max_height_m)),
        textures.NATURAL_FAMILIES,
        texel_m=(0.002, 0.015),
        contrast=(0.2, 0.7),
        elevation_m=(-max_height_m / 4, 0),
        yaw_sigma=2,
        tilt_sigma=0.3,
        is_foliage=rng.random() < 0.6,
    )


def _randomize_surfaces(rng: np.random.Generator, scene: Scene, probabilities: _SurfaceProbabilities) -> None:
    """Edit the materials of `scene` in place."""
    ground = scene.ground_material
    if rng.random() < probabilities.periodic_ground:
        ground[CONTRAST_COLUMNS] *= sample_log_uniform(rng, (0.02, 0.7))
        ground[MAIN_LAYER + TEXTURE] = rng.choice(PERIODIC_INDICES)
        ground[MAIN_LAYER + CONTRAST] = rng.uniform(0.08, 0.4)
    elif rng.random() < probabilities.plain_ground:
        ground[CONTRAST_COLUMNS] *= sample_log_uniform(rng, (0.03, 0.4))
    if rng.random() < probabilities.plain_objects:
        is_plain = rng.random((len(scene.boxes.materials), 1)) < 0.8
        scene.boxes.materials[:, CONTRAST_COLUMNS] *= np.where(is_plain, sample_log_uniform(rng, (0.02, 0.3)), 1)
    if rng.random() < probabilities.glossy_ground:
        ground[GLOSS] = sample_log_uniform(rng, (0.05, 1.2))


def build_randomized_scene(
    rng: np.random.Generator, environment: Environment, route: Array, height_m: float, texture_bank: Array
) -> Scene:
    """Build a scene along `route` for a camera at `height_m`. `texture_bank` is from `create_randomized_bank`."""
    clearance_m = worlds.compute_clearance(height_m, environment.is_indoors)
    if environment is Environment.ARENA:
        clearance_m += float(sample_log_uniform(rng, (0.2, 2.5)))
    builder = SceneBuilder(rng, route, clearance_m)
    if environment.is_indoors:
        scene = worlds.build_indoor_scene(rng, route, height_m, texture_bank, clearance_m)
        _add_furnishings(builder, scene.ceiling_m)
        if environment is Environment.ARENA or rng.random() < 0.15:
            _add_line_markings(builder, height_m)
    else:
        has_lead_traffic = environment is Environment.ROAD and rng.random() < 0.3
        scene = worlds.build_outdoor_scene(rng, route, height_m, texture_bank, has_lead_traffic)
        if environment is Environment.TRAIL and rng.random() < 0.6:
            _add_rough_ground(builder)
    scene = scene.add_boxes(*builder.groups)
    _randomize_surfaces(rng, scene, _SURFACE_PROBABILITIES[environment])
    return replace(scene, floor_finish=FloorFinish(float(sample_log_uniform(rng, (0.4, 3))), rng.uniform(0, 2)))
