"""Constant-velocity prediction of the base's pose for fixed-rate TF. No ROS imports."""

from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, State, Step
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.utils.arrays import Array

MAX_FRAME_INTERVAL_S = 2.0  # a longer interval is an outage, not the camera's period


def compute_velocity(step: Step) -> Array:
    """Return the step's mean (vx, vy, yaw rate) in the base's axes."""
    return se2.log(step.motion) / step.interval_s if step.interval_s > 0 else np.zeros(3)


class _Anchor(NamedTuple):
    stamp_ns: int
    pose: Array
    velocity: Array


class PosePredictor:
    """Predicts pose(t) = pose * exp(velocity * (t - stamp)) until `coast_time_s` after a measurement was due."""

    def __init__(self, coast_time_s: float) -> None:
        self._coast_time_s = coast_time_s
        self._anchor: _Anchor | None = None
        self._valid_from_ns = 0
        self._expiry_ns = 0

    def add_step(self, step: Step, now_ns: int) -> None:
        """A `lost` step is itself a prediction, so it changes nothing."""
        if step.state is State.LOST:
            return
        self._anchor = _Anchor(step.stamp_ns, step.pose, compute_velocity(step))
        next_interval_s = min(step.interval_s, MAX_FRAME_INTERVAL_S)
        self._valid_from_ns = now_ns
        self._expiry_ns = now_ns + round((next_interval_s + self._coast_time_s) * NS_PER_S)

    def clear_prediction(self) -> None:
        self._anchor = None

    def predict_pose(self, stamp_ns: int, now_ns: int) -> Array | None:
        """Return None once the prediction has expired, or the clock has jumped back."""
        anchor = self._anchor
        if anchor is None or not self._valid_from_ns <= now_ns <= self._expiry_ns:
            return None
        horizon_s = (stamp_ns - anchor.stamp_ns) / NS_PER_S
        return se2.compose_poses(anchor.pose, se2.exp(anchor.velocity * horizon_s))
