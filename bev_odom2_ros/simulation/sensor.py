"""The image formation model: exposure, defocus, a gamma response and Gaussian noise."""

from dataclasses import dataclass

import cv2
import numpy as np

from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class Sensor:
    gain: float = 1.0  # 1 maps the metered radiance to mid grey
    gamma: float = 0.7
    blur_px: tuple[float, float] = (0.5, 0.5)  # Gaussian sigma in x and y
    noise: float = 1.5  # standard deviation in grey levels

    def capture_image(self, rng: np.random.Generator, radiance: Array, metered_radiance: float) -> Array:
        """Convert linear `radiance` to an 8-bit image that is exposed for `metered_radiance`."""
        exposure = np.minimum(radiance * np.float32(0.35 * self.gain / metered_radiance), 1.5)
        sigma_x, sigma_y = self.blur_px
        blurred = cv2.GaussianBlur(exposure, (0, 0), sigma_x, sigmaY=sigma_y)
        noise = self.noise * rng.standard_normal(radiance.shape, dtype=np.float32)
        return np.asarray(np.clip(255 * blurred**self.gamma + noise + 0.5, 0, 255).astype(np.uint8))
