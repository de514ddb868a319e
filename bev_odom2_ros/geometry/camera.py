"""The intrinsics of a real camera."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.utils.arrays import Array

MIN_SIDE, MAX_SIDE = 64, 8192
COEFFICIENT_COUNTS = {"plumb_bob": (0, 4, 5, 8, 12, 14), "equidistant": (4,)}


@dataclass(frozen=True)
class Camera:
    """Pixel centres are at integer coordinates. `plumb_bob` covers ROS's rational model too."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    lens: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        size = f"{self.width} x {self.height}"
        if self.fx == 0 or self.fy == 0:
            raise CalibrationError(
                "the camera is uncalibrated (its focal length is 0): calibrate it, or give a calibration file"
            )
        if not all(MIN_SIDE <= side <= MAX_SIDE for side in (self.width, self.height)):
            raise CalibrationError(
                f"the calibration is for {size} pixels; each side must be from {MIN_SIDE} to {MAX_SIDE}"
            )
        if not (0.1 < self.fx / self.width < 10 and 0.4 < self.fy / self.fx < 2.5):
            raise CalibrationError(
                f"focal lengths of {self.fx:g} and {self.fy:g} pixels are not plausible for a {size} image"
            )
        if not (0.05 < self.cx / self.width < 0.95 and 0.05 < self.cy / self.height < 0.95):
            raise CalibrationError(
                f"a principal point at ({self.cx:g}, {self.cy:g}) is not plausible for a {size} image"
            )
        if self.lens not in COEFFICIENT_COUNTS:
            raise CalibrationError(
                f"distortion model {self.lens!r} is not supported: use plumb_bob, rational_polynomial or equidistant"
            )
        if len(self.distortion) not in COEFFICIENT_COUNTS[self.lens] or not all(map(math.isfinite, self.distortion)):
            raise CalibrationError(f"{list(self.distortion)} are not valid {self.lens} distortion coefficients")

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @property
    def is_pinhole(self) -> bool:
        return self.lens == "plumb_bob" and not any(self.distortion)

    @property
    def calibration_warning(self) -> str:
        """A message if the calibration is valid but suspicious, or an empty string."""
        if max(abs(self.cx / self.width - 0.5), abs(self.cy / self.height - 0.5)) < 0.2:
            return ""
        return f"the principal point of {self} is far off centre: was it calibrated at this size and binning?"

    def __str__(self) -> str:
        lens = "no distortion" if self.is_pinhole else self.lens
        return f"{self.width} x {self.height}, f {self.fx:.1f}, centre ({self.cx:.1f}, {self.cy:.1f}), {lens}"

    def scale_image(self, factor: float, width: int, height: int) -> "Camera":
        """Return the camera after resizing by `factor` and cropping to `width` x `height` at the top left."""
        cx, cy = (self.cx + 0.5) * factor - 0.5, (self.cy + 0.5) * factor - 0.5
        return replace(self, width=width, height=height, fx=self.fx * factor, fy=self.fy * factor, cx=cx, cy=cy)

    def fit_to_size(self, width: int, height: int) -> "Camera":
        """Adapt to resized images. Another aspect ratio implies an unknown crop, and is rejected."""
        if (width, height) == (self.width, self.height):
            return self
        if abs(self.height * width / self.width - height) >= 1:
            raise CalibrationError(
                f"the images are {width} x {height} but the calibration is for {self.width} x {self.height}: "
                "calibrate at the size in use"
            )
        return self.scale_image(width / self.width, width, height)
