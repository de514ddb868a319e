"""A second track through the fixes that fail the gate. If they are consistent, it replaces the first."""

import copy

from bev_odom2_ros.gnss.filter_bank import GATE_SIGMAS, FilterBank
from bev_odom2_ros.gnss.state_space import FixObservation

PRIOR_FAULT_PROBABILITY = 0.1
MAX_MISS_RATIO = 0.2
# The confirmation time depends on what explains the disagreement: an odometry error or drift, a multipath offset,
# or neither. A longer one never exceeds the time for which the first track has been nominal.
DRIFT_SIGMAS, DRIFT_FRACTION, MAX_MULTIPATH_OFFSET_M = 7.0, 0.1, 50.0
ODOMETRY_CONFIRMATION_S, MULTIPATH_CONFIRMATION_S, MAX_CONFIRMATION_S = 3.0, 20.0, 60.0


class CandidateTrack:
    def __init__(
        self, filters: FilterBank, observation: FixObservation, dead_reckoning_m: float, support_s: float
    ) -> None:
        """Start at `observation`. `filters` is the first track, which has fused no fix for `dead_reckoning_m`."""
        offset_m, sigmas = filters.evaluate_fix(observation)
        if sigmas < DRIFT_SIGMAS or offset_m < DRIFT_FRACTION * dead_reckoning_m:
            confirmation_s = ODOMETRY_CONFIRMATION_S
        elif offset_m < MAX_MULTIPATH_OFFSET_M:
            confirmation_s = MULTIPATH_CONFIRMATION_S
        else:
            confirmation_s = MAX_CONFIRMATION_S
        self._confirmation_s = min(confirmation_s, max(support_s, ODOMETRY_CONFIRMATION_S))
        self._hit_count = 0
        self._miss_count = 0
        self.support_s = 0.0
        self.filters = copy.deepcopy(filters)
        self.filters.raise_fault_probability(PRIOR_FAULT_PROBABILITY)
        self.filters.reset_position(observation)

    @property
    def contradicts_odometry(self) -> bool:
        """Whether the fixes disagree with the shape of the odometry's path, which a constant offset does not."""
        return self._hit_count > 2 and self.filters.fault_probability > 0.5

    @property
    def is_confirmed(self) -> bool:
        return self._hit_count > 1 and self.support_s >= self._confirmation_s

    def fuse_fix(self, observation: FixObservation, period_s: float) -> bool:
        """Return False once too many fixes have failed this track's gate."""
        _, sigmas = self.filters.evaluate_fix(observation)
        if sigmas > GATE_SIGMAS and self._hit_count > 0:  # the second fix initialises the velocity
            self._miss_count += 1
        else:
            self.filters.fuse_fix(observation, period_s)
            self._hit_count += 1
            self.support_s += period_s
        if self.contradicts_odometry:
            self._confirmation_s = min(self._confirmation_s, ODOMETRY_CONFIRMATION_S)
        return self._miss_count <= MAX_MISS_RATIO * self._hit_count
