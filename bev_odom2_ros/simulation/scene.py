"""A scene of boxes, from which images and range maps are rendered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.simulation import raycast
from bev_odom2_ros.simulation.materials import GLOSS
from bev_odom2_ros.utils.arrays import Array

GROUND_REFLECTION = np.array([1.0, 1.0, -1.0])
CULLING_DISTANCE_M = 150.0
MAX_REFLECTANCE = 0.9


class Boxes(NamedTuple):
    """Oriented boxes in world axes and metres, one per row."""

    centres: Array  # (n, 3) at time 0
    axes: Array  # (n, 3, 3), as columns
    half_extents: Array  # (n, 3)
    materials: Array
    velocities: Array  # (n, 3)
    is_ground: Array  # (n,): flat on the ground, as road markings and mats are

    def select_rows(self, rows: Array) -> "Boxes":
        return Boxes(*(column[rows] for column in self))


def concatenate_boxes(groups: Sequence[Boxes]) -> Boxes:
    return Boxes(*(np.ascontiguousarray(np.concatenate(columns)) for columns in zip(*groups, strict=True)))


@dataclass(frozen=True)
class FloorFinish:
    """The reflection of a glossy floor: gloss x (0.5 + `fresnel_gain` x (1 - cos(incidence))^4), blurred."""

    roughness_px: float
    fresnel_gain: float


@dataclass(frozen=True)
class Scene:
    boxes: Boxes
    ground_material: Array
    sky_material: Array
    ceiling_m: float
    textures: Array
    floor_finish: FloorFinish | None = None  # None: the reflectance equals the gloss at every angle

    def add_boxes(self, *groups: Boxes) -> "Scene":
        return replace(self, boxes=concatenate_boxes([self.boxes, *groups]))

    def add_box(
        self,
        material: Array,
        centre: Sequence[float],
        size: Sequence[float],
        velocity: Array | float = 0.0,
        angles: tuple[float, float, float] = (0, 0, 0),
    ) -> "Scene":
        """Return the scene with one more box, whose `angles` are roll, pitch and yaw."""
        row = centre, rotations.from_angles(*angles), np.array(size) / 2, material, np.zeros(3) + velocity, False
        return self.add_boxes(Boxes(*(np.array([value]) for value in row)))

    def get_velocities(self, surfaces: Array) -> Array:
        """Return the velocities (..., 3) of the surface indices that `intersect_rays` returns."""
        return np.asarray(np.concatenate([np.zeros((raycast.FIRST_BOX, 3)), self.boxes.velocities])[surfaces])

    def is_ground(self, surfaces: Array) -> Array:
        return np.asarray(np.concatenate([[True, False], self.boxes.is_ground])[surfaces])

    def render_image(self, origin: Array, rays: Array, render_mask: Array, time_s: float) -> Array:
        """Return linear radiance (h, w) along unit `rays` (h, w, 3) in world axes, inside `render_mask`."""
        context, surface_indices = self._build_context(origin, time_s)
        image, surfaces = raycast.render_rays(context, rays, render_mask)
        if self.ground_material[GLOSS] > 0:
            is_glossy = render_mask & self.is_ground(surface_indices)[surfaces]
            reflection = cv2.resize(self._render_reflection(origin, rays, time_s), image.shape[::-1])
            image += self._compute_reflectance(rays) * is_glossy * (reflection - image)
        return image

    def intersect_rays(self, origin: Array, rays: Array, time_s: float) -> tuple[Array, Array]:
        """Return distance and surface index (h, w) along unit `rays` (h, w, 3) in world axes."""
        context, surface_indices = self._build_context(origin, time_s)
        distances, surfaces = raycast.intersect_rays(context, rays)
        return distances, surface_indices[surfaces]

    def _build_context(
        self, origin: Array, time_s: float, is_reflection: bool = False
    ) -> tuple[raycast.RenderContext, Array]:
        """Cull distant boxes. Also return the scene's index of each surface of the context."""
        boxes = self.boxes
        centres = boxes.centres + time_s * boxes.velocities
        is_visible = np.linalg.norm(centres - origin, axis=1) < CULLING_DISTANCE_M
        if is_reflection:
            is_visible &= ~boxes.is_ground
        table, sectors = raycast.bin_boxes(
            origin, centres[is_visible], boxes.axes[is_visible], boxes.half_extents[is_visible]
        )
        materials = np.vstack([self.ground_material, self.sky_material, boxes.materials[is_visible]])
        surface_indices = np.concatenate([np.arange(raycast.FIRST_BOX), raycast.FIRST_BOX + np.flatnonzero(is_visible)])
        return raycast.RenderContext(origin, self.ceiling_m, table, sectors, materials, self.textures), surface_indices

    def _render_reflection(self, origin: Array, rays: Array, time_s: float) -> Array:
        """Render a planar reflection at half resolution, from the camera's mirror position below the ground."""
        context, _ = self._build_context(origin * GROUND_REFLECTION, time_s, is_reflection=True)
        reflected_rays = rays[::2, ::2].copy()
        is_below_horizon = reflected_rays[..., 2] < 0.02
        reflected_rays[..., 2] = np.abs(reflected_rays[..., 2])
        reflection, _ = raycast.render_rays(context, reflected_rays, is_below_horizon)
        if self.floor_finish is None:
            return cv2.blur(reflection, (2, 4))
        roughness_px = self.floor_finish.roughness_px
        return cv2.GaussianBlur(reflection, (0, 0), roughness_px / 2, sigmaY=roughness_px)

    def _compute_reflectance(self, rays: Array) -> Array | float:
        gloss = float(self.ground_material[GLOSS])
        if self.floor_finish is None:
            return gloss
        fresnel_term = self.floor_finish.fresnel_gain * (1 - np.abs(rays[..., 2])) ** 4
        return np.asarray(np.minimum(gloss * (0.5 + fresnel_term), MAX_REFLECTANCE))
