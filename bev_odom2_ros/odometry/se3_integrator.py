"""Integrates the 6-DoF trajectory behind the planar one. Pitch and roll have no absolute reference, so they drift."""

import math

import numpy as np

from bev_odom2_ros.core.types import Step
from bev_odom2_ros.geometry import rotations, se2
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.utils.arrays import Array


class Se3PoseIntegrator:
    """Takes every step of one odometer, in order."""

    def __init__(self, mount: Mount) -> None:
        self._mount = mount
        # Each is the pose (4, 4) of the camera's level axes in those of the first frame, and the base's planar pose.
        self._previous = self._keyframe = np.eye(4), np.zeros(3)

    def integrate_step(self, step: Step) -> Array:
        """Return the base's pose (4, 4) in the odometry frame."""
        details = step.details
        start, planar_start = self._previous if details.camera_rotation is None else self._keyframe
        camera_poses = (se2.compose_poses(pose, self._mount.base_from_level) for pose in (planar_start, step.pose))
        dx, dy, dyaw = se2.compute_relative_pose(*camera_poses)
        if details.camera_rotation is None or details.camera_translation is None:
            increment = rotations.build_transform(rotations.from_angles(0.0, 0.0, dyaw), np.array([dx, dy, 0]))
        else:  # the planar step has the filtered scale
            scale = math.hypot(dx, dy) / max(float(np.linalg.norm(details.camera_translation)), 1e-12)
            increment = rotations.build_transform(details.camera_rotation, details.camera_translation * scale)
        pose = start @ increment
        self._previous = pose, step.pose
        if details.is_keyframe:
            self._keyframe = self._previous
        base_from_level = self._mount.base_from_level_se3
        return np.asarray(base_from_level @ pose @ np.linalg.inv(base_from_level))
