"""Rejects fixes that are unusable by themselves, before they reach the filter."""

import math
from enum import Enum

from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.gnss.settings import GnssSettings

MIN_SIGMA_M = 0.005
INFLATED_SIGMA_RATIO, MIN_INFLATED_SIGMA_M = 5.0, 3.0  # a sigma above both, the first relative to the baseline
BASELINE_GAIN, PERIOD_GAIN = 0.002, 0.2
MIN_FROZEN_DISTANCE_M = 1.0
MIN_TIMEOUT_S, TIMEOUT_PERIODS = 1.0, 2.5


class RejectionReason(Enum):
    """Why a fix was not fused. The values are shown to the user."""

    NO_FIX = "the receiver reports no fix"
    SIGMA_ABOVE_LIMIT = "the standard deviation of the fixes exceeds max_sigma"
    INFLATED_COVARIANCE = f"the standard deviation of the fixes exceeds {INFLATED_SIGMA_RATIO:g} times its baseline"
    FROZEN_POSITION = "the receiver repeats one position while the odometry moves"
    STAMP_AHEAD = "clock offset: the stamps of the fixes are ahead of the odometry's"
    STAMP_BEHIND = "clock offset: the stamps of the fixes are more than 3 s behind the odometry's"
    OUTLIER = "the fixes fail the innovation test against the odometry"


class FixValidator:
    def __init__(self, settings: GnssSettings) -> None:
        self.period_s = 1.0
        self.is_repeated = False  # the last fix has the position of the one before, so it adds no information
        self._settings = settings
        self._baseline_sigma_m = math.inf
        self._last_fix: Fix | None = None
        self._path_length_at_change_m = 0.0

    @property
    def timeout_s(self) -> float:
        """The time without a usable fix that counts as an outage."""
        return max(MIN_TIMEOUT_S, TIMEOUT_PERIODS * self.period_s)

    def get_sigma(self, fix: Fix) -> float:
        return max(fix.sigma_m, MIN_SIGMA_M) if fix.sigma_m > 0 else self._settings.default_sigma

    def validate_fix(self, fix: Fix, path_length_m: float) -> RejectionReason | None:
        """Call once per fix, with the odometry's path length. Return None if the fix is usable."""
        previous, self._last_fix = self._last_fix, fix
        if previous is not None:
            self.is_repeated = (fix.latitude, fix.longitude) == (previous.latitude, previous.longitude)
            interval_s = (fix.stamp_ns - previous.stamp_ns) / NS_PER_S
            if interval_s > 0:
                self.period_s += PERIOD_GAIN * (min(interval_s, 2 * self.period_s) - self.period_s)
        if not self.is_repeated:
            self._path_length_at_change_m = path_length_m
        if not fix.is_valid:
            return RejectionReason.NO_FIX
        sigma_m = self.get_sigma(fix)
        if sigma_m >= self._settings.max_sigma:
            return RejectionReason.SIGMA_ABOVE_LIMIT
        baseline_m = self._baseline_sigma_m
        if baseline_m > INFLATED_SIGMA_RATIO * sigma_m:
            self._baseline_sigma_m = sigma_m
        else:
            self._baseline_sigma_m *= (sigma_m / baseline_m) ** BASELINE_GAIN
        if sigma_m > max(INFLATED_SIGMA_RATIO * baseline_m, MIN_INFLATED_SIGMA_M):
            return RejectionReason.INFLATED_COVARIANCE
        if path_length_m - self._path_length_at_change_m > max(MIN_FROZEN_DISTANCE_M, sigma_m):
            return RejectionReason.FROZEN_POSITION
        return None
