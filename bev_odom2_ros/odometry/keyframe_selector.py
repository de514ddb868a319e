"""Decides when the current frame replaces the keyframe."""

import math

from bev_odom2_ros.odometry.config import KeyframeConfig
from bev_odom2_ros.odometry.types import TrackingResult


class KeyframeSelector:
    """A keyframe is replaced after enough parallax or rotation, or when it has lost too much of its support."""

    def __init__(
        self, parallax_per_height: float, network_baseline_heights: float, has_refinement: bool, config: KeyframeConfig
    ) -> None:
        """`network_baseline_heights` is the baseline that the model needs, or 0."""
        max_parallax = config.max_parallax if has_refinement else config.max_network_parallax
        self._max_baseline_heights = max(max_parallax / parallax_per_height, network_baseline_heights)
        self._max_yaw = config.max_yaw * (config.wide_baseline_yaw_gain if network_baseline_heights else 1)
        self._min_inlier_ratio = config.min_inlier_ratio
        self.reset_state()

    def reset_state(self) -> None:
        self._first_support = 0.0

    def needs_keyframe(self, result: TrackingResult) -> bool:
        assert result.camera_estimate is not None
        support = result.refinement.support if result.refinement else 0
        if self._first_support == 0:
            self._first_support = support
        dx, dy, dyaw = result.camera_estimate.motion.tolist()
        return bool(
            math.hypot(dx, dy) > self._max_baseline_heights
            or abs(dyaw) > self._max_yaw
            or support < self._min_inlier_ratio * self._first_support
        )
