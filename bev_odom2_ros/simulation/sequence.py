"""Renders a scenario frame by frame, with exact ground truth."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Frame
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.simulation import obstacles, textures, worlds
from bev_odom2_ros.simulation.materials import CONTRAST, CONTRAST_COLUMNS, GLOSS, MAIN_LAYER
from bev_odom2_ros.simulation.randomized_textures import create_randomized_bank
from bev_odom2_ros.simulation.randomized_worlds import build_randomized_scene
from bev_odom2_ros.simulation.scenario import TIME_STEP_S, Scenario
from bev_odom2_ros.simulation.scene import Scene
from bev_odom2_ros.utils.arrays import Array

FIRST_STAMP_NS = 1_700_000_000 * NS_PER_S
TEXTURE_SEED = 7  # never used in training
WHEELBASE_HEIGHTS = 1.0
SHUTTER_BAND_COUNT = 15
ROUTE_DECIMATION = 25


def _compute_optical_rays(camera: Camera) -> Array:
    """Return each pixel's unit ray (h, w, 3) in optical axes."""
    x, y = np.meshgrid(
        (np.arange(camera.width) - camera.cx) / camera.fx, (np.arange(camera.height) - camera.cy) / camera.fy
    )
    radius = np.hypot(x, y)
    angle = radius if camera.lens == "equidistant" else np.arctan(radius)
    radial_scale = np.sin(angle) / np.maximum(radius, 1e-12)
    return np.stack([x * radial_scale, y * radial_scale, np.cos(angle)], axis=-1)


class SimulatedSequence:
    """Iteration yields each frame with the base's ground-truth (x, y, yaw), deterministically."""

    def __init__(self, scenario: Scenario, seconds: float | None = None) -> None:
        """`seconds` limits the duration."""
        self.scenario = scenario
        self.camera = scenario.camera
        self.mount = scenario.mount
        self._trajectory_times_s, self._trajectory = scenario.integrate_trajectory()
        duration_s = min(seconds or math.inf, self._trajectory_times_s[-1])
        self.times_s = np.arange(math.floor(duration_s * scenario.rate_hz + 1e-6) + 1) / scenario.rate_hz
        self.stamps_ns = [FIRST_STAMP_NS + round(time_s * NS_PER_S) for time_s in self.times_s.tolist()]
        self.ground_truth = self.interpolate_pose(self.times_s)

        rng = np.random.default_rng([scenario.seed, 0])
        self.scene = self._build_scene(rng)
        self._rays = _compute_optical_rays(self.camera) @ self.mount.level_from_optical.T
        # Roll, pitch and height each oscillate as a sum of four sinusoids.
        self._noise_frequencies = rng.uniform(0.4, 1.6, (3, 4)) * 2 * np.pi * scenario.attitude_noise_hz
        self._noise_phases = rng.uniform(0, 2 * np.pi, (3, 4))
        shape = self._rays.shape[:2]
        rows, columns = np.indices(shape) / np.array(shape)[:, None, None]
        self._body_mask = rows > 1 - scenario.body_fraction * (1 - 1.5 * (columns - 0.5) ** 2)
        self._body_texture = np.exp(3 * cv2.GaussianBlur(rng.standard_normal(shape, dtype=np.float32), (0, 0), 2.5))

    def __len__(self) -> int:
        return len(self.times_s)

    def __iter__(self) -> Iterator[tuple[Frame, Array]]:
        rng = np.random.default_rng([self.scenario.seed, 1])
        metered_radiance = 0.0
        for time_s, stamp_ns, pose in zip(self.times_s, self.stamps_ns, self.ground_truth, strict=True):
            radiance = self._integrate_exposure(time_s)
            mean_radiance = float(radiance.mean())
            metered_radiance = 0.8 * metered_radiance + 0.2 * mean_radiance if metered_radiance else mean_radiance
            if rng.random() < self.scenario.flicker:
                metered_radiance *= rng.choice([0.4, 2.5])
            radiance[self._body_mask] = 0.6 * mean_radiance * self._body_texture[self._body_mask]
            yield Frame(stamp_ns, self.scenario.sensor.capture_image(rng, radiance, metered_radiance)), pose

    def interpolate_pose(self, times_s: Array | float) -> Array:
        """Return the base's ground-truth poses (..., 3) at `times_s`, counted from the first frame."""
        return np.stack([np.interp(times_s, self._trajectory_times_s, axis) for axis in self._trajectory.T], axis=-1)

    def _build_scene(self, rng: np.random.Generator) -> Scene:
        scenario = self.scenario
        times_s = self._trajectory_times_s[::ROUTE_DECIMATION]
        camera_poses = se2.compose_poses(self._trajectory[::ROUTE_DECIMATION], self.mount.base_from_level * [1, 1, 0])
        margin = np.array([6.0 if scenario.indoors else 70.0, 0, 0])
        route = np.vstack(
            [se2.compose_poses(camera_poses[0], -margin), camera_poses, se2.compose_poses(camera_poses[-1], margin)]
        )
        if scenario.environment:
            texture_bank = create_randomized_bank(TEXTURE_SEED)
            scene = build_randomized_scene(rng, scenario.environment, route, self.mount.height_m, texture_bank)
        else:
            build_scene = worlds.build_indoor_scene if scenario.indoors else worlds.build_outdoor_scene
            scene = build_scene(rng, route, self.mount.height_m, textures.create_texture_bank(TEXTURE_SEED))
        ground = scene.ground_material
        if scenario.floor_gloss is not None:
            ground[GLOSS] = scenario.floor_gloss
        if scenario.floor_contrast is not None:
            ground[CONTRAST_COLUMNS] *= scenario.floor_contrast / ground[MAIN_LAYER + CONTRAST]
        clearance_m = worlds.compute_clearance(self.mount.height_m, indoors=False)
        scene = obstacles.remove_colliding_boxes(scene, times_s, camera_poses[:, :2], clearance_m)
        if not scenario.obstacle:
            return scene
        return obstacles.add_obstacle(scenario.obstacle, scene, rng, times_s[-1], scenario.segments[0].forward)

    def _compute_camera_pose(self, time_s: float) -> tuple[Array, Array]:
        """Return the camera's position, and the rotation `world_from_level`."""
        mount = self.mount
        x, y, yaw = pose = self.interpolate_pose(time_s)
        increment = (self.interpolate_pose(time_s + TIME_STEP_S) - pose) / [mount.height_m, mount.height_m, 1]
        activity = math.tanh(np.linalg.norm(increment) / TIME_STEP_S * 2)
        oscillations = np.sin(self._noise_frequencies * time_s + self._noise_phases).sum(axis=1)
        roll, pitch, heave = oscillations * activity * math.radians(self.scenario.attitude_noise_deg) / 2**0.5
        z = heave * mount.height_m / 2
        if self.scenario.obstacle == obstacles.Obstacle.RAMP:
            wheelbase_m = WHEELBASE_HEIGHTS * mount.height_m
            rear_z, front_z = np.interp(x + np.array([0, wheelbase_m]), obstacles.RAMP_X, obstacles.RAMP_Z)
            z += rear_z
            pitch -= math.atan2(front_z - rear_z, wheelbase_m)
        world_from_base = rotations.from_angles(roll, pitch, yaw)
        position = np.array([x, y, z]) + world_from_base @ [mount.x_m, mount.y_m, mount.height_m]
        return position, world_from_base @ rotations.from_angles(0.0, 0.0, mount.yaw)

    def _render_rays(self, time_s: float, rays: Array) -> Array:
        position, world_from_level = self._compute_camera_pose(time_s)
        return self.scene.render_image(position, rays @ world_from_level.T, np.ones(rays.shape[:2], bool), time_s)

    def _render_readout(self, time_s: float) -> Array:
        """Render bands of rows at successive times; `time_s` is that of the middle row."""
        readout_s = self.scenario.readout_s
        bands = np.array_split(self._rays, SHUTTER_BAND_COUNT if readout_s else 1)
        delays_s = (np.arange(len(bands)) - (len(bands) - 1) / 2) / len(bands) * readout_s
        return np.vstack([self._render_rays(time_s + delay, band) for delay, band in zip(delays_s, bands, strict=True)])

    def _integrate_exposure(self, time_s: float) -> Array:
        """Return the mean radiance over an exposure that is centred on `time_s`."""
        exposure_s = self.scenario.exposure_s
        sample_count = self.scenario.exposure_sample_count
        offsets_s = np.linspace(-0.5, 0.5, sample_count) * exposure_s if exposure_s else np.zeros(1)
        return np.asarray(np.mean([self._render_readout(time_s + offset_s) for offset_s in offsets_s], axis=0))
