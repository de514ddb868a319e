"""Wheel odometry and gyro samples, from messages and files."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import GyroSample, WheelSample
from bev_odom2_ros.formats import messages, stamps
from bev_odom2_ros.formats.tables import Table, open_table
from bev_odom2_ros.formats.trajectories import format_tum_line, read_trajectory
from bev_odom2_ros.formats.units import RADIANS_PER_SECOND_PER_UNIT, get_unit_scale
from bev_odom2_ros.utils.arrays import Array

Z_AXIS = np.array([0.0, 0.0, 1.0])
_GRAVITY_M_S2 = 9.81
_MAX_GRAVITY_ERROR_M_S2 = 2.0
_MIN_LEVEL_COSINE = 0.9  # up to 26 degrees, the tilt of the mean acceleration may be centripetal
_MAX_YAW_RATE_RAD_S = 12.0
_GYRO_COLUMN_COUNT = 4
_EUROC_COLUMN_COUNT = 7  # stamp, angular velocity, acceleration
_RATE_NAME = re.compile(r"(?:w|g|w_rs_s|omega|gyro?|gyroscope|(?:.*[._/])?ang(?:ular)?_?vel(?:ocity)?)[._/]?([xyz])")

_logger = logging.getLogger(__name__)


def parse_wheel_message(odometry: Any, stamp_ns: int, base_from_child: Array | None = None) -> WheelSample:
    """Return the planar pose and twist of the base; the pose is None if it is invalid.

    `base_from_child` is the (4, 4) pose of the message's child frame, if that is not the base.
    """
    transform = messages.parse_pose(odometry.pose.pose)
    twist = odometry.twist.twist
    velocity = np.array([twist.linear.x, twist.linear.y, twist.linear.z])
    angular_velocity = np.array([twist.angular.x, twist.angular.y, twist.angular.z])
    if base_from_child is not None:
        rotation, translation = base_from_child[:3, :3], base_from_child[:3, 3]
        angular_velocity = rotation @ angular_velocity
        velocity = rotation @ velocity + np.cross(translation, angular_velocity)
        transform = None if transform is None else transform @ np.linalg.inv(base_from_child)
    pose = None if transform is None else messages.project_to_plane(transform)
    return WheelSample(stamp_ns, pose, np.append(velocity[:2], angular_velocity @ Z_AXIS))


def parse_gyro_message(imu: Any, stamp_ns: int, up_axis: Array) -> GyroSample:
    """`up_axis` is the base's z axis in the IMU's frame: the third row of the rotation base_from_imu."""
    rate = imu.angular_velocity
    if imu.angular_velocity_covariance[0] == -1:  # the driver states that it has no gyro
        return GyroSample(stamp_ns, np.nan)
    return GyroSample(stamp_ns, float(up_axis @ (rate.x, rate.y, rate.z)))


def estimate_up_axis(accelerations: Array) -> Array | None:
    """Return the direction of the mean specific force (n, 3), or None if that is not gravity."""
    finite_rows = accelerations[np.isfinite(accelerations).all(axis=1)]
    mean = finite_rows.sum(axis=0) / max(len(finite_rows), 1)
    magnitude = float(np.linalg.norm(mean))
    if abs(magnitude - _GRAVITY_M_S2) > _MAX_GRAVITY_ERROR_M_S2:
        return None
    direction = mean / magnitude
    for axis in (*np.eye(3), *-np.eye(3)):
        if direction @ axis > _MIN_LEVEL_COSINE:
            return np.asarray(axis)
    return np.asarray(direction)


def _convert_to_stamps_ns(stamps_s: Array) -> list[int]:
    """Round to microseconds, which is the resolution of seconds since 1970 as floats."""
    return [stamp_us * 1000 for stamp_us in np.rint(stamps_s * 1e6).astype(np.int64).tolist()]


def read_wheel_file(path: Path) -> list[WheelSample]:
    """Read any trajectory file that has stamps. Rows with NaN are left out."""
    trajectory = read_trajectory(path, allow_nan=True)
    if trajectory.stamps_s is None:
        raise RecordingError(f"{path} has no stamps, which wheel odometry needs: give a TUM or CSV file")
    stamps_ns = _convert_to_stamps_ns(trajectory.stamps_s)
    return [WheelSample(stamp_ns, pose) for stamp_ns, pose in zip(stamps_ns, trajectory.planar_poses, strict=True)]


def _find_rate_columns(names: list[str], axis: str) -> list[int]:
    return [index for index, name in enumerate(names) if (match := _RATE_NAME.fullmatch(name)) and match[1] == axis]


def _is_gyro_header(names: list[str]) -> bool:
    return bool(_find_rate_columns(names, "z") or (len(names) > 1 and stamps.match_stamp_columns(names)))


def _read_euroc_rates(table: Table) -> tuple[Array, Array]:
    """EuRoC's axes are the sensor's, so gravity identifies the vertical."""
    stamp_values, rates, accelerations = np.hsplit(table.read_numbers(allow_nan=True), [1, 4])
    up_axis = estimate_up_axis(accelerations)
    if up_axis is None:
        _logger.warning("%s: the accelerations do not show gravity, so z is taken to be up", table.path)
    unit = table.columns[0].unit if table.columns else ""
    stamps_s = stamps.convert_to_seconds(stamp_values.ravel(), table.path, unit)
    return stamps_s, rates @ (Z_AXIS if up_axis is None else up_axis)


def _read_yaw_rates(table: Table) -> tuple[Array, Array]:
    """Return the stamps in seconds and the rates about the base's z axis in rad/s."""
    names = table.column_names
    if table.column_count == _EUROC_COLUMN_COUNT and (not names or names[1] == "w_rs_s_x"):
        return _read_euroc_rates(table)
    if not names and table.column_count == _GYRO_COLUMN_COUNT:
        stamp_values, _, _, yaw_rates = table.read_numbers(allow_nan=True).T
        return stamps.convert_to_seconds(stamp_values, table.path), yaw_rates
    rate_indices = _find_rate_columns(names, "z")
    if len(rate_indices) != 1 or len(names) != table.column_count:
        raise RecordingError(f"{table.path} needs one heading per column, including stamp, wx, wy and wz")
    stamp_indices = stamps.find_stamp_columns(table)
    values = table.read_numbers([*stamp_indices, *rate_indices], allow_nan=True)
    stamp_values, rates = np.hsplit(values, [len(stamp_indices)])
    scale = get_unit_scale(table.path, *table.columns[rate_indices[0]], RADIANS_PER_SECOND_PER_UNIT) or 1.0
    return stamps.convert_stamp_columns(table, stamp_indices, stamp_values), rates.ravel() * scale


def read_gyro_file(path: Path) -> list[GyroSample]:
    """Read `stamp,wx,wy,wz` in base axes, or EuRoC's imu0/data.csv. Rows with NaN are left out."""
    stamps_s, yaw_rates = _read_yaw_rates(open_table(path, _is_gyro_header))
    is_valid = np.isfinite(stamps_s) & np.isfinite(yaw_rates)
    stamps_s, unique_indices = np.unique(stamps_s[is_valid], return_index=True)
    yaw_rates = yaw_rates[is_valid][unique_indices]
    if len(stamps_s) < max(2, is_valid.sum() / 4):
        raise RecordingError(f"{path} has only {len(stamps_s)} valid samples with distinct stamps")
    if (peak_rate := np.percentile(np.abs(yaw_rates), 95)) > _MAX_YAW_RATE_RAD_S:
        raise RecordingError(f"{path} turns at {peak_rate:.0f} rad/s: give rad/s, or state the unit, as `wz [deg/s]`")
    return list(map(GyroSample, _convert_to_stamps_ns(stamps_s), yaw_rates.tolist()))


def write_wheel_file(path: Path, samples: Iterable[WheelSample]) -> None:
    """Write the samples that have a pose as a TUM file."""
    with path.open("w") as file:
        file.writelines(format_tum_line(sample.stamp_ns, sample.pose) for sample in samples if sample.pose is not None)


def write_gyro_file(path: Path, samples: Iterable[GyroSample]) -> None:
    with path.open("w") as file:
        file.write("stamp,wx,wy,wz\n")
        file.writelines(f"{stamps.format_stamp(sample.stamp_ns)},0,0,{sample.yaw_rate:.9f}\n" for sample in samples)
