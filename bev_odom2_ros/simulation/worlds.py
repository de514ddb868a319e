"""Procedural roads and rooms along a route."""

import numpy as np

from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.materials import (
    BRIGHTNESS,
    CONTRAST,
    DENSITY,
    GLOSS,
    SHADING_LAYER,
    sample_log_uniform,
    sample_materials,
)
from bev_odom2_ros.simulation.scene import Scene, concatenate_boxes
from bev_odom2_ros.simulation.scene_builder import BOTH_SIDES, SceneBuilder
from bev_odom2_ros.utils.arrays import Array

CLOUD_HEIGHT_M = 800.0
DECAL_THICKNESS_M = (0.0002, 0.0009)


def compute_clearance(height_m: float, indoors: bool) -> float:
    """Return the free distance in metres on each side of the route, for a camera at `height_m`."""
    return 0.12 + 0.25 * height_m if indoors else 0.3 + 0.4 * height_m


def _add_road_surfaces(builder: SceneBuilder, sides: tuple[int], kerb_m: float, verge_m: float) -> None:
    """Add a lane marking, a pavement and an embankment, each at random."""
    rng = builder.rng
    if rng.random() < 0.6:
        offset_m = rng.uniform(0.2, kerb_m)
        dash_m = rng.choice([2.0, 5.2])
        marking_size = ((dash_m, dash_m), (0.15, 0.15), (0.001, 0.002))
        markings = builder.scatter_boxes(5, (offset_m, offset_m), marking_size, sides=sides, is_regular=True)
        markings.materials[:, BRIGHTNESS] = rng.uniform(0.6, 1.4)
    if rng.random() < 0.75:
        height_m = rng.choice([0.002, rng.uniform(0.05, 0.2)])
        width_m = rng.uniform(1.5, 8)
        pavement_size = ((4.6, 4.6), (width_m, width_m), (height_m, height_m))
        builder.scatter_boxes(4, (kerb_m, kerb_m), pavement_size, texel_m=(0.008, 0.04), sides=sides, is_regular=True)
    if rng.random() < 0.3:
        embankment_size = ((7, 7), (9, 9), (0.01, 0.01))
        builder.scatter_boxes(
            5,
            (verge_m, verge_m),
            embankment_size,
            textures.NATURAL_FAMILIES,
            sides=sides,
            bank_angle=rng.uniform(0.05, 0.6),
            is_regular=True,
        )


def _add_buildings_and_vegetation(builder: SceneBuilder, sides: tuple[int], verge_m: float) -> None:
    rng = builder.rng
    if rng.random() < 0.6:
        house_size = ((5, 20), (5, 12), (3, 14))
        builder.scatter_boxes(
            rng.uniform(8, 30),
            (verge_m, verge_m + 8),
            house_size,
            textures.ARTIFICIAL_FAMILIES,
            texel_m=(0.02, 0.08),
            sides=sides,
            yaw_sigma=0.1,
        )
    if rng.random() < 0.5:
        height_m = rng.uniform(0.4, 2.2)
        fence_size = ((4, 5), (0.1, 1), (height_m, height_m * 1.2))
        builder.scatter_boxes(
            5, (verge_m, verge_m + 0.3), fence_size, sides=sides, is_foliage=rng.random() < 0.4, is_regular=True
        )
    if rng.random() < 0.75:
        crown_size = ((1, 4), (1, 4), (1, 5))
        builder.scatter_boxes(
            float(sample_log_uniform(rng, (1.5, 10))),
            (verge_m - 1, verge_m + rng.uniform(2, 15)),
            crown_size,
            textures.NATURAL_FAMILIES,
            texel_m=(0.02, 0.08),
            contrast=(0.3, 0.7),
            sides=sides,
            elevation_m=(-1, 4),
            yaw_sigma=2,
            tilt_sigma=0.4,
            is_foliage=True,
        )


def _add_vehicles(builder: SceneBuilder, sides: tuple[int], kerb_m: float) -> None:
    rng = builder.rng
    if rng.random() < 0.55:
        parked_size = ((3.5, 5), (1.6, 1.9), (1.0, 1.8))
        builder.scatter_boxes(
            rng.uniform(5, 25),
            (max(kerb_m - 2, 1), kerb_m + 1),
            parked_size,
            sides=sides,
            elevation_m=(0.1, 0.25),
            yaw_sigma=0.05,
            tilt_sigma=0.03,
        )
    if rng.random() < 0.4:
        moving_size = ((2, 7), (0.6, 2.3), (1.3, 3))
        builder.scatter_boxes(
            rng.uniform(15, 50), (1.2, 4), moving_size, sides=sides, elevation_m=(0.1, 0.3), speed=(-12, 12)
        )


def _add_roadside(builder: SceneBuilder, side: int) -> None:
    rng = builder.rng
    kerb_m = builder.clearance_m + float(sample_log_uniform(rng, (0.4, 7)))
    verge_m = kerb_m + rng.uniform(0.3, 4)
    _add_road_surfaces(builder, (side,), kerb_m, verge_m)
    _add_buildings_and_vegetation(builder, (side,), verge_m)
    _add_vehicles(builder, (side,), kerb_m)
    pole_size = ((0.08, 0.5), (0.08, 0.5), (1, 8))
    builder.scatter_boxes(rng.uniform(5, 40), (kerb_m, verge_m + 6), pole_size, sides=(side,), tilt_sigma=0.03)


def build_outdoor_scene(
    rng: np.random.Generator, route: Array, height_m: float, texture_bank: Array, has_lead_traffic: bool = False
) -> Scene:
    """Build a road. `has_lead_traffic` adds moving vehicles in the robot's own lane."""
    builder = SceneBuilder(rng, route, compute_clearance(height_m, indoors=False))
    for side in BOTH_SIDES:
        _add_roadside(builder, side)
    if has_lead_traffic:
        vehicle_size = ((3, 6), (1.6, 2.4), (1.2, 3))
        builder.scatter_boxes(35, (-1.2, -0.6), vehicle_size, elevation_m=(0.2, 0.3), speed=(2, 14))
    repair_size = ((0.3, 4), (0.2, 2), DECAL_THICKNESS_M)
    builder.scatter_boxes(rng.uniform(4, 40), (-3, 4), repair_size, yaw_sigma=rng.choice([0, 1]))
    skyline_size = ((5, 25), (5, 25), (2, 18))
    builder.scatter_boxes(rng.uniform(2, 12), (20, 90), skyline_size, texel_m=(0.05, 0.3), yaw_sigma=2, tilt_sigma=0.1)

    ground_families = (textures.NOISE,) * 4 + textures.ALL_FAMILIES
    (ground,) = sample_materials(rng, 1, ground_families, (0.006 * height_m, 0.04 * height_m), (0.025, 0.3))
    ground[BRIGHTNESS] = rng.uniform(0.15, 0.6)
    gloss = rng.uniform(0.05, 0.3)
    ground[GLOSS] = gloss if rng.random() < 0.08 else 0
    ground[SHADING_LAYER + DENSITY] = 1 / sample_log_uniform(rng, (0.04, 0.25))
    (sky,) = sample_materials(rng, 1, (textures.NOISE,), (20, 80), (0.005, 0.1))
    sky[BRIGHTNESS] = rng.uniform(0.6, 2)
    sky[SHADING_LAYER + CONTRAST] = 0
    return Scene(concatenate_boxes(builder.groups), ground, sky, CLOUD_HEIGHT_M, texture_bank)


def _add_room_side(builder: SceneBuilder, side: int, ceiling_m: float) -> None:
    """Add a wall with doors, and furniture between it and the route."""
    rng = builder.rng
    sides = (side,)
    wall_m = builder.clearance_m + float(sample_log_uniform(rng, (0.3, 6)))
    panel_size = ((2.4, 2.4), (0.1, 0.1), (ceiling_m, ceiling_m))
    builder.scatter_boxes(
        2, (wall_m, wall_m), panel_size, texel_m=(0.004, 0.03), contrast=(0.01, 0.3), sides=sides, is_regular=True
    )
    door_size = ((0.3, 1.5), (0.03, 0.1), (0.3, 2.1))
    door_gap_m = (wall_m - 0.12, wall_m - 0.1)
    builder.scatter_boxes(
        rng.uniform(1.5, 6), door_gap_m, door_size, texel_m=(0.003, 0.02), sides=sides, elevation_m=(-0.3, 0.8)
    )
    free_gap_m = (builder.clearance_m, wall_m)
    cabinet_size = ((0.2, 1.8), (0.2, 0.9), (0.1, 1.8))
    spacing_m = float(sample_log_uniform(rng, (0.6, 6)))
    builder.scatter_boxes(
        spacing_m, free_gap_m, cabinet_size, texel_m=(0.002, 0.02), sides=sides, yaw_sigma=rng.choice([0, 1])
    )
    post_size = ((0.03, 0.12), (0.03, 0.12), (0.1, 1))
    builder.scatter_boxes(float(sample_log_uniform(rng, (0.4, 6))), free_gap_m, post_size, sides=sides, yaw_sigma=1)


def build_indoor_scene(
    rng: np.random.Generator, route: Array, height_m: float, texture_bank: Array, clearance_m: float | None = None
) -> Scene:
    """Build corridors, rooms and halls, with furniture and people."""
    builder = SceneBuilder(rng, route, clearance_m or compute_clearance(height_m, indoors=True))
    ceiling_m = max(rng.uniform(2.4, 5), height_m + 0.5)
    for side in BOTH_SIDES:
        _add_room_side(builder, side, ceiling_m)
    far_wall_size = ((4, 9), (0.2, 0.3), (ceiling_m, ceiling_m))
    builder.scatter_boxes(1.5, (7, 12), far_wall_size, contrast=(0.02, 0.3), yaw_sigma=1)
    mat_size = ((0.05, 2), (0.02, 1), DECAL_THICKNESS_M)
    spacing_m = float(sample_log_uniform(rng, (0.7, 12)))
    builder.scatter_boxes(spacing_m, (-1, 2), mat_size, texel_m=(0.002, 0.02), yaw_sigma=rng.choice([0, 1]))
    if rng.random() < 0.4:
        person_size = ((0.25, 0.4), (0.3, 0.55), (1.4, 1.9))
        person_gap_m = (builder.clearance_m + 0.1, max(builder.clearance_m + 0.2, 2))
        builder.scatter_boxes(5, person_gap_m, person_size, texel_m=(0.003, 0.02), yaw_sigma=0.4, speed=(-1.5, 1.5))

    texel_m = (0.003 * height_m**0.7, 0.025 * height_m**0.7)
    (ground,) = sample_materials(rng, 1, textures.ALL_FAMILIES, texel_m, (0.02, 0.4))
    ground[BRIGHTNESS] = rng.uniform(0.1, 0.7)
    gloss = rng.uniform(0.05, 0.35)
    ground[GLOSS] = gloss if rng.random() < 0.3 else 0
    ground[SHADING_LAYER + CONTRAST] *= 0.4
    (ceiling,) = sample_materials(rng, 1, (textures.TILES,), (0.01, 0.04), (0.02, 0.4))
    return Scene(concatenate_boxes(builder.groups), ground, ceiling, ceiling_m, texture_bank)
