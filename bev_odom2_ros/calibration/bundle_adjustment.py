"""Bundle adjustment of one track segment, marginalised onto the intrinsics with the Schur complement.

The intrinsics vector is (log f, distortion, cx / f, cy / f). A ray at the angle a from the optical axis projects to the
radius f tan(k a) / k with k^2 = 1 - distortion, so a distortion of 0 is a pinhole and 1 an equidistant fisheye.
"""

import math

import cv2
import numpy as np

from bev_odom2_ros.utils.arrays import Array

LOG_FOCAL, DISTORTION, PRINCIPAL_POINT = 0, 1, slice(2, 4)
INTRINSIC_COUNT = 4
MAX_RAY_ANGLE = 1.4
PIXEL_SIGMA = 0.4  # the scale of the Cauchy kernel
FINITE_DIFFERENCE_STEP = 1e-6
MIN_OBSERVATION_COUNT = 3
# Levenberg damping, which also fixes the unobservable scale.
POINT_DAMPING = 1.0
POSE_DAMPING = 100.0


def compute_radius(angle: Array, distortion: float) -> Array:
    """Return the image radius in focal lengths."""
    k = np.sqrt(complex(1 - distortion) + 1e-9)
    return np.asarray((np.tan(k * angle) / k).real)


def project_points(points: Array, intrinsics: Array) -> Array:
    radius = np.hypot(points[..., 0], points[..., 1]) + 1e-12
    angle = np.minimum(np.arctan2(radius, points[..., 2]), MAX_RAY_ANGLE)
    normalised = points[..., :2] * (compute_radius(angle, intrinsics[DISTORTION]) / radius)[..., None]
    return np.asarray(normalised + intrinsics[PRINCIPAL_POINT]) * math.exp(intrinsics[LOG_FOCAL])


def _unproject_pixels(pixels: Array, intrinsics: Array) -> Array:
    """Return points (..., 2) on the plane z = 1."""
    normalised = pixels / math.exp(intrinsics[LOG_FOCAL]) - intrinsics[PRINCIPAL_POINT]
    radius = np.linalg.norm(normalised, axis=-1, keepdims=True) + 1e-12
    angles = np.linspace(0, MAX_RAY_ANGLE, 500)
    angle = np.interp(radius, compute_radius(angles, intrinsics[DISTORTION]), angles)
    return np.asarray(normalised / radius * np.tan(angle))


class BundleProblem:
    """Points are (x, y, inverse depth) in the first view. View i sees R_i (x, y, 1) + inverse depth * t_i."""

    def __init__(self, tracks: Array, intrinsics: Array) -> None:
        """Initialise from the essential matrix. `tracks` (views, points, 2) are pixels from the image centre."""
        self.tracks = tracks = tracks[:, np.isfinite(tracks[MIN_OBSERVATION_COUNT - 1, :, 0])]
        self._is_observed = np.isfinite(tracks[..., 0])
        self._pixels = np.nan_to_num(tracks)
        first, last = _unproject_pixels(tracks[[0, -1]][:, self._is_observed[-1]], intrinsics)
        inlier_threshold = 2 / math.exp(intrinsics[LOG_FOCAL])
        essential, _ = cv2.findEssentialMat(first, last, np.eye(3), cv2.RANSAC, 0.999, inlier_threshold)
        _, rotation, translation, *_ = cv2.recoverPose(essential[:3], first, last, np.eye(3), distanceThresh=1e4)
        fractions = np.linspace(0, 1, len(tracks))[:, None]
        self._rotations = np.array([cv2.Rodrigues(vector)[0] for vector in fractions * cv2.Rodrigues(rotation)[0].T])
        self._translations = fractions * translation.T
        self._points = np.column_stack([_unproject_pixels(tracks[0], intrinsics), np.full(tracks.shape[1], 0.1)])
        self._back_substitutions: tuple[Array, ...] = ()

    @property
    def rotation_angle(self) -> float:
        """From the first view to the last, in radians."""
        return float(np.linalg.norm(cv2.Rodrigues(self._rotations[-1])[0]))

    def _linearise_residuals(self, intrinsics: Array) -> tuple[Array, Array, Array, Array]:
        """Return reprojection errors (views, points, 2), and their Jacobians by pose (6), point (3) and intrinsics."""
        bearings = np.column_stack([self._points[:, :2], np.ones(len(self._points))])
        inverse_depths = self._points[:, 2:]
        rotated = bearings @ self._rotations.transpose(0, 2, 1)
        points = rotated + inverse_depths * self._translations[:, None]
        pixels = project_points(points, intrinsics)
        step = FINITE_DIFFERENCE_STEP
        point_differences = [project_points(points + delta, intrinsics) - pixels for delta in step * np.eye(3)]
        intrinsic_differences = [
            project_points(points, intrinsics + delta) - pixels for delta in step * np.eye(INTRINSIC_COUNT)
        ]
        projection_jacobian = np.stack(point_differences, -1) / step
        pose_jacobian = np.concatenate(
            [np.cross(rotated[:, :, None], projection_jacobian), projection_jacobian * inverse_depths[..., None]], -1
        )
        transform_jacobian = np.concatenate([self._rotations[..., :2], self._translations[..., None]], -1)
        point_jacobian = projection_jacobian @ transform_jacobian[:, None]
        return pixels - self._pixels, pose_jacobian, point_jacobian, np.stack(intrinsic_differences, -1) / step

    def build_reduced_system(self, intrinsics: Array, kernel_scale: float) -> tuple[Array, Array]:
        """Return the normal equations (H, b) of an intrinsics update, with the points and poses eliminated."""
        residuals, pose_jacobian, point_jacobian, intrinsic_jacobian = self._linearise_residuals(intrinsics)
        chi2 = np.square(residuals).sum(axis=-1) / (kernel_scale * PIXEL_SIGMA) ** 2
        # A track with an outlier in one view is down-weighted in all.
        track_chi2 = (chi2 * self._is_observed).sum(axis=0) / self._is_observed.sum(axis=0)
        sqrt_weights = (self._is_observed / np.sqrt(1 + chi2) / (1 + track_chi2 / 2))[..., None, None] / PIXEL_SIGMA
        view_count, point_count = self._is_observed.shape
        pose_size = 6 * view_count

        # Columns: the poses, the intrinsics, and the residual. The first pose is fixed.
        augmented = np.zeros((view_count, point_count, 2, pose_size + INTRINSIC_COUNT + 1))
        for view in range(1, view_count):
            augmented[view, :, :, 6 * view : 6 * view + 6] = pose_jacobian[view]
        augmented[..., pose_size:-1] = intrinsic_jacobian
        augmented[..., -1] = residuals
        augmented, point_jacobian = (
            (matrix * sqrt_weights).swapaxes(0, 1).reshape(point_count, 2 * view_count, -1)
            for matrix in (augmented, point_jacobian)
        )

        coupling = point_jacobian.swapaxes(1, 2) @ augmented
        point_hessians = point_jacobian.swapaxes(1, 2) @ point_jacobian + POINT_DAMPING * np.eye(3)
        point_solution = np.linalg.solve(point_hessians, coupling)
        rows = augmented.reshape(-1, augmented.shape[2])
        system = rows.T @ rows - coupling.reshape(3 * point_count, -1).T @ point_solution.reshape(3 * point_count, -1)
        pose_hessian = system[:pose_size, :pose_size] + POSE_DAMPING * np.eye(pose_size)
        pose_solution = np.linalg.solve(pose_hessian, system[:pose_size, pose_size:])
        self._back_substitutions = point_solution, pose_solution
        reduced = system[pose_size:-1, pose_size:] - system[pose_size:-1, :pose_size] @ pose_solution
        return reduced[:, :-1], -reduced[:, -1]

    def apply_update(self, intrinsics_update: Array) -> None:
        """Back-substitute the solution of the last reduced system into the poses and points."""
        point_solution, pose_solution = self._back_substitutions
        augmented_update = np.append(intrinsics_update, 1)
        pose_updates = -pose_solution @ augmented_update
        self._points -= point_solution @ np.append(pose_updates, augmented_update)
        for view, (rotation_vector, translation) in enumerate(pose_updates.reshape(-1, 2, 3)):
            self._rotations[view] = cv2.Rodrigues(rotation_vector)[0] @ self._rotations[view]
            self._translations[view] += translation
