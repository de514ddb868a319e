"""SE(2) poses as arrays of (x, y, yaw). Each argument is one pose (3,), or many (n, 3)."""

import cmath
import math

import numpy as np

from bev_odom2_ros.utils.arrays import Array


def wrap_angle(angle: Array) -> Array:
    """Wrap to [-pi, pi)."""
    return np.asarray((angle + np.pi) % (2 * np.pi) - np.pi)


def compose_poses(a: Array, b: Array) -> Array:
    """Return a * b, where `b` is expressed in the axes of `a`."""
    x, y, yaw = a.T
    dx, dy, dyaw = b.T
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([x + cos * dx - sin * dy, y + sin * dx + cos * dy, wrap_angle(yaw + dyaw)]).T


def invert_pose(pose: Array) -> Array:
    x, y, yaw = pose.T
    cos, sin = np.cos(yaw), np.sin(yaw)
    return np.array([-cos * x - sin * y, sin * x - cos * y, -yaw]).T


def compute_relative_pose(a: Array, b: Array) -> Array:
    """Return a^-1 * b, the pose `b` in the axes of `a`."""
    return compose_poses(invert_pose(a), b)


def compute_composition_jacobians(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the Jacobians (3, 3) of `compose_poses` with respect to the single poses `a` and `b`."""
    _, _, yaw = a.tolist()
    dx, dy, _ = b.tolist()
    cos, sin = math.cos(yaw), math.sin(yaw)
    jacobian_a = np.array([[1.0, 0.0, -sin * dx - cos * dy], [0.0, 1.0, cos * dx - sin * dy], [0.0, 0.0, 1.0]])
    return jacobian_a, np.array([[cos, -sin, 0.0], [sin, cos, 0.0], [0.0, 0.0, 1.0]])


def _compute_unit_chord(yaw: float) -> complex:
    """Return the chord of an arc of length 1 that starts along x and rotates by `yaw`."""
    return cmath.rect(math.sin(yaw / 2) / (yaw / 2) if yaw else 1.0, yaw / 2)


def exp(tangent: Array) -> Array:
    """The exponential map: the pose after a constant body twist, with `tangent` the twist times its duration."""
    x, y, yaw = tangent
    position = complex(x, y) * _compute_unit_chord(yaw)
    return np.array([position.real, position.imag, yaw])


def log(pose: Array) -> Array:
    """The logarithmic map, the inverse of `exp`."""
    x, y, yaw = pose
    tangent = complex(x, y) / _compute_unit_chord(yaw)
    return np.array([tangent.real, tangent.imag, yaw])
