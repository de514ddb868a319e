"""Samples frame pairs from a sequence, without enumerating them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.inference.presets import MAX_INTERVAL_S
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.full_size.variants import VARIANTS
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_function

MIN_TURNING_FRAME_COUNT = 20  # with fewer, the turning fraction shrinks in proportion, to prevent overfitting
TOLERANCE = 1e-9  # `_has_target_frame` and NumPy round differently


@dataclass(frozen=True)
class PairRule:
    max_interval_s: float  # the next frame is a candidate at any interval
    max_baseline: float  # camera heights
    turning_yaw_range: tuple[float, float]  # radians; no pair exceeds the upper bound
    turning_fraction: float
    prefers_short_intervals: bool = False  # weight candidates by 1 / interval

    @classmethod
    def from_network_config(cls, config: NetworkConfig) -> "PairRule":
        """Return the paper's rule for a full-size network, or one within `lite`'s smaller correlation windows."""
        if config.camera:
            max_baseline = VARIANTS[config.preset].max_baseline_m / config.camera.height_m
            rule = cls(60.0, max_baseline, (math.radians(15), math.radians(45)), 0.7)
        else:
            rule = cls(MAX_INTERVAL_S, 2.5, (math.radians(2), math.radians(19)), 0.3, prefers_short_intervals=True)
        if not config.flags.rotation_sampling:
            rule = replace(rule, turning_fraction=0.0)
        if not config.flags.mixed_rates:
            rule = replace(rule, max_interval_s=0.0)
        return rule


@compile_function
def _has_target_frame(
    poses: Array,
    end_indices: Array,
    path_lengths: Array,
    total_yaws: Array,
    max_baseline: float,
    min_yaw: float,
    max_yaw: float,
) -> Array:
    """Return whether each frame has a later one before its end index, within `max_baseline` and the yaw range."""
    has_target = np.zeros(len(poses), np.bool_)
    for i in range(len(poses)):
        j = i + 1
        while j < end_indices[i] and not has_target[i]:
            excess_baseline = math.hypot(poses[j, 0] - poses[i, 0], poses[j, 1] - poses[i, 1]) - max_baseline
            yaw = abs((poses[j, 2] - poses[i, 2] + math.pi) % (2 * math.pi) - math.pi)
            has_target[i] = excess_baseline <= 0 and min_yaw <= yaw <= max_yaw
            # By the triangle inequality, no frame qualifies before the path or the yaw has grown by the violation.
            excess_yaw = max(min_yaw - yaw, yaw - max_yaw)
            baseline_skip = np.searchsorted(path_lengths[j : end_indices[i]], path_lengths[j] + excess_baseline)
            yaw_skip = np.searchsorted(total_yaws[j : end_indices[i]], total_yaws[j] + excess_yaw)
            j += max(1, baseline_skip, yaw_skip)
    return has_target


class PairSampler:
    """Stratified sampling of straight and turning pairs."""

    def __init__(self, stamps_s: Array, poses: Array, end_indices: Array, rule: PairRule) -> None:
        """`poses` (n, 3) are planar. The target frames of frame i are i + 1 to `end_indices[i]` - 1."""
        self._stamps_s = stamps_s
        self._poses = poses
        self._end_indices = end_indices
        self._rule = rule
        dx, dy, dyaw = np.diff(poses, axis=0, prepend=poses[:1]).T
        path_lengths = np.cumsum(np.hypot(dx, dy))
        total_yaws = np.cumsum(np.abs(se2.wrap_angle(dyaw)))
        min_turning_yaw, max_yaw = rule.turning_yaw_range
        self._yaw_ranges = (0.0, min_turning_yaw if rule.turning_fraction else max_yaw), rule.turning_yaw_range
        self._source_indices = [
            np.flatnonzero(_has_target_frame(poses, end_indices, path_lengths, total_yaws, rule.max_baseline, *bounds))
            for bounds in self._yaw_ranges
        ]
        straight_count, turning_count = map(len, self._source_indices)
        if straight_count + turning_count == 0:
            raise RecordingError(
                f"no two frames with known poses are within {rule.max_baseline:.1f} camera heights and "
                f"{math.degrees(max_yaw):.0f} degrees of each other: "
                "check the camera height, the stride and the ground truth's units"
            )
        self._turning_fraction = 1.0
        if straight_count:
            self._turning_fraction = rule.turning_fraction * min(turning_count / MIN_TURNING_FRAME_COUNT, 1)

    def sample_indices(self, rng: np.random.Generator) -> tuple[int, int]:
        """Return the indices of an earlier and a later frame."""
        stratum = int(rng.random() < self._turning_fraction)
        source = int(rng.choice(self._source_indices[stratum]))
        min_yaw, max_yaw = self._yaw_ranges[stratum]
        candidates = slice(source + 1, self._end_indices[source])
        dx, dy, dyaw = (self._poses[candidates] - self._poses[source]).T
        yaw = np.abs(se2.wrap_angle(dyaw))
        is_in_range = np.hypot(dx, dy) <= self._rule.max_baseline + TOLERANCE
        weights = (is_in_range & (min_yaw - TOLERANCE <= yaw) & (yaw <= max_yaw + TOLERANCE)).astype(float)
        if self._rule.prefers_short_intervals:
            weights /= self._stamps_s[candidates] - self._stamps_s[source]
        return source, source + 1 + int(rng.choice(len(weights), p=weights / weights.sum()))
