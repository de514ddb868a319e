"""Motion blur and rolling shutter on panoramas, as warps along the image velocity.

A pixel p that is read at time tau(p) shows the global-shutter image at p - tau(p) v(p), with v in pixels per second.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.utils.arrays import Array

MAX_STREAK_PX = 28  # during one exposure or readout
MAX_TAP_COUNT = 14
INVERSION_ITERATION_COUNT = 3
_PIXELS = panorama.compute_cell_centres().astype(np.float32)


def _sample_image(image: Array, pixels: Array) -> Array:
    return cv2.remap(image, pixels.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True)
class ShutterWarp:
    """One frame's displacement fields (rows, columns, 2), in pixels."""

    readout_offsets: Array  # from a pixel to its position in the global-shutter image
    streaks: Array  # the image motion during the exposure

    @classmethod
    def from_velocity(
        cls, cell_velocities: Array, row_offsets: Array, readout_s: float, exposure_s: float
    ) -> "ShutterWarp":
        """`cell_velocities` (h, w, 2) are in pixels per second, and `row_offsets` in fractions of `readout_s`."""
        speeds = np.linalg.norm(cell_velocities, axis=-1, keepdims=True)
        limited = cell_velocities / np.maximum(speeds * max(readout_s, exposure_s) / MAX_STREAK_PX, 1)
        velocities = cv2.resize(limited.astype(np.float32), (panorama.COLUMNS, panorama.ROWS))
        return cls(-np.float32(readout_s) * row_offsets[..., None] * velocities, np.float32(exposure_s) * velocities)

    def compute_margin(self, mask: Array) -> int:
        """Return how many pixels beyond `mask` `warp_image` reads."""
        return int((np.abs(self.readout_offsets) + np.abs(self.streaks) / 2)[mask].max()) + 1

    def warp_image(self, radiance: Array, mask: Array) -> Array:
        """Average the global-shutter `radiance` along each pixel's streak."""
        tap_count = min(int(np.abs(self.streaks[mask]).max() + 1.7), MAX_TAP_COUNT)
        centres = _PIXELS + self.readout_offsets
        fractions = ((np.arange(tap_count) + 0.5) / tap_count - 0.5).astype(np.float32)
        return np.asarray(np.mean([_sample_image(radiance, centres + f * self.streaks) for f in fractions], axis=0))

    def map_to_global_shutter(self, pixels: Array) -> Array:
        return np.asarray(pixels + _sample_image(self.readout_offsets, pixels))

    def map_to_rolling_shutter(self, global_pixels: Array) -> Array:
        """Invert `map_to_global_shutter` by fixed-point iteration."""
        pixels = global_pixels
        for _ in range(INVERSION_ITERATION_COUNT):
            pixels = global_pixels - _sample_image(self.readout_offsets, pixels)
        return pixels
