"""Infers the axes, quaternion order and yaw unit of a trajectory from the motion of a ground robot.

Under the right convention the body's z axis points up and the path is horizontal. A convention other than REP-103 is
accepted only if the robot then also moves forwards.
"""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.rotations import BODY_FROM_OPTICAL
from bev_odom2_ros.utils.arrays import Array

_SAMPLE_COUNT = 500
_MOTION_INTERVAL_S = 0.5
_MIN_EXTENT_M = 0.05  # below this, the direction of motion is noise
_MAX_DEFAULT_ERROR = math.radians(45)  # optical axes that are read as REP-103 give at least 90 degrees
_MAX_CONVERTED_ERROR = math.radians(30)
_ERROR_MARGIN = math.radians(2)
_MIN_CAMERA_PITCH = math.radians(3)  # a camera with less is taken to be level, as in KITTI
_MAX_COURSE_ERROR = 0.1  # mean squared sine of the angle between yaw and course

_logger = logging.getLogger(__name__)


class AxisConvention(NamedTuple):
    """A pose (R, p) in the file is (W R B, W p) in REP-103 axes."""

    description: str
    world_from_file: Array  # W
    body_from_base: Array  # B
    is_scalar_first: bool = False


REP_103 = AxisConvention("REP-103 axes", np.eye(3), np.eye(3))
OPTICAL = AxisConvention("optical axes (z forward, y down)", BODY_FROM_OPTICAL, BODY_FROM_OPTICAL.T)


class PoseSample(NamedTuple):
    """Poses spread over a trajectory, each with the displacement that follows it."""

    rotations: Array  # (n, 3, 3)
    positions: Array  # (n, 3)
    displacements: Array  # (n, 3), in world axes


def select_sample_indices(stamps_s: Array) -> tuple[Array, Array, Array]:
    """Return the start, middle and end indices of short intervals that are spread over the trajectory."""
    count = len(stamps_s)
    mean_interval_s = (stamps_s[-1] - stamps_s[0]) / max(count - 1, 1) or _MOTION_INTERVAL_S
    half_width = int(np.clip(_MOTION_INTERVAL_S / 2 / mean_interval_s, 1, max(count // 8, 1)))
    middle = np.linspace(0, count - 1, min(count, _SAMPLE_COUNT)).astype(int)
    return np.maximum(middle - half_width, 0), middle, np.minimum(middle + half_width, count - 1)


def _compute_body_displacements(sample: PoseSample) -> Array:
    return np.asarray(np.einsum("nji,nj->ni", sample.rotations, sample.displacements))


def _has_motion(sample: PoseSample) -> bool:
    return bool(np.ptp(sample.positions, axis=0).max() > _MIN_EXTENT_M)


def _compute_planarity_error(sample: PoseSample, convention: AxisConvention) -> float:
    """Return the mean tilt of the body plus the slope of the path, in radians."""
    world_up = convention.world_from_file[2]
    body_up = convention.body_from_base[:, 2]
    tilt = np.arccos(np.clip(sample.rotations @ body_up @ world_up, -1, 1)).mean()
    if not _has_motion(sample):
        return float(tilt)
    offsets = sample.positions - sample.positions.mean(axis=0)
    vertical_fraction = float(np.linalg.norm(offsets @ world_up) / np.linalg.norm(offsets))
    return float(tilt) + math.asin(min(vertical_fraction, 1.0))


def _moves_forwards(sample: PoseSample, convention: AxisConvention) -> bool:
    """Return whether most of the motion is along the body's x axis, and more of it forwards than backwards."""
    forward, left, _ = (_compute_body_displacements(sample) @ convention.body_from_base).T
    return not _has_motion(sample) or bool(forward.sum() > 0 and forward @ forward > 3 * (left @ left))


def _iterate_conventions(sample: PoseSample) -> Iterator[AxisConvention]:
    """A camera's pitch is the angle between its optical axis and its direction of travel."""
    yield REP_103
    displacements = _compute_body_displacements(sample)
    _, down, forward = displacements.T
    pitch = math.atan2(-(down @ forward), forward @ forward) if _has_motion(sample) else 0.0
    pitch = pitch if abs(pitch) > _MIN_CAMERA_PITCH else 0.0
    base_from_optical = rotations.from_angles(0.0, pitch, 0.0) @ BODY_FROM_OPTICAL
    yield OPTICAL._replace(world_from_file=base_from_optical, body_from_base=base_from_optical.T)
    yield OPTICAL._replace(body_from_base=base_from_optical.T)
    yield AxisConvention("optical axes in a world with z up", np.eye(3), base_from_optical.T)


def infer_convention(
    sample: PoseSample,
    scalar_first_sample: PoseSample | None,
    source: object,
    require_planar: bool,
    default: AxisConvention = REP_103,
) -> AxisConvention:
    """Return `default` unless another convention fits clearly better.

    `scalar_first_sample` has the same poses with their quaternions read as w, x, y, z, if the file does not state the
    order. If no convention fits, raise RecordingError or, without `require_planar`, return `default`.
    """
    default_error = _compute_planarity_error(sample, default)
    is_default_plausible = default_error < _MAX_DEFAULT_ERROR
    best_error = min(default_error / 2 - _ERROR_MARGIN, _MAX_CONVERTED_ERROR)
    best_convention = None
    for is_scalar_first, poses in ((False, sample), (True, scalar_first_sample)):
        if poses is None:
            continue
        for convention in _iterate_conventions(poses):
            error = _compute_planarity_error(poses, convention)
            may_be_holonomic = convention is REP_103 and not is_default_plausible
            if error < best_error and (may_be_holonomic or _moves_forwards(poses, convention)):
                best_error = error - 1e-6  # the earlier convention wins a tie
                best_convention = convention._replace(is_scalar_first=is_scalar_first)
    if best_convention is not None:
        order = ", with quaternions as w x y z" if best_convention.is_scalar_first else ""
        _logger.warning("%s is read in %s%s", source, best_convention.description, order)
        return best_convention
    if require_planar and not is_default_plausible:
        raise RecordingError(
            f"{source} is {math.degrees(default_error):.0f} deg out of the ground plane, and fits no known axes: "
            "give the pose of the base with x forward and z up, and quaternions as x y z w"
        )
    return default


def infer_radians_per_unit(yaw: Array, displacements: Array, stated_scale: float | None, source: object) -> float:
    """Return the scale that converts `yaw` to radians, by comparing it with the course of `displacements` (n, 2)."""
    east, north = displacements.T
    course = np.arctan2(north, east)
    weights = east**2 + north**2
    has_motion = weights.max() > _MIN_EXTENT_M**2 / 100

    def compute_course_error(angles: Array | float) -> float:
        return float(np.average(np.sin(course - angles) ** 2, weights=weights)) if has_motion else math.inf

    # A hypothesis must explain the course better than a constant does; a holonomic robot satisfies none.
    constant_error = compute_course_error(0.0)
    exceeds_two_pi = np.abs(yaw).max() > 2 * math.pi + 1e-3
    radian_error = compute_course_error(yaw)
    degree_error = compute_course_error(np.radians(yaw))
    if stated_scale is not None:
        scale = stated_scale
    elif degree_error < min(radian_error / 4, constant_error / 2, _MAX_COURSE_ERROR):
        _logger.warning("%s: yaw is read in degrees", source)
        scale = math.pi / 180
    elif exceeds_two_pi and radian_error > _MAX_COURSE_ERROR:
        raise RecordingError(
            f"{source}: yaw goes beyond 2 pi and does not follow the course; it must be counter-clockwise from the "
            "x axis, with its unit in the heading, as `yaw [deg]` or `yaw [rad]`"
        )
    else:
        scale = 1.0
    error = compute_course_error(scale * yaw)
    clockwise_error = min(compute_course_error(zero - scale * yaw) for zero in (0, math.pi / 2))
    if error > _MAX_COURSE_ERROR and clockwise_error < min(error, constant_error) / 10:
        raise RecordingError(f"{source}: yaw is clockwise, like a compass; give it counter-clockwise from the x axis")
    return scale
