"""The ray caster: textured oriented boxes on a ground plane, under a sky or a ceiling.

Surfaces are indexed in the order ground, sky, boxes. Boxes are intersected with the slab method, and textures are
sampled with anisotropic trilinear filtering, whose footprint comes from ray differentials.
"""

import math
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.simulation.materials import (
    ALPHA_CUTOFF,
    BRIGHTNESS,
    CONTRAST,
    DENSITY,
    LAYERS,
    MAIN_LAYER,
    OPAQUE,
    TEXTURE,
)
from bev_odom2_ros.simulation.textures import LEVEL_COUNT, LEVEL_OFFSETS, SIZE, TEXEL_SIGMA
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_function, compile_kernel

GROUND, SKY, FIRST_BOX = 0, 1, 2
SECTOR_COUNT = 256
MAX_RANGE_M = 1e4
MAX_ANISOTROPY = 4  # texture samples along the major axis of a pixel's footprint
ALPHA_MIP_LEVEL = 2

# Columns of the box table: the ray origin in the box's axes (3), its axes (3 x 3), its half extents (3), its least
# distance, and the range of the z component of unit rays that can hit it.
_ORIGIN, _AXES, _HALF_EXTENTS, _MIN_DISTANCE, _MIN_RAY_Z, _MAX_RAY_Z, _COLUMN_COUNT = 0, 3, 12, 15, 16, 17, 18

Vector = tuple[float, float, float]


class RenderContext(NamedTuple):
    """A scene relative to one camera position, with the boxes binned by azimuth so that a ray tests few of them."""

    origin: Array  # (3,) in world axes
    ceiling_m: float
    boxes: Array  # (n, _COLUMN_COUNT)
    sectors: Array  # (SECTOR_COUNT, n + 1): a count, then the indices of the boxes at that azimuth, nearest first
    materials: Array
    textures: Array


@compile_function
def bin_boxes(origin: Array, centres: Array, axes: Array, half_extents: Array) -> tuple[Array, Array]:
    """Return `boxes` and `sectors` of a `RenderContext`. `axes` (n, 3, 3) holds each box's axes as columns."""
    boxes = np.empty((len(centres), _COLUMN_COUNT))
    first_sectors = np.zeros(len(centres), np.int64)
    sector_counts = np.full(len(centres), SECTOR_COUNT, np.int64)
    for i in range(len(centres)):
        offset = centres[i] - origin
        azimuth = math.atan2(offset[1], offset[0])
        min_angle, max_angle = 0.0, 0.0
        min_z, max_z = MAX_RANGE_M, -MAX_RANGE_M
        min_distance_squared, max_distance = 0.0, 0.0
        for corner in range(8):
            x, y, z = offset[0], offset[1], offset[2]
            for k in range(3):
                extent = half_extents[i, k] if corner >> k & 1 else -half_extents[i, k]
                x, y, z = x + extent * axes[i, 0, k], y + extent * axes[i, 1, k], z + extent * axes[i, 2, k]
            angle = (math.atan2(y, x) - azimuth + math.pi) % (2 * math.pi) - math.pi
            min_angle, max_angle = min(min_angle, angle), max(max_angle, angle)
            min_z, max_z = min(min_z, z), max(max_z, z)
            max_distance = max(max_distance, math.sqrt(x * x + y * y + z * z))
        for k in range(3):
            local_origin = -(offset[0] * axes[i, 0, k] + offset[1] * axes[i, 1, k] + offset[2] * axes[i, 2, k])
            min_distance_squared += max(abs(local_origin) - half_extents[i, k], 0.0) ** 2
            boxes[i, _ORIGIN + k] = local_origin
            boxes[i, _HALF_EXTENTS + k] = half_extents[i, k]
            boxes[i, _AXES + 3 * k : _AXES + 3 * k + 3] = axes[i, :, k]
        min_distance = math.sqrt(min_distance_squared) + 1e-6
        boxes[i, _MIN_DISTANCE] = min_distance
        boxes[i, _MIN_RAY_Z] = min(min_z / min_distance, min_z / max_distance)
        boxes[i, _MAX_RAY_Z] = max(max_z / min_distance, max_z / max_distance)
        if max_angle - min_angle <= 3.0:  # a wider box may surround the origin, and is in every sector
            first_sectors[i] = _get_sector(azimuth + min_angle)
            sector_counts[i] = (_get_sector(azimuth + max_angle) - first_sectors[i]) % SECTOR_COUNT + 1
    sectors = np.zeros((SECTOR_COUNT, len(centres) + 1), np.int32)
    for i in np.argsort(boxes[:, _MIN_DISTANCE]):
        for step in range(sector_counts[i]):
            sector = (first_sectors[i] + step) % SECTOR_COUNT
            sectors[sector, 0] += 1
            sectors[sector, sectors[sector, 0]] = i
    return boxes, sectors


@compile_kernel
def _get_sector(azimuth: float) -> int:
    return int((azimuth / (2 * math.pi) + 2) * SECTOR_COUNT) % SECTOR_COUNT


@compile_kernel
def _sample_texture(textures: Array, texture: int, level: int, u: float, v: float) -> float:
    """Interpolate one mipmap level bilinearly, with wrap-around; `u` and `v` are in texels of level 0."""
    size = SIZE >> level
    scale = 1.0 / (1 << level)
    x, y = u * scale - 0.5, v * scale - 0.5
    column, row = math.floor(x), math.floor(y)
    weight_x, weight_y = x - column, y - row
    wrap_mask = size - 1
    top = LEVEL_OFFSETS[level] + (row & wrap_mask) * size
    bottom = LEVEL_OFFSETS[level] + ((row + 1) & wrap_mask) * size
    left, right = column & wrap_mask, (column + 1) & wrap_mask
    upper = textures[texture, top + left] * (1 - weight_x) + textures[texture, top + right] * weight_x
    lower = textures[texture, bottom + left] * (1 - weight_x) + textures[texture, bottom + right] * weight_x
    return upper * (1 - weight_y) + lower * weight_y  # type: ignore[no-any-return]


@compile_kernel
def _rotate_to_box(boxes: Array, i: int, ray: Vector) -> Vector:
    return (
        boxes[i, _AXES] * ray[0] + boxes[i, _AXES + 1] * ray[1] + boxes[i, _AXES + 2] * ray[2],
        boxes[i, _AXES + 3] * ray[0] + boxes[i, _AXES + 4] * ray[1] + boxes[i, _AXES + 5] * ray[2],
        boxes[i, _AXES + 6] * ray[0] + boxes[i, _AXES + 7] * ray[1] + boxes[i, _AXES + 8] * ray[2],
    )


@compile_kernel
def _permute_to_face(vector: Vector, face: int) -> Vector:
    """Reorder `vector` as (u, v, normal) of the face whose normal is axis `face`."""
    x, y, z = vector
    return (y, z, x) if face == 0 else (x, z, y) if face == 1 else (x, y, z)


@compile_kernel
def _get_face_origin(boxes: Array, i: int, face: int) -> Vector:
    return _permute_to_face((boxes[i, _ORIGIN], boxes[i, _ORIGIN + 1], boxes[i, _ORIGIN + 2]), face)


@compile_kernel
def _intersect_ray(context: RenderContext, ray: Vector) -> tuple[int, int, float]:
    """Return the surface, face and distance of a unit ray's nearest intersection."""
    boxes, sectors, materials = context.boxes, context.sectors, context.materials
    surface = GROUND if ray[2] < 0 else SKY
    face = 2
    plane_distance = context.origin[2] if ray[2] < 0 else context.ceiling_m - context.origin[2]
    nearest = min(plane_distance / (abs(ray[2]) + 1e-12), MAX_RANGE_M)
    sector = _get_sector(math.atan2(ray[1], ray[0]))
    for slot in range(1, sectors[sector, 0] + 1):
        i = sectors[sector, slot]
        if boxes[i, _MIN_DISTANCE] > nearest:
            break
        if ray[2] < boxes[i, _MIN_RAY_Z] or ray[2] > boxes[i, _MAX_RAY_Z]:
            continue
        local_ray = _rotate_to_box(boxes, i, ray)
        entry_distance, exit_distance = 0.0, nearest
        entry_face = -1
        for k in range(3):
            reciprocal = 1.0 / (local_ray[k] + 1e-15)
            slab_centre = -boxes[i, _ORIGIN + k] * reciprocal
            slab_radius = boxes[i, _HALF_EXTENTS + k] * abs(reciprocal)
            if slab_centre - slab_radius > entry_distance:
                entry_distance = slab_centre - slab_radius
                entry_face = k
            exit_distance = min(exit_distance, slab_centre + slab_radius)
        if entry_face < 0 or entry_distance >= exit_distance:
            continue
        candidate = i + FIRST_BOX
        if materials[candidate, ALPHA_CUTOFF] > OPAQUE:
            origin = _get_face_origin(boxes, i, entry_face)
            direction = _permute_to_face(local_ray, entry_face)
            density = materials[candidate, MAIN_LAYER + DENSITY]
            u = (origin[0] + entry_distance * direction[0]) * density
            v = (origin[1] + entry_distance * direction[1]) * density
            texture = int(materials[candidate, MAIN_LAYER + TEXTURE])
            if _sample_texture(context.textures, texture, ALPHA_MIP_LEVEL, u, v) < materials[candidate, ALPHA_CUTOFF]:
                continue
        surface, face, nearest = candidate, entry_face, entry_distance
    return surface, face, nearest


@compile_kernel
def _project_differential(ray: Vector, differential: Vector, distance: float) -> tuple[float, float]:
    """Return the displacement (du, dv) on a face that a ray differential causes."""
    ratio = differential[2] / (ray[2] + 1e-12)
    return distance * (differential[0] - ratio * ray[0]), distance * (differential[1] - ratio * ray[1])


@compile_kernel
def _shade_ray(context: RenderContext, ray: Vector, ray_dx: Vector, ray_dy: Vector) -> tuple[int, float]:
    """Return the surface and radiance along `ray`, whose differentials per pixel are `ray_dx` and `ray_dy`."""
    surface, face, distance = _intersect_ray(context, ray)
    boxes, materials = context.boxes, context.materials
    origin = (context.origin[0], context.origin[1], context.origin[2])
    radiance = materials[surface, BRIGHTNESS]
    if surface >= FIRST_BOX:
        i = surface - FIRST_BOX
        normal_column = _AXES + 3 * face
        radiance *= 0.8 + 0.25 * boxes[i, normal_column] + 0.3 * boxes[i, normal_column + 2]
        origin = _get_face_origin(boxes, i, face)
        ray = _permute_to_face(_rotate_to_box(boxes, i, ray), face)
        ray_dx = _permute_to_face(_rotate_to_box(boxes, i, ray_dx), face)
        ray_dy = _permute_to_face(_rotate_to_box(boxes, i, ray_dy), face)
    elif distance >= MAX_RANGE_M:
        return surface, radiance
    u, v = origin[0] + distance * ray[0], origin[1] + distance * ray[1]
    du, dv = _project_differential(ray, ray_dx, distance)
    du_dy, dv_dy = _project_differential(ray, ray_dy, distance)
    major, minor = math.sqrt(du * du + dv * dv), math.sqrt(du_dy * du_dy + dv_dy * dv_dy)
    if minor > major:
        major, minor = minor, major
        du, dv = du_dy, dv_dy
    tap_count = int(min(major / (minor + 1e-12) + 0.5, MAX_ANISOTROPY))
    log_footprint = np.log2(max(minor, major / max(tap_count, 1)) + 1e-12)
    for layer in LAYERS:
        texture = int(materials[surface, layer + TEXTURE])
        density = materials[surface, layer + DENSITY]
        contrast = materials[surface, layer + CONTRAST]
        level_of_detail = max(log_footprint + np.log2(density), 0.0)
        if contrast == 0 or level_of_detail >= LEVEL_COUNT - 1:
            continue
        level = int(level_of_detail)
        total = 0.0
        for tap in range(tap_count):
            offset = (tap + 0.5) / tap_count - 0.5
            x, y = (u + offset * du) * density, (v + offset * dv) * density
            total += _sample_texture(context.textures, texture, level, x, y) * (1 - level_of_detail + level)
            if level_of_detail > level:
                total += _sample_texture(context.textures, texture, level + 1, x, y) * (level_of_detail - level)
        radiance *= max(1 + contrast * total / (TEXEL_SIGMA * max(tap_count, 1)), 0.1)
    return surface, radiance


@compile_kernel
def _get_ray(rays: Array, row: int, column: int) -> Vector:
    return rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]


@compile_kernel
def _add_scaled(a: Vector, scale: float, b: Vector) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


def render_rays(context: RenderContext, rays: Array, render_mask: Array) -> tuple[Array, Array]:
    """Return radiance and surface index (h, w) along unit `rays` (h, w, 3); 0 and -1 outside `render_mask`."""
    image = np.zeros(render_mask.shape, np.float32)
    surfaces = np.full(render_mask.shape, -1, np.int32)
    _render_pixels(context, rays, render_mask, image, surfaces)
    return image, surfaces


@compile_kernel
def _render_pixels(context: RenderContext, rays: Array, render_mask: Array, image: Array, surfaces: Array) -> None:
    """Render with adaptive supersampling: a second pass adds four rotated-grid samples where surfaces meet."""
    height, width = render_mask.shape
    offsets = ((0.0, 0.0), (-0.13, -0.39), (0.39, -0.13), (0.13, 0.39), (-0.39, 0.13))
    for first_sample, end_sample in ((0, 1), (1, 5)):
        is_second_pass = first_sample > 0
        for row in range(height):
            above, below = max(row - 1, 0), min(row + 1, height - 1)
            for column in range(width):
                left, right = max(column - 1, 0), min(column + 1, width - 1)
                is_interior = (
                    surfaces[above, column] == surfaces[row, column] == surfaces[below, column]
                    and surfaces[row, left] == surfaces[row, column] == surfaces[row, right]
                )
                if not render_mask[row, column] or (is_second_pass and is_interior):
                    continue
                centre_ray = _get_ray(rays, row, column)
                ray_dx = _add_scaled(_get_ray(rays, row, left + 1), -1.0, _get_ray(rays, row, left))
                ray_dy = _add_scaled(_get_ray(rays, above + 1, column), -1.0, _get_ray(rays, above, column))
                total = float(image[row, column])
                for sample in range(first_sample, end_sample):
                    offset_x, offset_y = offsets[sample]
                    ray = _add_scaled(_add_scaled(centre_ray, offset_x, ray_dx), offset_y, ray_dy)
                    surface, radiance = _shade_ray(context, ray, ray_dx, ray_dy)
                    total += radiance
                    if not is_second_pass:
                        surfaces[row, column] = surface
                image[row, column] = total / end_sample


@compile_function
def intersect_rays(context: RenderContext, rays: Array) -> tuple[Array, Array]:
    """Return distance and surface index (h, w) along unit `rays` (h, w, 3)."""
    distances = np.empty(rays.shape[:2])
    surfaces = np.empty(rays.shape[:2], np.int32)
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            surfaces[row, column], _, distances[row, column] = _intersect_ray(context, _get_ray(rays, row, column))
    return distances, surfaces
