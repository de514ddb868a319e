"""Integrates motions into the base's pose, and propagates its covariance."""

import math

import numpy as np

from bev_odom2_ros.geometry import se2
from bev_odom2_ros.odometry.config import BiasConfig
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.utils.arrays import Array

_POSE_SIZE, _BIAS_COUNT = 3, 4
_POSE, _BIASES = slice(0, _POSE_SIZE), slice(_POSE_SIZE, None)


class PoseIntegrator:
    """The pose is the keyframe's pose composed with the motion since, so that noise accumulates only per keyframe.

    Four first-order Gauss-Markov biases (scale, course, yaw per distance, yaw scale) are consider states: they are not
    estimated, but their correlation with the pose is propagated. `bias_gain` multiplies their standard deviations.
    """

    def __init__(self, height_m: float, config: BiasConfig, bias_gain: float = 1.0) -> None:
        self._height_m = height_m
        self._correlation_length_m = config.correlation_length_heights * height_m
        sigmas = config.scale_sigma, config.course_sigma, config.yaw_per_height_sigma, config.yaw_scale_sigma
        self._bias_sigmas = bias_gain * np.array(sigmas)
        self._since_keyframe = MotionEstimate.create_identity()
        self.last_measurement = self._since_keyframe  # the motion from the keyframe to the last measured frame
        self._scale = 1.0
        self._base_from_camera = np.zeros(3)
        self.set_pose(np.zeros(3), np.zeros((3, 3)))

    def set_pose(self, pose: Array, covariance: Array) -> None:
        self.pose = pose
        self.pose_covariance = covariance
        self._keyframe_pose = se2.compose_poses(pose, se2.invert_pose(self.apply_scale(self._since_keyframe).motion))
        self._keyframe_covariance = np.eye(_POSE_SIZE + _BIAS_COUNT)  # the biases are in units of their sigmas
        self._keyframe_covariance[_POSE, _POSE] = covariance
        self._joint_covariance = self._keyframe_covariance

    def integrate_measurement(self, since_keyframe: MotionEstimate) -> MotionEstimate:
        """Move to a measured motion since the keyframe; return the increment since the last measured frame.

        Extrapolated increments in between are discarded, so the result never contains their correction.
        """
        previous = self.last_measurement
        self.last_measurement = since_keyframe
        motion = se2.compute_relative_pose(previous.motion, since_keyframe.motion)
        _, rotation = se2.compute_composition_jacobians(se2.invert_pose(previous.motion), motion)
        bias_jacobian = self.compute_bias_jacobian(motion)
        covariance = rotation @ (since_keyframe.covariance + previous.covariance) @ rotation.T
        self._propagate_pose(since_keyframe)
        return MotionEstimate(motion, covariance + bias_jacobian @ bias_jacobian.T)

    def integrate_increment(self, increment: MotionEstimate) -> None:
        """Move by an unmeasured `increment` since the previous frame."""
        self._propagate_pose(self._since_keyframe.compose_with(increment))

    def insert_keyframe(self) -> None:
        self._keyframe_pose = self.pose
        self._keyframe_covariance = self._joint_covariance
        self._since_keyframe = MotionEstimate.create_identity()
        self.last_measurement = self._since_keyframe

    def set_scale(self, scale: float, base_from_camera: Array) -> None:
        """Multiply the camera's translations by `scale` from the keyframe on."""
        self._scale = scale
        self._base_from_camera = base_from_camera

    def apply_scale(self, estimate: MotionEstimate) -> MotionEstimate:
        """Convert a motion of the base from the scale of the stated height to that of the pose."""
        if self._scale == 1:
            return estimate
        camera_estimate = estimate.transform_to_frame(se2.invert_pose(self._base_from_camera))
        return camera_estimate.scale_translation(self._scale).transform_to_frame(self._base_from_camera)

    def compute_bias_jacobian(self, motion: Array) -> Array:
        """Return the derivative (3, 4) of `motion` by the biases, in units of their sigmas."""
        dx, dy, dyaw = motion
        jacobian = [[dx, -dy, 0, 0], [dy, dx, 0, 0], [0, 0, math.hypot(dx, dy) / self._height_m, dyaw]]
        return np.asarray(jacobian * self._bias_sigmas)

    def _propagate_pose(self, since_keyframe: MotionEstimate) -> None:
        scaled = self.apply_scale(since_keyframe)
        motion = scaled.motion
        pose_jacobian, motion_jacobian = se2.compute_composition_jacobians(self._keyframe_pose, motion)
        decay = math.exp(-math.hypot(*motion[:2]) / self._correlation_length_m)
        transition = np.eye(_POSE_SIZE + _BIAS_COUNT) * decay
        transition[_POSE] = np.hstack([pose_jacobian, motion_jacobian @ self.compute_bias_jacobian(motion)])
        covariance = transition @ self._keyframe_covariance @ transition.T
        covariance[_POSE, _POSE] += motion_jacobian @ scaled.covariance @ motion_jacobian.T
        covariance[_BIASES, _BIASES] = np.eye(_BIAS_COUNT)
        self._since_keyframe = since_keyframe
        self._joint_covariance = covariance
        self.pose = se2.compose_poses(self._keyframe_pose, motion)
        self.pose_covariance = covariance[_POSE, _POSE]
