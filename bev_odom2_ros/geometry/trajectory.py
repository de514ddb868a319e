"""A sequence of poses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.utils.arrays import Array


@dataclass(frozen=True)
class Trajectory:
    """SE(3) poses in REP-103 axes. A KITTI file has no stamps, and may state frame indices instead."""

    rotations: Array  # (n, 3, 3)
    positions: Array  # (n, 3)
    stamps_s: Array | None = None
    frame_indices: Array | None = None

    @classmethod
    def from_planar(cls, poses: Array, stamps_s: Array | None) -> "Trajectory":
        """Create a trajectory from (n, 3) rows of x, y and yaw."""
        x, y, yaw = poses.T
        return cls(rotations.from_angles(0.0, 0.0, yaw), np.column_stack([x, y, np.zeros_like(x)]), stamps_s)

    @property
    def planar_poses(self) -> Array:
        """x, y and yaw (n, 3)."""
        return np.column_stack([self.positions[:, :2], rotations.compute_yaw(self.rotations)])

    @cached_property
    def inverse_rotations(self) -> Array:
        """Matrix inverses rather than transposes, because files round their matrices, which biases small angles."""
        return np.asarray(np.linalg.inv(self.rotations))

    def __len__(self) -> int:
        return len(self.positions)

    def select_poses(self, index: Array) -> "Trajectory":
        stamps_s = None if self.stamps_s is None else self.stamps_s[index]
        return Trajectory(self.rotations[index], self.positions[index], stamps_s)

    def with_stamps(self, times_s: Array) -> "Trajectory":
        """Return the trajectory with one of `times_s` per frame, unless it has stamps of its own."""
        if self.stamps_s is not None:
            return self
        indices = np.arange(len(self)) if self.frame_indices is None else self.frame_indices
        if indices[-1] >= len(times_s) or (self.frame_indices is None and len(self) != len(times_s)):
            raise RecordingError(
                f"a KITTI pose file has {indices[-1] + 1} frames, but there are {len(times_s)} times for them"
            )
        return Trajectory(self.rotations, self.positions, times_s[indices])
