"""Resamples a real camera's image into the estimator's two inputs."""

import math
from dataclasses import replace

import cv2
import numpy as np

from bev_odom2_ros.core.errors import CalibrationError, FrameError
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.utils.arrays import Array

MAX_PIXELS = 320_000  # larger images are downsampled by an integer factor, which is fast and exact
PYRAMID_LEVEL_COUNT = 4
MIN_GROUND_FRACTION = 0.02  # of the panorama's pixels below the horizon


class VirtualCamera:
    """Makes an undistorted pinhole pyramid for the refinement and a panorama for the network."""

    def __init__(self, camera: Camera, mount: Mount, mask: Array | None = None) -> None:
        """`mask` is of the camera's size, and true where the image shows the world."""
        self.camera = camera
        self._downsampling = math.ceil(math.sqrt(camera.width * camera.height / MAX_PIXELS))
        downsampled = camera.scale_image(
            1 / self._downsampling, camera.width // self._downsampling, camera.height // self._downsampling
        )
        self.pinhole = replace(downsampled, lens="plumb_bob", distortion=())
        self._undistortion_maps = None
        if not downsampled.is_pinhole:
            lens = cv2.fisheye if downsampled.lens == "equidistant" else cv2
            shape = downsampled.width, downsampled.height
            self._undistortion_maps = lens.initUndistortRectifyMap(
                downsampled.matrix, np.array(downsampled.distortion), np.eye(3), downsampled.matrix, shape, cv2.CV_32FC1
            )
        self.pixel_from_level = self.pinhole.matrix @ mount.level_from_optical.T
        self.level_from_pixel = np.linalg.inv(self.pixel_from_level)

        if mask is None:
            mask = np.ones((camera.height, camera.width), bool)
        if mask.shape != (camera.height, camera.width):
            raise CalibrationError(
                f"the mask is {mask.shape[1]} x {mask.shape[0]} but the images are {camera.width} x {camera.height}"
            )
        self.mask = self.rectify_image(mask.astype(np.uint8) * 255) == 255

        # Supersampling by 2, from the pyramid level nearest to that resolution, avoids aliasing.
        self._panorama_level = int(
            np.clip(round(math.log2(downsampled.fx * panorama.RADIANS_PER_PIXEL / 2)), 0, PYRAMID_LEVEL_COUNT - 1)
        )
        pixels = self.project_points(panorama.compute_rays(panorama.compute_cell_centres(0.5))).astype(np.float32)
        coverage = cv2.remap(self.mask.astype(np.float32), pixels, None, cv2.INTER_LINEAR)
        self.panorama_mask = (_downsample_by_two(coverage) > 0.999).astype(np.float32)
        if self.panorama_mask[math.ceil(panorama.HORIZON_ROW) :].mean() < MIN_GROUND_FRACTION:
            raise CalibrationError(
                f"the camera sees no ground with this mask and mount ({mount}); pitch is positive downwards"
            )
        rows = np.flatnonzero(self.panorama_mask.any(axis=1))
        self._visible_rows = slice(rows[0], rows[-1] + 1)
        self._panorama_map = pixels[2 * rows[0] : 2 * rows[-1] + 2] / 2**self._panorama_level

    def compute_rays(self, pixels: Array) -> Array:
        """Unit rays (n, 3) in level axes through pixels (n, 2) of the pinhole image."""
        rays = pixels @ self.level_from_pixel[:, :2].T + self.level_from_pixel[:, 2]
        return np.asarray(rays / np.sqrt(np.einsum("...i,...i", rays, rays))[..., None])

    def project_points(self, points: Array) -> Array:
        """The inverse of `compute_rays`. Points behind the camera project far outside the image."""
        scaled = points @ self.pixel_from_level.T
        return np.where(scaled[..., 2:] > 1e-2, scaled[..., :2] / np.maximum(scaled[..., 2:], 1e-2), -1e4)

    def rectify_image(self, image: Array) -> Array:
        if self._downsampling > 1:
            width, height = self.pinhole.width, self.pinhole.height
            cropped = image[: height * self._downsampling, : width * self._downsampling]
            image = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
        if self._undistortion_maps is not None:
            image = cv2.remap(image, self._undistortion_maps[0], self._undistortion_maps[1], cv2.INTER_LINEAR)
        return image

    def build_pyramid(self, image: Array) -> tuple[Array, ...]:
        """Return the Gaussian pyramid of the rectified image, as float32."""
        shape = self.camera.height, self.camera.width
        if image.shape not in (shape, (*shape, 3)) or image.dtype != np.uint8:
            raise FrameError(
                f"the image is {image.dtype} of shape {image.shape}, not 8-bit grey or RGB of shape {shape}"
            )
        levels: list[Array] = [
            self.rectify_image(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).astype(np.float32)
        ]
        while len(levels) < PYRAMID_LEVEL_COUNT:
            levels.append(cv2.pyrDown(levels[-1]))
        return tuple(levels)

    def render_panorama(self, pyramid: tuple[Array, ...]) -> Array:
        supersampled = cv2.remap(
            pyramid[self._panorama_level], self._panorama_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        result = self.panorama_mask.copy()
        result[self._visible_rows] *= _downsample_by_two(supersampled)
        return result


def _downsample_by_two(image: Array) -> Array:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
