"""Renders the images and the exact dense labels of one simulated pair."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from bev_odom2_ros.geometry import panorama, rotations
from bev_odom2_ros.simulation.materials import sample_log_uniform
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.simulation.sensor import Sensor
from bev_odom2_ros.training.landmark_labels import CELL_CENTRES, CELL_RAYS, build_flow_labels
from bev_odom2_ros.training.pair import Pair
from bev_odom2_ros.training.shutter import ShutterWarp
from bev_odom2_ros.utils.arrays import Array

DIFFERENTIATION_STEP_S = 1e-4
DEFOCUS_MARGIN_PX = 2


@dataclass(frozen=True)
class CameraState:
    """The camera's level axes in the world at `time_s`, and their rates of change."""

    time_s: float
    position: Array
    angles: Array  # roll, pitch, yaw
    velocity: Array
    angle_rates: Array
    shutter: ShutterWarp | None = None  # None: an instantaneous global shutter

    @property
    def rotation(self) -> Array:
        return rotations.from_angles(*self.angles)

    def extrapolate_state(self, duration_s: float) -> "CameraState":
        position = self.position + duration_s * self.velocity
        angles = self.angles + duration_s * self.angle_rates
        return replace(self, time_s=self.time_s + duration_s, position=position, angles=angles)


def _transfer_rays(scene: Scene, rays: Array, source: CameraState, target: CameraState) -> tuple[Array, Array, Array]:
    """Return the pixels at which `target` sees what `source` sees along `rays`, with its range and surface."""
    world_rays = rays @ source.rotation.T
    distances, surfaces = scene.intersect_rays(source.position, world_rays, source.time_s)
    points = source.position + world_rays * distances[..., None]
    points += scene.get_velocities(surfaces) * (target.time_s - source.time_s)
    return panorama.project_points((points - target.position) @ target.rotation), distances, surfaces


def add_shutter(
    scene: Scene, camera: CameraState, row_offsets: Array, readout_s: float, exposure_s: float
) -> CameraState:
    pixels, _, _ = _transfer_rays(scene, CELL_RAYS, camera, camera.extrapolate_state(DIFFERENTIATION_STEP_S))
    velocities = (pixels - CELL_CENTRES) / DIFFERENTIATION_STEP_S
    return replace(camera, shutter=ShutterWarp.from_velocity(velocities, row_offsets, readout_s, exposure_s))


def render_radiance(scene: Scene, camera: CameraState, rays: Array, mask: Array) -> Array:
    margin_px = DEFOCUS_MARGIN_PX + (camera.shutter.compute_margin(mask) if camera.shutter else 0)
    render_mask = cv2.dilate(mask.view(np.uint8), np.ones((2 * margin_px + 1,) * 2, np.uint8)).view(bool)
    radiance = scene.render_image(camera.position, rays @ camera.rotation.T, render_mask, camera.time_s)
    return camera.shutter.warp_image(radiance, mask) if camera.shutter else radiance


def render_dense_labels(scene: Scene, first: CameraState, second: CameraState, mask: Array, height_m: float) -> Pair:
    """The flow is the correspondence between the two images as rendered, rolling shutter included."""
    rays = panorama.compute_rays(first.shutter.map_to_global_shutter(CELL_CENTRES)) if first.shutter else CELL_RAYS
    target_pixels, distances, surfaces = _transfer_rays(scene, rays, first, second)
    if second.shutter:
        target_pixels = second.shutter.map_to_rolling_shutter(target_pixels)
    return build_flow_labels(target_pixels, mask) | {
        "has_dense_label": np.ones((1, *distances.shape), bool),
        "inverse_range": (height_m / distances)[None],
        "is_ground": scene.is_ground(surfaces)[None],
    }


def capture_images(rng: np.random.Generator, radiances: list[Array], rays: Array, mask: Array) -> Array:
    """Return 8-bit images (2, h, w) from one random sensor, whose exposure may jump between them."""
    blur_x, blur_y = rng.uniform(0.8, 2.2, 2) if rng.random() < 0.12 else rng.uniform(0.35, 0.7, 2)
    gain = float(sample_log_uniform(rng, (0.03, 0.5) if rng.random() < 0.1 else (0.5, 2.2)))
    sensor = Sensor(gain, rng.uniform(0.45, 1.1), (blur_x, blur_y), noise=float(sample_log_uniform(rng, (0.2, 3.5))))
    _, lateral, _ = np.moveaxis(rays, -1, 0)
    vignette = (1 - rng.uniform(0, 0.7) * lateral**2).astype(np.float32)
    metered_radiance = float(radiances[0][mask].mean())
    images = []
    for radiance in radiances:
        exposure_jump = np.exp(rng.normal() * rng.choice([0.02, 0.25], p=[0.85, 0.15]))
        frame_sensor = replace(sensor, gain=gain * exposure_jump)
        images.append(frame_sensor.capture_image(rng, radiance * vignette, metered_radiance))
    return np.asarray(np.stack(images) * mask)


def corrupt_radiances(rng: np.random.Generator, radiances: list[Array]) -> list[Array]:
    """Replace one image by a mirrored, uniform or noise image; or both by uniform ones."""
    first, second = radiances
    if rng.random() < 0.2:
        return [np.full_like(first, 0.3)] * 2
    replacements = [second[:, ::-1], np.ones_like(second), rng.random(second.shape, dtype=np.float32)]
    corrupted = replacements[rng.integers(len(replacements))] * np.float32(rng.choice([0.01, 1, 1, 30]))
    return [first, corrupted] if rng.random() < 0.6 else [corrupted, first]
