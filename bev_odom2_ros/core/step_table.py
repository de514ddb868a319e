"""A sequence of steps as arrays, shared by the result files, the metrics and the plots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bev_odom2_ros.core.types import SlipState, State, Step
from bev_odom2_ros.utils.arrays import Array

SLIP_EVENTS = (SlipState.SLIPPING, SlipState.STUCK, SlipState.PUSHED)


def get_slip_state(step: Step) -> SlipState:
    return step.sensors.slip_state if step.sensors else SlipState.UNKNOWN


@dataclass(frozen=True)
class StepTable:
    """The columns of steps.csv: one row per frame after the first."""

    stamps_ns: Array
    previous_stamps_ns: Array
    intervals_s: Array  # the duration of each motion; not the difference of the stamps if those arrive in bursts
    motions: Array  # (n, 3): dx, dy, dyaw
    variances: Array  # (n, 3) of the motions
    pose_variances: Array  # (n, 3)
    states: Array  # the values of `State`
    reasons: Array
    slip_states: Array  # the values of `SlipState`

    @classmethod
    def from_steps(cls, steps: Sequence[Step]) -> "StepTable":
        steps = [step for step in steps if step.stamp_ns != step.previous_stamp_ns]
        return cls(
            stamps_ns=np.array([step.stamp_ns for step in steps], np.int64),
            previous_stamps_ns=np.array([step.previous_stamp_ns for step in steps], np.int64),
            intervals_s=np.array([step.interval_s for step in steps]),
            motions=np.reshape([step.motion for step in steps], (-1, 3)),
            variances=np.reshape([np.diag(step.covariance) for step in steps], (-1, 3)),
            pose_variances=np.reshape([np.diag(step.pose_covariance) for step in steps], (-1, 3)),
            states=np.array([step.state.value for step in steps], object),
            reasons=np.array([step.reason for step in steps], object),
            slip_states=np.array([get_slip_state(step).value for step in steps], object),
        )

    def __len__(self) -> int:
        return len(self.stamps_ns)

    @property
    def is_measured(self) -> Array:
        """Whether the node would publish each step."""
        return np.isin(self.states, [state.value for state in State if state.is_measured])

    @property
    def has_slip(self) -> Array:
        return np.isin(self.slip_states, [state.value for state in SLIP_EVENTS])

    @property
    def position_sigmas(self) -> Array:
        """sqrt(var_x + var_y) of each pose, in metres."""
        return np.asarray(np.sqrt(self.pose_variances[:, :2].sum(axis=1)))

    @property
    def yaw_sigmas(self) -> Array:
        _, _, yaw_variances = self.pose_variances.T
        return np.asarray(np.sqrt(yaw_variances))
