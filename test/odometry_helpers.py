"""Synthetic two-view geometry and numerical differentiation, for the estimator's unit tests."""

import numpy as np
from scipy.spatial.transform import Rotation

from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.geometry.mount import Mount
from bev_odom2_ros.geometry.virtual_camera import VirtualCamera
from bev_odom2_ros.odometry.types import CameraMotion

CAMERA = VirtualCamera(Camera(640, 480, 500, 500, 319.5, 239.5), Mount(1.0, pitch=0.3))


def compute_numerical_jacobian(function, point, step=1e-6):
    """Return the central differences of `function` at `point`, with one column per input."""
    offsets = step * np.eye(len(point))
    return np.stack([(function(point + offset) - function(point - offset)) / (2 * step) for offset in offsets], axis=-1)


def create_motion(forward=0.3, left=0.02, yaw=0.04, normal_xy=(0.0, 0.0)):
    """Return a motion within the ground plane that has the normal `normal_xy`."""
    level_from_ground = CameraMotion(np.eye(3), np.zeros(3), np.array(normal_xy)).ground_from_level.T
    rotation = level_from_ground @ Rotation.from_euler("z", yaw).as_matrix() @ level_from_ground.T
    return CameraMotion(rotation, level_from_ground @ [forward, left, 0], np.array(normal_xy))


def project_landmarks(rays, inverse_ranges, motion):
    """Return the current frame's pixels of the landmarks along the keyframe's `rays`."""
    return CAMERA.project_points((rays - inverse_ranges[:, None] * motion.translation) @ motion.rotation)


def compute_relative_error(steps, samples):
    """Return the final position error over the path length. `samples` are frames with their true poses."""
    true_positions = np.array([pose[:2] for _, pose in samples])
    path_length_m = np.linalg.norm(np.diff(true_positions, axis=0), axis=1).sum()
    return np.linalg.norm(steps[-1].pose[:2] - true_positions[-1]) / path_length_m
