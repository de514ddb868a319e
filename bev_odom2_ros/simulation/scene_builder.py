"""Procedural placement of boxes along a route."""

import numpy as np

from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.simulation import textures
from bev_odom2_ros.simulation.materials import ALPHA_CUTOFF, Interval, sample_materials
from bev_odom2_ros.simulation.scene import Boxes
from bev_odom2_ros.utils.arrays import Array

RIGHT, LEFT = BOTH_SIDES = (-1, 1)
MAX_GROUND_HEIGHT_M = 0.005  # a box whose top is lower counts as ground


class SceneBuilder:
    """Scatters boxes beside a `route` of planar poses (n, 3), keeping `clearance_m` free on both sides."""

    def __init__(self, rng: np.random.Generator, route: Array, clearance_m: float) -> None:
        self.rng = rng
        self.clearance_m = clearance_m
        self.groups: list[Boxes] = []
        self._route = route
        step_lengths = np.linalg.norm(np.diff(route[:, :2], axis=0), axis=1)
        self._arc_lengths = np.concatenate([[0], np.cumsum(step_lengths)])
        self.route_length_m = float(self._arc_lengths[-1])
        self._free_points = self._interpolate_route(np.arange(0, self.route_length_m, clearance_m))[:2].T

    def _interpolate_route(self, arc_lengths: Array) -> Array:
        """Return x, y and yaw (3, n) at `arc_lengths`."""
        x, y, yaw = self._route.T
        return np.stack([np.interp(arc_lengths, self._arc_lengths, values) for values in (x, y, np.unwrap(yaw))])

    def scatter_boxes(
        self,
        spacing_m: float,
        lateral_gap_m: Interval,
        size_m: tuple[Interval, Interval, Interval],
        families: tuple[int, ...] = textures.ALL_FAMILIES,
        texel_m: Interval = (0.01, 0.06),
        contrast: Interval = (0.05, 0.6),
        *,
        sides: tuple[int, ...] = BOTH_SIDES,
        elevation_m: Interval = (0, 0),
        yaw_sigma: float = 0.0,
        tilt_sigma: float = 0.0,
        bank_angle: float = 0.0,
        speed: Interval = (0, 0),
        is_foliage: bool = False,
        is_regular: bool = False,
        may_overlap_route: bool = False,
    ) -> Boxes:
        """Add one group of boxes, and return it so that its materials can be edited in place.

        `size_m` is length, width and height. Foliage is partly transparent. A regular group is evenly spaced and has
        one material. Static boxes that would block the route are dropped, unless `may_overlap_route`.
        """
        rng = self.rng
        count = int(self.route_length_m / spacing_m) + 1
        arc_lengths = np.arange(count) * spacing_m if is_regular else rng.uniform(0, self.route_length_m, count)
        route_x, route_y, route_yaw = self._interpolate_route(arc_lengths)
        side = rng.choice(sides, count)
        half_extents = np.stack([rng.uniform(*interval, count) / 2 for interval in size_m], axis=-1)
        _, half_width, half_height = half_extents.T
        lateral_offset = side * (rng.uniform(*lateral_gap_m, count) + half_width)
        x = route_x - lateral_offset * np.sin(route_yaw)
        y = route_y + lateral_offset * np.cos(route_yaw)
        z = rng.uniform(*elevation_m, count) + half_height + half_width * np.sin(bank_angle)
        centres = np.stack([x, y, z], axis=-1)
        roll, pitch = rng.normal(size=(2, count)) * tilt_sigma
        axes = rotations.from_angles(roll + side * bank_angle, pitch, route_yaw + rng.normal(size=count) * yaw_sigma)

        materials = sample_materials(rng, count, families, texel_m, contrast)
        if is_regular:
            materials[:] = materials[0]
        if is_foliage:
            materials[:, ALPHA_CUTOFF] = rng.uniform(-25, 10, count)
        velocities = axes[:, :, 0] * rng.uniform(*speed, (count, 1))
        is_ground = half_height + z < MAX_GROUND_HEIGHT_M
        boxes = Boxes(centres, axes, half_extents, materials, velocities, is_ground)

        is_moving = speed != (0, 0)
        if not (is_moving or may_overlap_route):
            boxes = boxes.select_rows(is_ground | ~self._blocks_route(boxes))
        self.groups.append(boxes)
        return boxes

    def _blocks_route(self, boxes: Boxes) -> Array:
        local_points = np.abs((self._free_points - boxes.centres[:, None, :2]) @ boxes.axes[:, :2, :2])
        return np.asarray((local_points < boxes.half_extents[:, None, :2] + self.clearance_m).all(axis=2).any(axis=1))
