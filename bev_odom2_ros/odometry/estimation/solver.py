"""Two-view pose and ground plane by robust Gauss-Newton with graduated non-convexity.

The parameters are the rotation R, the translation t, the ground normal n and the rolling shutter's wobble. Each match
has the residual e(rho) of `residuals`, and is explained by a mixture of two models, weighted by their responsibilities
under a Student distribution:

    ground:      rho = -n . r, within the ground's roughness; this fixes the scale
    off-ground:  rho is free and marginalised out, which leaves the epipolar constraint

Unlike an essential matrix, the mixture is not degenerate on a plane, at a small baseline or in pure rotation. The
remaining residuals are a Gaussian prior on every parameter, and the planar-motion constraint n . t = 0.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bev_odom2_ros.odometry.estimation.config import SolverConfig
from bev_odom2_ros.odometry.estimation.linear_algebra import (
    Vector,
    compute_cross_product,
    compute_rotation_vector,
    invert_and_solve,
    multiply_by_transpose,
    rotate_columns,
)
from bev_odom2_ros.odometry.estimation.residuals import (
    COLUMN_COUNT,
    INVERSE_RANGE,
    NORMAL,
    PARAMETER_COUNT,
    READOUT,
    RESIDUAL,
    ROTATION,
    TRANSLATION,
    WOBBLE,
    LinearizationPoint,
    Observations,
    add_ground_jacobian,
    linearize_match,
)
from bev_odom2_ros.odometry.types import CameraMotion
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.jit import compile_kernel

PLANAR_PARAMETERS = [TRANSLATION, TRANSLATION + 1, ROTATION + 2]  # dx, dy, dyaw
_MOTION_SYSTEM_SIZE, _CALIBRATION_SYSTEM_SIZE = RESIDUAL + 1, INVERSE_RANGE
_OUTLIER_CHI2 = 1e6


class PatchEstimates(NamedTuple):
    """Per match, each of shape (n,)."""

    inverse_ranges: Array
    inverse_range_sigmas: Array  # given the motion
    ground_probabilities: Array
    chi2: Array  # under the model that fits better


class Problem(NamedTuple):
    observations: Observations
    pixel_from_level: Array  # (3, 3)
    prior: CameraMotion
    prior_sigmas: Array  # (PARAMETER_COUNT,)


@dataclass(frozen=True)
class Solution:
    problem: Problem
    motion: CameraMotion
    covariance: Array  # (PARAMETER_COUNT, PARAMETER_COUNT)
    patches: PatchEstimates


class _Parameters(NamedTuple):
    rotation: Array  # (3, 3)
    vector: Array  # (PARAMETER_COUNT,); its rotation entries are unused
    readout_ratio: float


def _pack_parameters(motion: CameraMotion) -> _Parameters:
    vector = np.concatenate([np.zeros(3), motion.translation, motion.ground_normal_xy, motion.wobble])
    return _Parameters(np.array(motion.rotation, order="C"), vector, motion.readout_ratio)


def solve_motion(problem: Problem, initial_guess: CameraMotion, gnc_schedule: Array, config: SolverConfig) -> Solution:
    """Run one iteration per row (kernel scale, plane tolerance) of `gnc_schedule`."""
    estimate = _pack_parameters(initial_guess)
    patches = PatchEstimates(*np.zeros((4, len(problem.observations.rays))))
    system = _run_iterations(problem, estimate, gnc_schedule, config, patches, _MOTION_SYSTEM_SIZE)
    _, translation, normal_xy, wobble = np.split(estimate.vector, [TRANSLATION, NORMAL, WOBBLE])
    motion = CameraMotion(estimate.rotation, translation, normal_xy, estimate.readout_ratio, wobble)
    return Solution(problem, motion, system[:RESIDUAL, :RESIDUAL], patches)


def compute_calibration_evidence(solution: Solution, prior_sigmas: Array, config: SolverConfig) -> tuple[Array, Array]:
    """Return the Hessian (3, 3) and gradient (3,) of the cost by the calibration, with the motion marginalised out."""
    patches = PatchEstimates(*np.array(solution.patches))
    problem = solution.problem._replace(prior_sigmas=prior_sigmas)
    final_stage = np.array([[1.0, 0.0]])
    system = _run_iterations(
        problem, _pack_parameters(solution.motion), final_stage, config, patches, _CALIBRATION_SYSTEM_SIZE
    )
    coupling = system[:RESIDUAL, RESIDUAL:]
    reduced = system[READOUT:, RESIDUAL:] - coupling[:, 1:].T @ np.linalg.solve(system[:RESIDUAL, :RESIDUAL], coupling)
    return reduced[:, 1:], reduced[:, 0]


def _run_iterations(
    problem: Problem,
    estimate: _Parameters,
    gnc_schedule: Array,
    config: SolverConfig,
    patches: PatchEstimates,
    size: int,
) -> Array:
    system = np.empty((size, size))
    prior = _pack_parameters(problem.prior)
    buffers = np.empty((3, 3)), np.empty((2, 2, COLUMN_COUNT))
    _iterate_gauss_newton(
        problem.observations,
        problem.pixel_from_level,
        prior,
        problem.prior_sigmas,
        gnc_schedule,
        config,
        estimate,
        system,
        patches,
        *buffers,
    )
    return system


@compile_kernel
def _iterate_gauss_newton(
    observations: Observations,
    pixel_from_level: Array,
    prior: _Parameters,
    prior_sigmas: Array,
    gnc_schedule: Array,
    config: SolverConfig,
    estimate: _Parameters,
    system: Array,
    patches: PatchEstimates,
    matrix_buffer: Array,
    row_buffers: Array,
) -> None:
    """Update `estimate` and `patches`, and leave the parameters' covariance in `system`.

    If `system` has the calibration's columns, only fill it with the normal equations.
    """
    vector = estimate.vector
    has_calibration = len(system) == _CALIBRATION_SYSTEM_SIZE
    for k in range(len(gnc_schedule)):
        for i in range(len(system)):
            for j in range(len(system)):
                system[i, j] = 0
        multiply_by_transpose(pixel_from_level, estimate.rotation, matrix_buffer)
        point = build_linearization_point(matrix_buffer, estimate.rotation, vector, estimate.readout_ratio)
        stage = gnc_schedule[k, 0], gnc_schedule[k, 1]
        if has_calibration:  # a literal argument lets the compiler unroll the loops over the columns
            _add_matches(observations, point, stage, config, system, patches, row_buffers, True)
        else:
            _add_matches(observations, point, stage, config, system, patches, row_buffers, False)
        multiply_by_transpose(estimate.rotation, prior.rotation, matrix_buffer)
        rotation_error = compute_rotation_vector(matrix_buffer)
        for i in range(PARAMETER_COUNT):
            error = rotation_error[i] if i < TRANSLATION else vector[i] - prior.vector[i]
            system[i, i] += prior_sigmas[i] ** -2
            system[i, RESIDUAL] += error / prior_sigmas[i] ** 2
        add_planar_motion_constraint(point.translation, point.normal, config, system)
        if has_calibration:
            return
        invert_and_solve(system)
        rotate_columns(-system[0, RESIDUAL], -system[1, RESIDUAL], -system[2, RESIDUAL], estimate.rotation)
        for i in range(TRANSLATION, PARAMETER_COUNT):
            vector[i] -= system[i, RESIDUAL]


@compile_kernel
def build_linearization_point(
    projection: Array, rotation: Array, vector: Array, readout_ratio: float
) -> LinearizationPoint:
    rotation_vector = compute_rotation_vector(rotation)
    x, y, z = translation = vector[TRANSLATION], vector[TRANSLATION + 1], vector[TRANSLATION + 2]
    u, v, w = compute_cross_product(rotation_vector, translation)
    normal_z = 1 / math.sqrt(1 + vector[NORMAL] ** 2 + vector[NORMAL + 1] ** 2)
    normal = vector[NORMAL] * normal_z, vector[NORMAL + 1] * normal_z, normal_z
    wobble = vector[WOBBLE], vector[WOBBLE + 1], vector[WOBBLE + 2]
    velocity = x + u / 2, y + v / 2, z + w / 2
    return LinearizationPoint(projection, rotation_vector, translation, velocity, normal, wobble, readout_ratio)


@compile_kernel
def add_planar_motion_constraint(translation: Vector, normal: Vector, config: SolverConfig, system: Array) -> None:
    """Add the residual n . t to the normal equations: the robot moves within the ground plane."""
    x, y, z = translation
    jacobian = (*normal, x * normal[2], y * normal[2])
    residual = normal[0] * x + normal[1] * y + normal[2] * z
    variance = config.climb_sigma**2 * (x * x + y * y + z * z) + config.bounce_sigma**2
    for i in range(len(jacobian)):
        system[TRANSLATION + i, RESIDUAL] += jacobian[i] * residual / variance
        for j in range(len(jacobian)):
            system[TRANSLATION + i, TRANSLATION + j] += jacobian[i] * jacobian[j] / variance


@compile_kernel
def _marginalize_inverse_range(rows: Array, sigma: float, is_free: bool, size: int) -> tuple[float, float]:
    """Rotate `rows` onto the epipolar line, and down-weight the row along it for an inverse range with `sigma`.

    Return chi2 and the variance along the line. A free inverse range has been fitted to this residual already, so its
    row is down-weighted twice.
    """
    norm = math.sqrt(rows[0, INVERSE_RANGE] ** 2 + rows[1, INVERSE_RANGE] ** 2)
    cos, sin = (rows[0, INVERSE_RANGE] / norm, rows[1, INVERSE_RANGE] / norm) if norm > 1e-9 else (1.0, 0.0)
    variance = 1 + (sigma * norm) ** 2
    weight = 1 / (variance if is_free else math.sqrt(variance))
    for k in range(size):
        rows[0, k], rows[1, k] = (cos * rows[0, k] + sin * rows[1, k]) * weight, cos * rows[1, k] - sin * rows[0, k]
    return rows[0, RESIDUAL] ** 2 + rows[1, RESIDUAL] ** 2, variance


@compile_kernel
def _add_rows(system: Array, rows: Array, weight: float, size: int) -> None:
    if weight > 1e-5:
        for i in range(size):
            first, second = weight * rows[0, i], weight * rows[1, i]
            for j in range(size):
                system[i, j] += first * rows[0, j] + second * rows[1, j]


@compile_kernel
def _project_on_epipolar_line(rows: Array) -> tuple[float, float]:
    """Return the gradient and the Hessian of half the squared residual by the inverse range."""
    gradient = rows[0, INVERSE_RANGE] * rows[0, RESIDUAL] + rows[1, INVERSE_RANGE] * rows[1, RESIDUAL]
    return gradient, rows[0, INVERSE_RANGE] ** 2 + rows[1, INVERSE_RANGE] ** 2


@compile_kernel
def _add_matches(
    observations: Observations,
    point: LinearizationPoint,
    gnc_stage: tuple[float, float],
    config: SolverConfig,
    system: Array,
    patches: PatchEstimates,
    row_buffers: Array,
    has_calibration: bool,
) -> None:
    """Add both models of each match to the normal equations, weighted by responsibility and the robust kernel."""
    size = _CALIBRATION_SYSTEM_SIZE if has_calibration else _MOTION_SYSTEM_SIZE
    translation, normal = point.translation, point.normal
    kernel_scale, plane_tolerance = gnc_stage
    kernel_variance = config.student_dof * kernel_scale
    free_rows, ground_rows = row_buffers[0], row_buffers[1]
    baseline = math.sqrt(translation[0] ** 2 + translation[1] ** 2) + 1e-9
    for n in range(len(observations.rays)):
        x, y, z = observations.rays[n, 0], observations.rays[n, 1], observations.rays[n, 2]
        ground_inverse_range = -(normal[0] * x + normal[1] * y + normal[2] * z)
        lower_bound = max(config.below_ground_fraction * ground_inverse_range - config.below_ground_margin, 0.0)
        prior_mean = max(ground_inverse_range, config.min_prior_inverse_range)
        upper_bound = config.max_inverse_range_ratio * prior_mean

        inverse_range = max(patches.inverse_ranges[n], lower_bound)
        for _ in range(1 if patches.inverse_ranges[n] > 0 else 2):
            if linearize_match(observations, n, point, inverse_range, free_rows, has_calibration):
                gradient, hessian = _project_on_epipolar_line(free_rows)
                gradient += (inverse_range - prior_mean) * config.inverse_range_prior_precision
                inverse_range -= gradient / (hessian + config.inverse_range_prior_precision)
                inverse_range = min(max(inverse_range, lower_bound), upper_bound)
            else:
                inverse_range = lower_bound
        if not linearize_match(observations, n, point, inverse_range, free_rows, has_calibration):
            patches.inverse_ranges[n] = lower_bound
            patches.ground_probabilities[n] = 0.0
            patches.chi2[n] = _OUTLIER_CHI2
            continue
        gradient, hessian = _project_on_epipolar_line(free_rows)
        hessian += 1e-9
        free_sigma = config.inverse_range_relative_sigma * prior_mean
        free_chi2, free_variance = _marginalize_inverse_range(free_rows, free_sigma, True, size)
        free_chi2 += gradient**2 / hessian * (1 - 1 / free_variance**2)  # the excess beyond the bounds counts in full
        free_kernel = 1 / (1 + free_chi2 / kernel_variance)
        free_weight = free_kernel * math.sqrt(free_kernel)

        ground_chi2 = _OUTLIER_CHI2
        responsibility = 0.0
        if ground_inverse_range > config.min_ground_inverse_range and linearize_match(
            observations, n, point, ground_inverse_range, ground_rows, has_calibration
        ):
            add_ground_jacobian(observations, n, normal, ground_rows, has_calibration)
            lateral_offset = (x * translation[1] - y * translation[0]) / (baseline * ground_inverse_range)
            roughness = config.roughness + config.range_roughness / ground_inverse_range**2
            roughness += config.lateral_roughness * lateral_offset**2
            ground_sigma = ground_inverse_range * (roughness + plane_tolerance)
            ground_chi2, ground_variance = _marginalize_inverse_range(ground_rows, ground_sigma, False, size)
            ground_kernel = 1 / (1 + ground_chi2 / kernel_variance)
            ground_weight = ground_kernel * math.sqrt(ground_kernel)
            ground_density = observations.ground_priors[n] * ground_weight * ground_kernel / math.sqrt(ground_variance)
            free_density = (1 - observations.ground_priors[n]) * free_weight * free_kernel / math.sqrt(free_variance)
            responsibility = ground_density / (ground_density + free_density + 1e-300)
            _add_rows(system, ground_rows, responsibility * ground_weight, size)
        _add_rows(system, free_rows, (1 - responsibility) * free_weight, size)

        patches.inverse_ranges[n] = inverse_range
        patches.inverse_range_sigmas[n] = 1 / math.sqrt(hessian)
        patches.ground_probabilities[n] = responsibility
        patches.chi2[n] = min(free_chi2, ground_chi2)
