"""Stores the latest pose, so that a restarted node continues from it. No ROS imports."""

import json
import math
import os
import time
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.files import read_text

RECORD_BYTES = 1024  # one write within a page, so that a killed process cannot leave part of a record
MIN_VELOCITY_SIGMA = 0.5  # m/s and rad/s: a robot that stood still can drive off while the node is down
MAX_SIGMA = (1e4, 1e4, math.pi)


class PoseFile:
    """One JSON object, padded with spaces and overwritten in place."""

    def __init__(self, path: Path) -> None:
        """Create the file, or read its pose. A file with other contents is refused and left unchanged."""
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        except OSError as error:
            raise SettingsError(f"cannot write pose_file {path}: {error.strerror}") from error
        text = read_text(path, SettingsError, RECORD_BYTES)
        try:
            self.initial_pose = _parse_record(text) if text else None
        except (ValueError, KeyError, TypeError) as error:
            raise SettingsError(f"pose_file {path} exists but holds no pose: delete it or give another path") from error

    def write_pose(self, pose: Array, covariance: Array, velocity: Array) -> None:
        record = {
            "unix_time": time.time(),
            "pose": pose.tolist(),
            "covariance": covariance.tolist(),
            "velocity": velocity.tolist(),
        }
        os.pwrite(self._descriptor, json.dumps(record).ljust(RECORD_BYTES).encode(), 0)


def _parse_record(text: str) -> tuple[Array, Array]:
    """Return the pose, and its covariance plus that of the unobserved motion since it was written."""
    record = json.loads(text)
    pose = np.array(record["pose"], float).reshape(3)
    vx, vy, yaw_rate = record["velocity"]
    speed = math.hypot(vx, vy)
    downtime_s = abs(time.time() - record["unix_time"])
    sigma = np.minimum(np.hypot([speed, speed, yaw_rate], MIN_VELOCITY_SIGMA) * downtime_s, MAX_SIGMA)
    covariance = np.array(record["covariance"], float).reshape(3, 3) + np.diag(sigma**2)
    if not (np.isfinite(pose).all() and np.isfinite(covariance).all()):
        raise ValueError("the pose is not finite")
    return pose, covariance
