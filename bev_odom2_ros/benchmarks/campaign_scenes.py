"""The fault campaign's small sequences. Each is rendered once per process, and clips are windows of it."""

from dataclasses import replace
from functools import cache
from math import radians

import cv2
import numpy as np

from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.simulation import materials, textures
from bev_odom2_ros.simulation.faults import ClipFrame
from bev_odom2_ros.simulation.scenario import MotionSegment
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.simulation.sequence import SimulatedSequence

IMAGE_SIZE = (320, 200)
VARIANT_COUNT = 3  # of each scene, with increasing strength of its fault
FAULT_FREE_SCENE = "plain"
SCENE_FAULTS = ("moving_object", "tiles", "mirror_floor")

_CAR_SEGMENTS = (MotionSegment(2.5, 8), MotionSegment(3, 5, 25), MotionSegment(2.5), MotionSegment(3, 6, -12))
_ROVER_SEGMENTS = (MotionSegment(2.5, 0.9), MotionSegment(2.5, 0.5, 40), MotionSegment(2.5), MotionSegment(3, 0.8, -15))
_TOY_SEGMENTS = (MotionSegment(2, 0.3), MotionSegment(2, 0.15, -45), MotionSegment(3, 0.25, 10))
_PLAIN_SCENARIOS = (
    replace(SCENARIOS["street"], segments=_CAR_SEGMENTS),
    replace(SCENARIOS["rooms"], segments=_ROVER_SEGMENTS),
    replace(SCENARIOS["toy"], segments=_TOY_SEGMENTS),
)
_TILE_M = 0.1
_TILES_PER_TEXTURE = 4
_SCENE_DURATION_S = 5.0


@cache
def render_scene(name: str, variant: int) -> tuple[SimulatedSequence, list[ClipFrame]]:
    """`name` is `FAULT_FREE_SCENE` or one of `SCENE_FAULTS`."""
    sequence = _create_sequence(name, variant)
    times_s = sequence.times_s.tolist()
    return sequence, [
        ClipFrame(frame.stamp_ns, time_s, frame.image) for (frame, _), time_s in zip(sequence, times_s, strict=True)
    ]


def _create_sequence(name: str, variant: int) -> SimulatedSequence:
    strength = variant / (VARIANT_COUNT - 1)
    if name == FAULT_FREE_SCENE:
        return SimulatedSequence(replace(_PLAIN_SCENARIOS[variant], size=IMAGE_SIZE))
    if name == "mirror_floor":
        scenario = replace(SCENARIOS["rooms"], size=IMAGE_SIZE, floor_gloss=0.3 + 0.6 * strength)
        return SimulatedSequence(scenario, _SCENE_DURATION_S)
    if name == "tiles":
        segments = (MotionSegment(1.5, 0.2), MotionSegment(3.5, 0.4 + 0.5 * strength))
        scenario = replace(
            SCENARIOS["rooms"], size=IMAGE_SIZE, segments=segments, mount=Mount(0.4, radians(35)), floor_gloss=0.0
        )
        sequence = SimulatedSequence(scenario)
        sequence.scene = _tile_floor(sequence.scene)
        return sequence
    sequence = SimulatedSequence(
        replace(SCENARIOS["street"], size=IMAGE_SIZE, segments=(MotionSegment(_SCENE_DURATION_S),))
    )
    sequence.scene = _add_crossing_bus(sequence.scene, distance_m=8 - 4.5 * strength)
    return sequence


def _tile_floor(scene: Scene) -> Scene:
    """Cover the floor with identical tiles that have no texture of their own."""
    tile_texels = textures.SIZE // _TILES_PER_TEXTURE
    rows, columns = np.indices((textures.SIZE, textures.SIZE)) % tile_texels
    is_joint = np.minimum(rows, columns) < tile_texels / 12
    texture = textures.pack_textures([cv2.blur(np.where(is_joint, 0.0, 1.0), (3, 3))])
    material = scene.ground_material.copy()
    material[materials.CONTRAST_COLUMNS] = 0
    material[materials.MAIN_LAYER : materials.DETAIL_LAYER] = len(scene.textures), tile_texels / _TILE_M, 0.25
    boxes = scene.boxes.select_rows(~scene.boxes.is_ground)
    return replace(scene, boxes=boxes, ground_material=material, textures=np.concatenate([scene.textures, texture]))


def _add_crossing_bus(scene: Scene, distance_m: float) -> Scene:
    """The bus's side passes `distance_m` ahead of the base, and enters the view after a second."""
    rng = np.random.default_rng(0)
    (material,) = materials.sample_materials(rng, 1, (textures.SHAPES,), (0.02, 0.02), (0.4, 0.5))
    width_m, length_m, speed = 2.5, 12.0, 4.0
    centre = [distance_m + width_m / 2, -(length_m / 2 + distance_m + speed), 1.9]
    return scene.add_box(material, centre, [width_m, length_m, 3.2], np.array([0, speed, 0]))
