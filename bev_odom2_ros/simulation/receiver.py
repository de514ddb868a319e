"""A simulated GNSS receiver."""

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.utils.arrays import Array


def simulate_fixes(
    rng: np.random.Generator,
    datum: Datum,
    stamps_s: Array,
    antenna_positions: Array,
    rate_hz: float = 5.0,
    sigma_m: float = 0.5,
) -> list[Fix]:
    """Return fixes with white noise. `antenna_positions` (n, 2) are east and north of `datum`, at `stamps_s`."""
    times_s = np.arange(stamps_s[0], stamps_s[-1], 1 / rate_hz)
    positions = np.column_stack([np.interp(times_s, stamps_s, axis) for axis in antenna_positions.T])
    positions += rng.normal(0, sigma_m, positions.shape)
    return [
        Fix(round(time_s * NS_PER_S), *datum.from_plane(*position), datum.altitude, sigma_m)
        for time_s, position in zip(times_s.tolist(), positions, strict=True)
    ]
