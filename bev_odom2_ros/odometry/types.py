"""Data passed between the estimator's components.

Unless a name says otherwise, lengths are camera heights, and vectors are in the keyframe's level axes: z up, x along
the stated ground in the camera's viewing direction. An inverse range is 1 / distance along a unit ray.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.geometry import panorama
from bev_odom2_ros.inference.presets import Prediction
from bev_odom2_ros.odometry.failure_reason import FailureReason
from bev_odom2_ros.odometry.motion_estimate import MotionEstimate
from bev_odom2_ros.utils.arrays import Array

if TYPE_CHECKING:
    from bev_odom2_ros.odometry.estimation.solver import Solution

Pyramid = tuple[Array, ...]
Encoding = dict[str, Any]


@dataclass
class ProcessedFrame:
    """A frame with everything that is computed from its image alone."""

    stamp_ns: int
    pyramid: Pyramid
    is_blank: bool
    encoding: Encoding = field(default_factory=dict)
    # A speculative network prediction, with the encoding of the keyframe that it assumes.
    prefetched_prediction: tuple[Encoding, Prediction | None] | None = None
    stage_seconds: dict[str, float] = field(default_factory=dict)
    corrected_pyramid: Pyramid | None = None  # without the camera's fixed gain pattern, if it has one

    @property
    def tracking_pyramid(self) -> Pyramid:
        return self.corrected_pyramid or self.pyramid


@dataclass(frozen=True)
class Landmarks:
    """Patches of one frame. One whose range is unknown has inverse range 0 and an infinite sigma."""

    pixels: Array  # (n, 2)
    inverse_ranges: Array  # (n,)
    sigmas: Array  # (n,) of the inverse ranges, excluding their common scale
    scale_variance: float = math.inf  # of the logarithm of that scale

    @classmethod
    def create_empty(cls) -> "Landmarks":
        return cls(np.zeros((0, 2)), np.zeros(0), np.zeros(0))

    def select_rows(self, indices: Array) -> "Landmarks":
        return Landmarks(self.pixels[indices], self.inverse_ranges[indices], self.sigmas[indices], self.scale_variance)


@dataclass(frozen=True)
class Keyframe:
    """The frame that later frames are matched against, with its landmarks."""

    frame: ProcessedFrame
    landmarks: Landmarks
    rays: Array  # (n, 3) through the landmarks

    @cached_property
    def panorama_pixels(self) -> Array:
        return panorama.project_points(self.rays)

    def compute_interval_s(self, frame: ProcessedFrame) -> float:
        return max(frame.stamp_ns - self.frame.stamp_ns, 1) / NS_PER_S


@dataclass(frozen=True)
class CameraMotion:
    """The camera's 6-DoF motion since the keyframe, and the ground plane at the keyframe."""

    rotation: Array  # (3, 3) keyframe_from_current
    translation: Array  # (3,)
    ground_normal_xy: Array  # (2,): the upward normal is parallel to (x, y, 1)
    readout_ratio: float = 0.0  # the rolling shutter's readout time over the interval since the keyframe
    # Radians: the change of angular velocity between the two frames, times the readout time.
    wobble: Array = field(default_factory=lambda: np.zeros(3))

    @cached_property
    def ground_normal(self) -> Array:
        x, y = self.ground_normal_xy.tolist()
        return np.asarray(np.divide([x, y, 1.0], math.hypot(x, y, 1)))

    @cached_property
    def ground_from_level(self) -> Array:
        """The rotation (3, 3) whose rows point forward, left and up relative to the estimated ground."""
        x, y, z = self.ground_normal.tolist()
        norm_xz = math.hypot(x, z)
        return np.array([[z / norm_xz, 0, -x / norm_xz], [-x * y / norm_xz, norm_xz, -y * z / norm_xz], [x, y, z]])

    @cached_property
    def planar_motion(self) -> Array:
        """dx, dy and dyaw in the ground plane."""
        axes = self.ground_from_level
        (r00, r01, _), (r10, r11, _), _ = (axes @ self.rotation @ axes.T).tolist()
        return np.array([*(axes[:2] @ self.translation), math.atan2(r10 - r01, r00 + r11)])


class Matches(NamedTuple):
    """The front end's output: keyframe landmarks that were found in the current frame."""

    indices: Array  # (n,) into the keyframe's landmarks
    keyframe_pixels: Array  # (n, 2)
    pixels: Array  # (n, 2) in the current frame
    whitening: Array  # (n, 2, 2): the square root of each pixel position's information matrix
    levels: Array  # (n,) the coarsest pyramid level that contributes to each position

    def select_rows(self, rows: Array) -> "Matches":
        return Matches(*(column[rows] for column in self))


@dataclass(frozen=True)
class RefinementResult:
    estimate: MotionEstimate  # of the camera, at the scale filter's scale
    solution: "Solution"  # at the ground's scale
    support: float  # the inliers, weighted by how well they distinguish the motion from others
    ground_points: Array  # (n, 2) in the keyframe's ground plane
    landmarks: Landmarks  # in the current frame
    has_ground: bool  # whether more patches fit the ground than would by chance


@dataclass(frozen=True)
class TrackingResult:
    """What the images say about the motion since the keyframe. Without an estimate, the step is lost."""

    estimate: MotionEstimate | None = None  # of the base, in metres
    camera_estimate: MotionEstimate | None = None  # the same motion, of the camera, in camera heights
    failure_reason: FailureReason | None = None
    prediction: Prediction | None = None
    refinement: RefinementResult | None = None
