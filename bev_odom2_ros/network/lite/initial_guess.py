"""The state that one iteration on a pair passes to the next.

Over a long translation the ground deforms too much for one Lucas-Kanade step, so the fine stage is iterated.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bev_odom2_ros.network.layers import blend_linearly
from bev_odom2_ros.network.lite.pose_solver import PoseSolution

MIN_ITERATED_TRANSLATION = 1.3  # camera heights
MAX_FLOW_CORRECTION_PX = 20.0


class InitialGuess(NamedTuple):
    """All zeros means that there is no guess."""

    flow: Tensor  # (b, 2, h, w)
    pose: Tensor  # (b, 16): 1 if the guess is valid, else 0; a `PoseSolution`'s rotation; its state

    @classmethod
    def from_solution(cls, flow: Tensor, ground_logits: Tensor, solution: PoseSolution) -> "InitialGuess":
        """On the ground, replace the measured `flow` by the more accurate flow that `solution` predicts."""
        is_valid = solution.translation.square().sum(1, keepdim=True) > MIN_ITERATED_TRANSLATION**2
        correction = solution.residual.reshape(flow.shape).clamp(-MAX_FLOW_CORRECTION_PX, MAX_FLOW_CORRECTION_PX)
        return cls(
            flow - correction * ground_logits.sigmoid(),
            torch.cat([is_valid.float(), solution.rotation.flatten(1), solution.state.flatten(1)], 1),
        )

    def apply_to(self, flow: Tensor, solution: PoseSolution) -> tuple[Tensor, PoseSolution]:
        """Return this guess for the samples where it is valid, and `flow` and `solution` for the others."""
        is_valid, rotation, state = self.pose[..., None].split([1, 9, 6], 1)
        return blend_linearly(flow, self.flow, is_valid[..., None]), solution._replace(
            rotation=blend_linearly(solution.rotation, rotation.reshape(-1, 3, 3), is_valid),
            state=blend_linearly(solution.state, state, is_valid),
        )
