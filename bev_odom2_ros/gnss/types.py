"""The output of the GNSS fusion."""

import math
from dataclasses import dataclass
from enum import Enum

from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.utils.arrays import Array


class Mode(str, Enum):
    WAITING = "waiting"  # the heading has not been observed yet
    GNSS = "gnss"
    DEAD_RECKONING = "dead_reckoning"
    RECOVERING = "recovering"
    EXPIRED = "expired"


@dataclass(frozen=True)
class GnssEstimate:
    """The base in the map frame, whose axes are east and north at the datum."""

    stamp_ns: int
    pose: Array  # x, y, yaw
    covariance: Array  # (3, 3)
    datum: Datum
    mode: Mode
    lateral_bound_m: float  # 95 % bound of the lateral error
    outage_s: float

    def compute_coordinates(self) -> tuple[float, float]:
        """Return the latitude and longitude in degrees."""
        return self.datum.from_plane(*self.pose[:2])

    @property
    def sigma_m(self) -> float:
        """The position's standard deviation per axis."""
        return math.sqrt((self.covariance[0, 0] + self.covariance[1, 1]) / 2)
