"""Parses the message fields that rclpy and rosbags have in common."""

from typing import Any

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S, OdometrySample
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.utils.arrays import Array

PLANAR_BLOCK = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw in a 6 x 6 covariance
# robot_localization treats a variance below 1e-9 as exact, and turns a very large one into NaN.
MIN_VARIANCE = 1e-8
UNMEASURED_VARIANCE = 1e3


def get_stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * NS_PER_S + int(message.header.stamp.nanosec)


def normalize_frame_id(frame_id: str) -> str:
    """Remove the leading slash of ROS 1 frame names, which tf2 rejects."""
    return frame_id.lstrip("/")


def get_pose_values(pose: Any) -> tuple[float, ...]:
    """Return x, y, z, qx, qy, qz and qw of a Pose or Transform."""
    is_pose = hasattr(pose, "position")
    translation = pose.position if is_pose else pose.translation
    quaternion = pose.orientation if is_pose else pose.rotation
    return translation.x, translation.y, translation.z, quaternion.x, quaternion.y, quaternion.z, quaternion.w


def parse_pose(pose: Any) -> Array | None:
    """Return a Pose or Transform as a (4, 4) matrix, or None if it is not finite or has a zero quaternion."""
    values = np.array(get_pose_values(pose))
    translation, quaternion = values[:3], values[3:]
    if not (np.isfinite(values).all() and quaternion.any()):
        return None
    return rotations.build_transform(rotations.from_quaternion(quaternion), translation)


def parse_planar_pose(pose: Any) -> tuple[Array, Array] | None:
    """Return a PoseWithCovariance as (x, y, yaw) and its (3, 3) covariance, or None if either is invalid."""
    transform = parse_pose(pose.pose)
    covariance = _extract_planar_covariance(pose.covariance)
    if transform is None or not np.isfinite(covariance).all() or (np.diag(covariance) < 0).any():
        return None
    return project_to_plane(transform), covariance


def parse_odometry(odometry: Any) -> OdometrySample | None:
    """Return the planar part of an Odometry message, or None if its pose is invalid."""
    transform = parse_pose(odometry.pose.pose)
    if transform is None:
        return None
    twist_variances = np.diag(_extract_planar_covariance(odometry.twist.covariance))
    return OdometrySample(get_stamp_ns(odometry), project_to_plane(transform), twist_variances)


def project_to_plane(transform: Array) -> Array:
    """Return (x, y, yaw) of a (4, 4) transform."""
    return np.append(transform[:2, 3], rotations.compute_yaw(transform))


def _extract_planar_covariance(covariance: Any) -> Array:
    return np.reshape(covariance, (6, 6))[PLANAR_BLOCK]


def expand_covariance_to_6x6(covariance: Array) -> Array:
    """Return the 36 row-major elements that a message holds for a (3, 3) planar covariance."""
    expanded = np.eye(6) * UNMEASURED_VARIANCE
    expanded[PLANAR_BLOCK] = (covariance + covariance.T) / 2 + MIN_VARIANCE * np.eye(3)
    return expanded.ravel()
