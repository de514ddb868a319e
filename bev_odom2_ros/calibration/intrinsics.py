"""Self-calibration of the intrinsics, by bundle adjustment over the segments in which the camera rotates."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np

from bev_odom2_ros.calibration.bundle_adjustment import (
    DISTORTION,
    LOG_FOCAL,
    MAX_RAY_ANGLE,
    PRINCIPAL_POINT,
    BundleProblem,
    compute_radius,
)
from bev_odom2_ros.calibration.feature_tracks import track_segments
from bev_odom2_ros.core.errors import CalibrationError
from bev_odom2_ros.geometry.camera import Camera
from bev_odom2_ros.utils.arrays import Array

MAX_WIDTH_PX = 1280  # wider images are downsampled
INITIAL_FOCAL_WIDTHS = 0.6
PRIOR_SIGMAS = np.array([1.0, 0.7, 0.02, 0.02])
FIXED_SIGMA_SCALE = 1e-6  # makes a prior hold its parameter constant
MIN_SEGMENT_ROTATION, MAX_SEGMENT_ROTATION = math.radians(2), 1.5
SUFFICIENT_TOTAL_ROTATION = math.radians(240)
MIN_SEGMENT_COUNT, MAX_SEGMENT_COUNT = 3, 24
# Graduated non-convexity: the kernel scale of each iteration, first with the intrinsics fixed and then free.
STRUCTURE_GNC_SCHEDULE = (30, 20, 10)
JOINT_GNC_SCHEDULE = (10, 6, 6, 4, 4, 2, 2, 1, 1, 1, 1)
MAX_UPDATE = 0.2
MAX_RESTART_COUNT = 4  # the segments are reinitialised until log f changes by less than the tolerance
CONVERGENCE_TOLERANCE = 0.04
# Systematic errors of log f: tracker drift and model error, and the drift that grows with the distortion.
SYSTEMATIC_SIGMA = 0.012
SIGMA_PER_DISTORTION = 0.035
# At a steep pitch, focal length and principal point are ambiguous. Beyond this offset the latter is fixed.
MAX_PRINCIPAL_POINT_OFFSET = 0.09
FIXED_PRINCIPAL_POINT_SIGMA = 0.03
MAX_FOCAL_SIGMA = 0.05
_HINT = "record a sequence with a turn of 45 degrees or more among buildings or trees, or give --calibration"


@dataclass(frozen=True)
class IntrinsicsEstimate:
    camera: Camera
    relative_focal_sigma: float


def _optimise_intrinsics(
    problems: list[BundleProblem], intrinsics: Array, prior: Array, prior_sigmas: Array, kernel_scales: Iterable[float]
) -> tuple[Array, Array]:
    """Run Gauss-Newton. Return the intrinsics, and the larger of the formal and the jackknife standard deviations."""
    for kernel_scale in kernel_scales:
        systems = [problem.build_reduced_system(intrinsics, kernel_scale) for problem in problems]
        hessians, gradients = map(np.array, zip(*systems, strict=True))
        hessian = hessians.sum(axis=0) + np.diag(prior_sigmas**-2)
        gradient = gradients.sum(axis=0) + (prior - intrinsics) / prior_sigmas**2
        update = np.linalg.solve(hessian, gradient)
        update *= min(MAX_UPDATE / (np.abs(update).max() + 1e-12), 1)
        for problem in problems:
            problem.apply_update(update)
        intrinsics = intrinsics + update
    leave_one_out = np.linalg.solve(hessian - hessians, (gradient - gradients)[..., None])[..., 0]
    jackknife_sigmas = leave_one_out.std(axis=0) * math.sqrt(len(problems) - 1)
    return intrinsics, np.maximum(jackknife_sigmas, np.sqrt(np.diag(np.linalg.inv(hessian))))


def _select_rotating_segments(segments: Iterable[Array], intrinsics: Array) -> list[BundleProblem]:
    problems: list[BundleProblem] = []
    for tracks in segments:
        with suppress(cv2.error, TypeError):  # no essential matrix fits
            problem = BundleProblem(tracks, intrinsics)
            if MIN_SEGMENT_ROTATION < problem.rotation_angle < MAX_SEGMENT_ROTATION:
                problems.append(problem)
        problems = sorted(problems, key=lambda problem: -problem.rotation_angle)[:MAX_SEGMENT_COUNT]
        if sum(problem.rotation_angle for problem in problems) > SUFFICIENT_TOTAL_ROTATION:
            break
    if len(problems) < MIN_SEGMENT_COUNT:
        raise CalibrationError(
            f"the focal length is unobservable: corners could be tracked through only {len(problems)} of the required "
            f"{MIN_SEGMENT_COUNT} segments with rotation. The camera rotates too little, or too fast for its frame "
            f"rate, or the scene lacks texture: {_HINT}"
        )
    return problems


def _build_camera(width: int, height: int, focal_px: float, intrinsics: Array) -> Camera:
    """Fit OpenCV's fisheye model, which also represents a pinhole, to `intrinsics`."""
    angles = np.linspace(0, MAX_RAY_ANGLE, 200)
    radii = compute_radius(angles, intrinsics[DISTORTION])
    is_visible = np.maximum.accumulate(radii) < math.hypot(width, height) / (2 * focal_px)
    powers = angles[is_visible, None] ** [3, 5, 7, 9]
    coefficients, *_ = np.linalg.lstsq(powers, (radii - angles)[is_visible], rcond=None)
    cx, cy = (intrinsics[PRINCIPAL_POINT] * focal_px + [(width - 1) / 2, (height - 1) / 2]).tolist()
    return Camera(width, height, focal_px, focal_px, cx, cy, "equidistant", tuple(coefficients.tolist()))


def estimate_intrinsics(images: Iterable[Array], mask: Array | None = None) -> IntrinsicsEstimate:
    """Estimate from grey `images` of one size, assuming square pixels."""
    images = iter(images)
    first_image = next(images)
    height, width = first_image.shape
    downsampling = math.ceil(width / MAX_WIDTH_PX)

    def downsample_image(image: Array) -> Array:
        return cv2.resize(image, None, fx=1 / downsampling, fy=1 / downsampling, interpolation=cv2.INTER_AREA)

    downsampled_mask = None if mask is None else downsample_image(mask * np.uint8(255)) == 255
    centre = np.array([width, height]) / (2 * downsampling) - 0.5
    segments: Iterable[Array] = (
        tracks - centre
        for tracks in track_segments(map(downsample_image, chain([first_image], images)), downsampled_mask)
    )
    intrinsics = prior = np.array([math.log(INITIAL_FOCAL_WIDTHS * width / downsampling), 0, 0, 0])
    prior_sigmas = PRIOR_SIGMAS.copy()
    systematic_sigma = SYSTEMATIC_SIGMA
    for _ in range(MAX_RESTART_COUNT):
        previous = intrinsics
        problems = _select_rotating_segments(segments, previous)
        segments = [problem.tracks for problem in problems]
        _optimise_intrinsics(problems, previous, previous, PRIOR_SIGMAS * FIXED_SIGMA_SCALE, STRUCTURE_GNC_SCHEDULE)
        intrinsics, sigmas = _optimise_intrinsics(problems, previous, prior, prior_sigmas, JOINT_GNC_SCHEDULE)
        last_change = abs(intrinsics[LOG_FOCAL] - previous[LOG_FOCAL])
        if np.abs(intrinsics[PRINCIPAL_POINT]).max() > MAX_PRINCIPAL_POINT_OFFSET:
            intrinsics = previous.copy()
            intrinsics[PRINCIPAL_POINT] = 0
            prior_sigmas[PRINCIPAL_POINT] = PRIOR_SIGMAS[PRINCIPAL_POINT] * FIXED_SIGMA_SCALE
            systematic_sigma = FIXED_PRINCIPAL_POINT_SIGMA
            last_change = 1.0
        elif last_change < CONVERGENCE_TOLERANCE:
            break
    sigma = math.hypot(sigmas[LOG_FOCAL], last_change, systematic_sigma, SIGMA_PER_DISTORTION * intrinsics[DISTORTION])
    if not sigma < MAX_FOCAL_SIGMA:
        raise CalibrationError(
            f"the focal length's standard deviation of {sigma:.0%} exceeds {MAX_FOCAL_SIGMA:.0%}: {_HINT}"
        )
    focal_px = math.exp(intrinsics[LOG_FOCAL]) * downsampling
    return IntrinsicsEstimate(_build_camera(width, height, focal_px, intrinsics), sigma)
