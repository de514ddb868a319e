"""Trajectory files: TUM, KITTI, EuRoC, VINS, and any table whose header names the columns of a pose."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.formats import stamps
from bev_odom2_ros.formats import trajectory_conventions as conventions
from bev_odom2_ros.formats.tables import Table, open_table
from bev_odom2_ros.formats.units import METRES_PER_UNIT, RADIANS_PER_UNIT, get_unit_scale
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

SE3_FIELDS = ("x", "y", "z", "qx", "qy", "qz", "qw")
SE2_FIELDS = ("x", "y", "yaw")
_TUM_COLUMN_COUNT = 8
_KITTI_COLUMN_COUNTS = (12, 13)  # the second starts with a frame index or a stamp
_SCALAR_FIRST_COLUMN_COUNTS = (11, 17)  # VINS and EuRoC: stamp, position, w x y z, velocity, biases
_SCALAR_LAST_ORDER = [1, 2, 3, 0]
_KITTI_INTERVAL_S = 0.1

_MAX_NORM_ERROR = 0.05  # of a quaternion, or of the determinant of a rotation matrix
_MAX_REORDERING_S = 0.5  # a stamp that is further back belongs to another clock
_MAX_DUPLICATE_DISTANCE_M = 0.05
_MAX_SPEED_M_S = 100.0
_CHUNK_POSE_COUNT = 100_000  # bounds the temporary arrays


def _identify_field(name: str) -> str:
    """Return, for example, x for `tx`, `p_rs_r_x` (EuRoC) and `field.pose.pose.position.x` (rostopic)."""
    if match := re.fullmatch(
        r"(?:q|q_\w*|(?:.*[._/])?(?:orientation|rotation|quaternion|quat|rot)[._/]?)([xyzw])", name
    ):
        return "q" + match[1]
    if match := re.fullmatch(r"(?:[tp]|[tp]_\w*|(?:.*[._/])?(?:position|translation|pose|pos)[._/]?)?([xyz])", name):
        return match[1]
    return "yaw" if name in ("theta", "heading") else name


def _is_pose_header(names: list[str]) -> bool:
    fields = set(map(_identify_field, names))
    return {"x", "y"} <= fields or {"qx", "qw"} <= fields or {"north", "east"} <= fields


def _find_pose_columns(table: Table) -> list[int] | None:
    """Return the indices of SE3_FIELDS or SE2_FIELDS, or None if the header does not name either set."""
    fields = [_identify_field(name) for name in table.column_names]
    if {"north", "east"} <= set(fields) and "x" not in fields:
        raise RecordingError(f"{table.path} has north and east axes: name the columns x (east), y (north) and z (up)")
    for required_fields in (SE3_FIELDS, SE2_FIELDS):
        if not set(required_fields) <= set(fields):
            continue
        if len(fields) != table.column_count:
            if tuple(fields[-len(SE3_FIELDS) :]) == SE3_FIELDS and table.column_count == _TUM_COLUMN_COUNT:
                return None
            raise RecordingError(f"{table.path} has {len(fields)} headings for {table.column_count} columns")
        for field in required_fields:
            if fields.count(field) > 1:
                raise RecordingError(f"{table.path} has several columns for {field}: keep one pose per row")
        return [fields.index(field) for field in required_fields]
    return None


def _select_unique_stamps(stamps_s: Array, positions: Array, source: object) -> Array | slice:
    """Return an index that sorts the poses by time and keeps the first one per stamp."""
    intervals_s = np.diff(stamps_s)
    if (intervals_s > 0).all():
        return slice(None)
    is_reversed = (intervals_s <= 0).all() and len(stamps_s) > 2
    if not is_reversed and intervals_s.min() < -_MAX_REORDERING_S:
        previous, current = stamps_s[intervals_s.argmin() :][:2]
        raise RecordingError(f"{source}: the stamps must increase, but {current:f} follows {previous:f}")
    _, unique_indices, group_indices = np.unique(stamps_s, return_index=True, return_inverse=True)
    distances_m = np.linalg.norm(positions - positions[unique_indices[group_indices]], axis=1)
    conflicts = np.flatnonzero(distances_m > _MAX_DUPLICATE_DISTANCE_M)
    if len(conflicts) > len(unique_indices) / 20 or distances_m.max() > 100 * _MAX_DUPLICATE_DISTANCE_M:
        raise RecordingError(
            f"{source}: the stamps must increase, but {len(conflicts)} different poses repeat one, first "
            f"{stamps_s[conflicts[0]]:f}; the stamps may have been rounded"
        )
    return unique_indices


def _check_speed(stamps_s: Array, positions: Array, source: object) -> None:
    start, _, end = conventions.select_sample_indices(stamps_s)
    speeds = np.linalg.norm(positions[end] - positions[start], axis=1) / np.maximum(
        stamps_s[end] - stamps_s[start], 1e-3
    )
    if (speed := np.percentile(speeds, 75)) > _MAX_SPEED_M_S:
        raise RecordingError(
            f"{source} moves at {speed:.0f} m/s: give metres and seconds, or state the units in a header, as `x [mm]`"
        )


def build_trajectory(
    stamps_s: Array, poses: Array, source: object, require_planar: bool = True, has_named_quaternion: bool = True
) -> Trajectory:
    """Validate `poses` (n, 7) in the order of SE3_FIELDS, and convert them to REP-103 axes."""
    squared_norms = np.einsum("ni,ni->n", poses[:, 3:], poses[:, 3:])
    invalid_rows = np.flatnonzero(np.abs(np.sqrt(squared_norms) - 1) > _MAX_NORM_ERROR)
    if len(invalid_rows):
        raise RecordingError(
            f"{source}: pose {invalid_rows[0] + 1} has no unit quaternion; "
            f"the columns must be stamp {' '.join(SE3_FIELDS)}"
        )
    index = _select_unique_stamps(stamps_s, poses[:, :3], source)
    stamps_s = stamps_s[index]
    positions, quaternions = np.hsplit(poses[index], [3])
    _check_speed(stamps_s, positions, source)

    start, middle, end = conventions.select_sample_indices(stamps_s)
    sample = conventions.PoseSample(
        rotations.from_quaternion(quaternions[middle]), positions[middle], positions[end] - positions[start]
    )
    scalar_first_sample = sample._replace(
        rotations=rotations.from_quaternion(quaternions[middle][:, _SCALAR_LAST_ORDER])
    )
    convention = conventions.infer_convention(
        sample, None if has_named_quaternion else scalar_first_sample, source, require_planar
    )
    matrices = np.empty((len(positions), 3, 3))
    for first in range(0, len(positions), _CHUNK_POSE_COUNT):
        chunk = quaternions[first : first + _CHUNK_POSE_COUNT]
        file_rotations = rotations.from_quaternion(
            chunk[:, _SCALAR_LAST_ORDER] if convention.is_scalar_first else chunk
        )
        matrices[first : first + len(chunk)] = convention.world_from_file @ file_rotations @ convention.body_from_base
    return Trajectory(matrices, positions @ convention.world_from_file.T, stamps_s)


def _build_planar_trajectory(stamps_s: Array, poses: Array, yaw_scale: float | None, path: Path) -> Trajectory:
    index = _select_unique_stamps(stamps_s, poses[:, :2], path)
    stamps_s = stamps_s[index]
    positions, yaw = poses[index, :2], poses[index, 2]
    _check_speed(stamps_s, positions, path)
    start, middle, end = conventions.select_sample_indices(stamps_s)
    yaw_scale = conventions.infer_radians_per_unit(yaw[middle], positions[end] - positions[start], yaw_scale, path)
    return Trajectory.from_planar(np.column_stack([positions, yaw * yaw_scale]), stamps_s)


def _read_finite_rows(table: Table, column_indices: Sequence[int], allow_nan: bool) -> Array:
    rows = table.read_numbers(column_indices, allow_nan)
    if allow_nan:
        rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        raise RecordingError(f"{table.path} has no finite poses")
    return rows


def _read_named_columns(table: Table, pose_indices: list[int], require_planar: bool, allow_nan: bool) -> Trajectory:
    stamp_indices = stamps.find_stamp_columns(table)
    rows = _read_finite_rows(table, [*stamp_indices, *pose_indices], allow_nan)
    stamp_values, poses = np.hsplit(rows, [len(stamp_indices)])
    stamps_s = stamps.convert_stamp_columns(table, stamp_indices, stamp_values)
    columns = [table.columns[index] for index in pose_indices]
    is_planar = len(columns) == len(SE2_FIELDS)
    for axis, column in enumerate(columns[: 2 if is_planar else 3]):
        poses[:, axis] *= get_unit_scale(table.path, *column, METRES_PER_UNIT) or 1.0
    if is_planar:
        yaw_scale = get_unit_scale(table.path, *columns[-1], RADIANS_PER_UNIT)
        return _build_planar_trajectory(stamps_s, poses, yaw_scale, table.path)
    return build_trajectory(stamps_s, poses, table.path, require_planar)


def _read_unnamed_columns(table: Table, require_planar: bool, allow_nan: bool) -> Trajectory:
    """A header that names only some of the columns can still state the units."""
    stamp_values, poses = np.hsplit(_read_finite_rows(table, range(_TUM_COLUMN_COUNT), allow_nan), [1])
    stamp_unit = ""
    if len(table.columns) == table.column_count:
        stamp_unit = table.columns[0].unit
        poses[:, :3] *= [METRES_PER_UNIT.get(column.unit, 1.0) for column in table.columns[1:4]]
    if table.column_count in _SCALAR_FIRST_COLUMN_COUNTS:
        poses[:, 3:] = poses[:, 3:][:, _SCALAR_LAST_ORDER]
    stamps_s = stamps.convert_to_seconds(stamp_values.ravel(), table.path, stamp_unit)
    return build_trajectory(stamps_s, poses, table.path, require_planar, has_named_quaternion=False)


def _read_kitti_poses(table: Table, require_planar: bool) -> Trajectory:
    """KITTI's own files are in optical axes; lidar odometry often writes the same format in REP-103 axes."""
    first_column, values = np.hsplit(table.read_numbers(), [table.column_count - 12])
    matrices = values.reshape(-1, 3, 4)
    file_rotations, positions = matrices[..., :3], matrices[..., 3]
    invalid_rows = np.flatnonzero(np.abs(np.linalg.det(file_rotations) - 1) > _MAX_NORM_ERROR)
    if len(invalid_rows):
        raise RecordingError(
            f"{table.path}: pose {invalid_rows[0] + 1} has no rotation matrix; a KITTI row is a 3 x 4 pose, row by row"
        )
    start, middle, end = conventions.select_sample_indices(np.arange(len(matrices)) * _KITTI_INTERVAL_S)
    sample = conventions.PoseSample(file_rotations[middle], positions[middle], positions[end] - positions[start])
    convention = conventions.infer_convention(sample, None, table.path, require_planar, conventions.OPTICAL)
    base_rotations = convention.world_from_file @ file_rotations @ convention.body_from_base
    base_positions = positions @ convention.world_from_file.T
    if not first_column.size:
        return Trajectory(base_rotations, base_positions)
    labels = first_column.ravel()
    stamps.check_increasing(table.path, labels)
    if (labels % 1).any() or labels[0] < 0 or labels[-1] >= stamps.MIN_EPOCH_S:
        return Trajectory(base_rotations, base_positions, stamps.convert_to_seconds(labels, table.path))
    return Trajectory(base_rotations, base_positions, frame_indices=labels.astype(int))


def read_trajectory(path: Path, require_planar: bool = True, allow_nan: bool = False) -> Trajectory:
    """Read a trajectory into REP-103 axes, metres and seconds, with one pose per stamp.

    Poses that do not move on a ground plane in any known axes are an error if `require_planar` is set. Rows with
    NaN are an error, or are left out if `allow_nan` is set.
    """
    table = open_table(path, _is_pose_header)
    if pose_indices := _find_pose_columns(table):
        return _read_named_columns(table, pose_indices, require_planar, allow_nan)
    if table.column_count in (_TUM_COLUMN_COUNT, *_SCALAR_FIRST_COLUMN_COUNTS):
        return _read_unnamed_columns(table, require_planar, allow_nan)
    if table.column_count in _KITTI_COLUMN_COUNTS:
        return _read_kitti_poses(table, require_planar)
    raise RecordingError(
        f"{path} has {table.column_count} columns; a trajectory has 8 (TUM), 12 (KITTI), or a header with stamp,x,y,yaw"
    )


def read_tum_output(path: Path) -> Trajectory:
    """Read a TUM file that this package wrote, row for row and without inferring any convention."""
    table = open_table(path)
    if table.column_count != _TUM_COLUMN_COUNT:
        raise RecordingError(f"{path} has {table.column_count} columns, expected {_TUM_COLUMN_COUNT}")
    stamps_s, positions, quaternions = np.hsplit(table.read_numbers(), [1, 4])
    return Trajectory(rotations.from_quaternion(quaternions), positions, stamps_s.ravel())


def format_tum_line(stamp_ns: int, pose: Array) -> str:
    """Format a planar pose (x, y, yaw)."""
    x, y, yaw = pose
    return f"{stamps.format_stamp(stamp_ns)} {x:.6f} {y:.6f} 0 0 0 {np.sin(yaw / 2):.9f} {np.cos(yaw / 2):.9f}\n"
