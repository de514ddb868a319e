"""A local east-north-up frame on WGS-84. Unlike UTM, it has no zone boundaries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymap3d
from pymap3d import rcurve

from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class Datum:
    """The frame's origin, in degrees and metres."""

    latitude: float
    longitude: float
    altitude: float = 0.0

    def to_local(self, latitude: Array | float, longitude: Array | float, altitude: Array | float) -> Array:
        """Return east, north and up (..., 3)."""
        return np.stack(
            pymap3d.geodetic2enu(latitude, longitude, altitude, self.latitude, self.longitude, self.altitude), axis=-1
        )

    def to_plane(self, latitude: float, longitude: float) -> Array:
        """Return east and north at the datum's altitude, because a fix's altitude is noisy or absent."""
        return self.to_local(latitude, longitude, self.altitude)[:2]

    def from_plane(self, east: float, north: float) -> tuple[float, float]:
        """The inverse of `to_plane`, to a few millimetres within 100 km."""
        transverse_radius, meridian_radius = self._curvature_radii
        up = -(east**2 / transverse_radius + north**2 / meridian_radius) / 2
        latitude, longitude, _ = pymap3d.enu2geodetic(east, north, up, self.latitude, self.longitude, self.altitude)
        return float(latitude), float(longitude)

    @cached_property
    def _curvature_radii(self) -> tuple[float, float]:
        return rcurve.transverse(self.latitude) + self.altitude, rcurve.meridian(self.latitude) + self.altitude
