"""SO(3) conversions, in REP-103 axes: x forward, y left, z up."""

import numpy as np

from bev_odom2_ros.utils.arrays import Array

BODY_FROM_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


def from_angles(roll: Array | float, pitch: Array | float, yaw: Array | float) -> Array:
    """Return Rz(yaw) Ry(pitch) Rx(roll), of shape (..., 3, 3). Angles are radians; positive pitch is downwards."""
    angles = np.broadcast_arrays(roll, pitch, yaw)
    (cr, cp, cy), (sr, sp, sy) = np.cos(angles), np.sin(angles)
    rows = [
        [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
        [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
        [-sp, cp * sr, cp * cr],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def build_transform(rotation: Array, position: Array) -> Array:
    """Return homogeneous transforms (..., 4, 4)."""
    pose = np.zeros((*np.shape(position)[:-1], 4, 4))
    pose[..., :3, :3] = rotation
    pose[..., :3, 3] = position
    pose[..., 3, 3] = 1
    return pose


def compute_yaw(rotation: Array) -> Array:
    """Return the azimuth of the rotated x axis."""
    return np.asarray(np.arctan2(rotation[..., 1, 0], rotation[..., 0, 0]))


def to_angles(rotation: Array) -> tuple[float, float, float]:
    """Roll, pitch and yaw of one matrix: the inverse of `from_angles`."""
    pitch = np.arctan2(-rotation[2, 0], np.hypot(rotation[0, 0], rotation[1, 0]))
    yaw = float(compute_yaw(rotation))
    # Taking the roll from the residual rotation remains valid at gimbal lock.
    residual = from_angles(0.0, pitch, yaw).T @ rotation
    return float(np.arctan2(residual[2, 1], residual[1, 1])), float(pitch), yaw


def from_quaternion(xyzw: Array) -> Array:
    """Matrices (..., 3, 3) from quaternions (..., 4) of any non-zero length."""
    x, y, z, w = np.moveaxis(xyzw / np.linalg.norm(xyzw, axis=-1, keepdims=True), -1, 0)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def quaternion_from_angles(roll: float, pitch: float, yaw: float) -> tuple[float, float, float, float]:
    """The rotation of `from_angles` as (x, y, z, w)."""
    half_angles = np.array([roll, pitch, yaw]) / 2
    (cr, cp, cy), (sr, sp, sy) = np.cos(half_angles).tolist(), np.sin(half_angles).tolist()
    return (
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
        cr * cp * cy + sr * sp * sy,
    )
