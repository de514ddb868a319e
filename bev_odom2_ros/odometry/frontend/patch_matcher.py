"""The front end's interface: selects a keyframe's patches, predicts where they are, and returns matches."""

from typing import NamedTuple

import cv2
import numpy as np

from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.geometry.virtual_camera import PYRAMID_LEVEL_COUNT, VirtualCamera
from bev_odom2_ros.odometry.frontend.config import FrontendConfig
from bev_odom2_ros.odometry.frontend.flat_field import FlatField
from bev_odom2_ros.odometry.frontend.patch_selector import select_patches
from bev_odom2_ros.odometry.frontend.patch_tracker import (
    PATCH_MARGIN,
    PATCH_WIDTH,
    SKIP_LEVEL,
    PatchQueries,
    track_patches,
)
from bev_odom2_ros.odometry.frontend.patch_warps import compute_row_phases, compute_warps
from bev_odom2_ros.odometry.frontend.static_mask import StaticPixelMask
from bev_odom2_ros.odometry.types import CameraMotion, Keyframe, Landmarks, Matches, ProcessedFrame
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel


class PatchSearch(NamedTuple):
    """The initial state of the search for each of a keyframe's n landmarks."""

    pixels: Array  # (n, 2) predicted in the current frame
    inverse_ranges: Array  # (n,)
    start_levels: Array  # (n,) pyramid levels, or SKIP_LEVEL


class PatchMatcher:
    def __init__(self, camera: VirtualCamera, flat_field: FlatField, config: FrontendConfig) -> None:
        self._camera = camera
        self._config = config
        self._static_mask = StaticPixelMask(camera, config.static_mask)
        self._flat_field = flat_field
        self._max_levels = _compute_max_levels(camera, config.tracker.max_patch_angle)
        self._valid_mask = self._max_levels != SKIP_LEVEL

    def create_keyframe(self, frame: ProcessedFrame, tracked: Landmarks) -> Keyframe:
        valid_mask = self._valid_mask & self._static_mask.scene_mask
        landmarks = select_patches(frame.tracking_pyramid[0], valid_mask, tracked, self._config.selector)
        return Keyframe(frame, landmarks, self._camera.compute_rays(landmarks.pixels))

    def update_fixed_patterns(self, keyframe: Keyframe, frame: ProcessedFrame, distance_heights: float) -> None:
        """Learn what does not move in the image, from a new keyframe `frame`."""
        self._flat_field.update_pattern(frame.pyramid, distance_heights)
        previous, current = keyframe.frame.tracking_pyramid, frame.tracking_pyramid
        self._static_mask.update_mask(previous, current, distance_heights)

    def detect_lens_pattern(self, keyframe: Keyframe, frame: ProcessedFrame, image_motion: float) -> bool:
        """Return whether the ground has changed by more than `image_motion` radians; if so, learn from `frame`."""
        pyramids = keyframe.frame.tracking_pyramid, frame.tracking_pyramid
        has_changed = self._static_mask.has_ground_changed(*pyramids, image_motion * self._camera.pinhole.fx)
        if has_changed:
            self._flat_field.update_pattern(frame.pyramid, self._config.flat_field.sample_distance)
        return has_changed

    def predict_from_flow(self, keyframe: Keyframe, motion: CameraMotion, flow_map: Array) -> PatchSearch:
        """Take positions from the network's `flow_map`, and inverse ranges by triangulation with `motion`."""
        current_rays = panorama.compute_rays(keyframe.panorama_pixels + sample_network_map(keyframe, flow_map))
        rotated_rays = current_rays @ motion.rotation.T
        baselines = motion.translation - rotated_rays * (rotated_rays @ motion.translation)[:, None]
        parallax = np.einsum("ni,ni->n", keyframe.rays, baselines)
        inverse_ranges = parallax / (np.einsum("ni,ni->n", baselines, baselines) + 1e-4)
        inverse_ranges = np.clip(inverse_ranges, 0, self._config.tracker.max_flow_inverse_range)
        pixels = self._camera.project_points(current_rays)
        return self._create_search(pixels, inverse_ranges, self._config.tracker.guided_start_level)

    def predict_from_landmarks(self, keyframe: Keyframe, motion: CameraMotion, is_wide: bool) -> PatchSearch:
        """Search from the coarsest level if `is_wide`; a landmark of unknown range is assumed to be on the ground."""
        defaults = np.maximum(-keyframe.rays @ motion.ground_normal, self._config.tracker.default_inverse_range)
        inverse_ranges = np.where(keyframe.landmarks.inverse_ranges > 0, keyframe.landmarks.inverse_ranges, defaults)
        pixels = self._transfer_landmarks(keyframe, inverse_ranges, motion)
        return self._create_search(
            pixels, inverse_ranges, PYRAMID_LEVEL_COUNT - 1 if is_wide else self._config.tracker.guided_start_level
        )

    def predict_from_solution(
        self, keyframe: Keyframe, motion: CameraMotion, inverse_ranges: Array, inliers: Matches
    ) -> PatchSearch:
        """Search a solution's sharp inliers where they were found, and the other landmarks where it predicts them."""
        pixels = self._transfer_landmarks(keyframe, inverse_ranges, motion)
        search = self._create_search(pixels, inverse_ranges, self._config.tracker.guided_start_level)
        sharp = inliers.select_rows(inliers.levels == 0)
        search.pixels[sharp.indices] = sharp.pixels
        search.start_levels[sharp.indices] = 0
        return search

    def match_patches(
        self, keyframe: Keyframe, frame: ProcessedFrame, motion: CameraMotion, search: PatchSearch, is_ground: Array
    ) -> Matches:
        """Track the landmarks, each warped by `motion`: as ground where `is_ground`, else at its inverse range."""
        ground_inverse_ranges = np.maximum(-keyframe.rays @ motion.ground_normal, 0)
        inverse_ranges = np.where(is_ground, ground_inverse_ranges, search.inverse_ranges)
        warps = compute_warps(self._camera, keyframe.rays, motion, inverse_ranges, is_ground)
        source_pixels = keyframe.landmarks.pixels
        max_levels = np.minimum(self._get_max_levels(source_pixels), self._get_max_levels(search.pixels))
        queries = PatchQueries(source_pixels, search.pixels, warps, search.start_levels, max_levels)
        config = self._config
        source, target = keyframe.frame.tracking_pyramid, frame.tracking_pyramid
        tracked = track_patches(source, target, queries, config.tracker, config.match_noise)
        indices = np.flatnonzero((tracked.levels != SKIP_LEVEL) & (self._get_max_levels(tracked.pixels) != SKIP_LEVEL))
        _, _, rays_up = keyframe.rays.T
        may_be_cloud = (rays_up > config.match_noise.min_cloud_elevation) & (
            inverse_ranges < config.match_noise.max_cloud_inverse_range
        )
        tracked.whitening[may_be_cloud] /= config.match_noise.cloud_sigma_gain
        return Matches(indices, source_pixels[indices], *(column[indices] for column in tracked))

    def _create_search(self, pixels: Array, inverse_ranges: Array, start_level: int) -> PatchSearch:
        start_levels = np.where(self._get_max_levels(pixels) == SKIP_LEVEL, SKIP_LEVEL, start_level)
        return PatchSearch(pixels, inverse_ranges, start_levels)

    def _get_max_levels(self, pixels: Array) -> Array:
        levels = np.empty(len(pixels), int)
        _sample_levels(self._max_levels, np.ascontiguousarray(pixels), levels)
        return levels

    def _transfer_landmarks(self, keyframe: Keyframe, inverse_ranges: Array, motion: CameraMotion) -> Array:
        """Return the landmarks' pixels (n, 2) in the current frame, each at its own row's time."""
        points = keyframe.rays - inverse_ranges[:, None] * motion.translation
        points += compute_row_phases(self._camera, keyframe.landmarks.pixels)[:, None] * (
            points @ np.cross(motion.wobble, -np.eye(3))
        )
        flow = self._camera.project_points(points @ motion.rotation) - keyframe.landmarks.pixels
        delays = np.clip(motion.readout_ratio * flow[:, 1:] / self._camera.pinhole.height, -0.5, 0.5)
        return np.asarray(keyframe.landmarks.pixels + flow / (1 - delays))


def _compute_max_levels(camera: VirtualCamera, max_patch_angle: float) -> Array:
    """Return, per pixel, the coarsest level on which a patch there lies within the camera's mask, or SKIP_LEVEL."""
    padded = np.pad(camera.mask, 1).astype(np.uint8)
    margins = cv2.distanceTransform(padded, cv2.DIST_C, 3)[1:-1, 1:-1]
    levels = np.where(margins > PATCH_MARGIN, 0, SKIP_LEVEL).astype(np.int8)
    for level in range(1, PYRAMID_LEVEL_COUNT):
        if PATCH_WIDTH * 2**level <= max_patch_angle * camera.pinhole.fx:
            levels[margins > PATCH_WIDTH / 2 * 2**level] = level
    return levels


def sample_network_map(keyframe: Keyframe, cells: Array) -> Array:
    """Interpolate one of the network's maps (channels, rows, columns) at each landmark: (n, channels)."""
    positions = ((keyframe.panorama_pixels[None] + 0.5) / panorama.CELL_SIZE_PX - 0.5).astype(np.float32)
    samples = [cv2.remap(plane, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for plane in cells]
    return np.stack(samples, axis=-1).reshape(-1, len(cells))


@compile_kernel
def _sample_levels(level_map: Array, pixels: Array, levels: Array) -> None:
    height, width = level_map.shape
    for n in range(len(pixels)):
        x, y = pixels[n, 0] + 0.5, pixels[n, 1] + 0.5
        levels[n] = level_map[int(y), int(x)] if 0 <= x < width and 0 <= y < height else SKIP_LEVEL
