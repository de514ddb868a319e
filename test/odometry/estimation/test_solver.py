from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bev_odom2_ros.odometry.estimation import residuals, solver
from bev_odom2_ros.odometry.estimation.config import LensConfig, RefinerConfig, SolverConfig
from bev_odom2_ros.odometry.estimation.lens_filter import LensFilter
from bev_odom2_ros.odometry.frontend.patch_warps import compute_row_phases
from bev_odom2_ros.odometry.types import CameraMotion, Matches

from odometry_helpers import CAMERA, compute_numerical_jacobian, create_motion, project_landmarks

NOISE_PX = 0.1
PRIOR_SIGMAS = np.array([0.02, 0.02, 0.1, 0.3, 0.3, 0.3, 0.05, 0.05, 1e-6, 1e-6, 1e-6])


def create_matches(motion, ground_fraction=0.5, outlier_fraction=0.0, count=400):
    """Return matches, and whether each is on the ground."""
    rng = np.random.default_rng(0)
    keyframe_pixels = rng.uniform((20, 140), (620, 400), (count, 2))
    rays = CAMERA.compute_rays(keyframe_pixels)
    is_ground = rng.random(count) < ground_fraction
    inverse_ranges = -rays @ motion.ground_normal * np.where(is_ground, 1, rng.uniform(1.3, 2, count))
    pixels = project_landmarks(rays, inverse_ranges, motion) + rng.normal(0, NOISE_PX, (count, 2))
    pixels += (rng.random((count, 1)) < outlier_fraction) * rng.normal(0, 15, (count, 2))
    whitening = np.tile(np.eye(2) / NOISE_PX, (count, 1, 1))
    return Matches(np.arange(count), keyframe_pixels, pixels, whitening, np.zeros(count, int)), is_ground


def create_rolling_shutter_matches(speed, readout_ratio):
    """Return ground matches of a straight motion of `speed` per frame, with each row seen at its own time."""
    matches, _ = create_matches(create_motion(speed, 0, 0), ground_fraction=1.0)
    rays, pixels = CAMERA.compute_rays(matches.keyframe_pixels), matches.pixels
    for _ in range(20):
        delays = readout_ratio * (pixels - matches.keyframe_pixels)[:, 1] / CAMERA.pinhole.height
        pixels = project_landmarks(rays, -rays[:, 2] * (1 + delays), create_motion(speed, 0, 0))
    return matches._replace(pixels=pixels)


def correct_matches(matches, lens_correction=(0.0, 0.0)):
    lens = LensFilter(CAMERA, LensConfig())
    lens.correction = np.array(lens_correction)
    return lens.correct_matches(matches, np.full(len(matches.pixels), 0.5))


def solve_from_guess(matches, guess):
    problem = solver.Problem(correct_matches(matches), CAMERA.pixel_from_level, guess, PRIOR_SIGMAS)
    return solver.solve_motion(problem, guess, np.array(RefinerConfig().gnc_schedule), SolverConfig())


@pytest.mark.parametrize(("ground_fraction", "outlier_fraction"), [(1.0, 0.0), (0.6, 0.0), (0.6, 0.3)])
def test_solver_recovers_motion_and_ground_plane(ground_fraction, outlier_fraction):
    matches, is_ground = create_matches(create_motion(normal_xy=(0.02, -0.01)), ground_fraction, outlier_fraction)
    solution = solve_from_guess(matches, create_motion(0.29, 0.018, 0.039, normal_xy=(0.015, -0.005)))
    assert solution.motion.planar_motion == pytest.approx([0.3, 0.02, 0.04], abs=0.002)
    assert solution.motion.ground_normal_xy == pytest.approx([0.02, -0.01], abs=0.003)
    is_inlier = solution.patches.chi2 < 9
    assert np.mean((solution.patches.ground_probabilities > 0.5)[is_inlier] == is_ground[is_inlier]) > 0.9


def test_solver_recovers_pure_rotation():
    matches, _ = create_matches(create_motion(0, 0, 0.1))
    solution = solve_from_guess(matches, create_motion(0.005, 0, 0.09))
    assert solution.motion.planar_motion == pytest.approx([0, 0, 0.1], abs=5e-4)


def test_readout_ratio_removes_rolling_shutter_bias():
    matches, guess = create_rolling_shutter_matches(0.3, 0.8), create_motion(0.3, 0, 0)
    assert solve_from_guess(matches, guess).motion.planar_motion[0] > 0.31
    solution = solve_from_guess(matches, replace(guess, readout_ratio=0.8))
    assert solution.motion.planar_motion[0] == pytest.approx(0.3, rel=1e-3)


@pytest.mark.parametrize("readout_ratio", [0.0, 0.2])
def test_calibration_evidence_points_to_readout_ratio(readout_ratio):
    solution = solve_from_guess(create_rolling_shutter_matches(0.3, readout_ratio), create_motion(0.3, 0, 0))
    hessian, gradient = solver.compute_calibration_evidence(solution, PRIOR_SIGMAS, SolverConfig())
    assert -gradient[0] / hessian[0, 0] == pytest.approx(readout_ratio, abs=0.03)


def linearize_residual(observations, motion, inverse_range=None):
    """Linearise the first match; without `inverse_range`, on the ground."""
    rows = np.zeros((2, residuals.COLUMN_COUNT))
    vector = np.concatenate([np.zeros(3), motion.translation, motion.ground_normal_xy, motion.wobble])
    projection = CAMERA.pixel_from_level @ motion.rotation.T
    point = solver.build_linearization_point(projection, motion.rotation, vector, motion.readout_ratio)
    ground_inverse_range = -observations.rays[0] @ motion.ground_normal
    assert residuals.linearize_match(observations, 0, point, inverse_range or ground_inverse_range, rows, True)
    if inverse_range is None:
        residuals.add_ground_jacobian(observations, 0, point.normal, rows, True)
    return rows


def test_residual_is_whitened_reprojection_error():
    motion = create_motion()
    matches, _ = create_matches(motion)
    observations = correct_matches(matches)
    (pixel,) = project_landmarks(observations.rays[:1], np.array([0.4]), motion)
    rows = linearize_residual(observations, motion, 0.4)
    assert rows[:, residuals.RESIDUAL] == pytest.approx((pixel - matches.pixels[0]) / NOISE_PX)
    phases = compute_row_phases(CAMERA, np.array([matches.keyframe_pixels[0], matches.pixels[0]]))
    assert observations.mean_rows[0] == pytest.approx(phases.mean())


@pytest.mark.parametrize("is_ground", [True, False])
def test_residual_jacobian_matches_central_differences(is_ground):
    motion = create_motion()
    matches, _ = create_matches(motion, ground_fraction=1.0)
    matches.whitening[0] = [[3, 1], [-0.5, 2]]
    matches.pixels[0] += 3

    def linearize_at(offsets):
        rotation, translation, normal_xy, wobble, _, readout, lens, inverse_range = np.split(
            offsets, [3, 6, 8, 11, 12, 13, 15]
        )
        rotation = Rotation.from_rotvec(rotation).as_matrix() @ motion.rotation
        perturbed = CameraMotion(rotation, motion.translation + translation, normal_xy, readout.item(), wobble)
        observations = correct_matches(matches, lens)
        radius_squared = np.sum(((matches.pixels[0] - CAMERA.pinhole.matrix[:2, 2]) / CAMERA.pinhole.fx) ** 2)
        observations = observations._replace(whitening=matches.whitening / (1 - lens @ [1, radius_squared]))
        return linearize_residual(observations, perturbed, None if is_ground else 0.4 + inverse_range.item())

    origin = np.zeros(residuals.COLUMN_COUNT)
    expected = compute_numerical_jacobian(lambda offsets: linearize_at(offsets)[:, residuals.RESIDUAL], origin)
    # Off the ground the inverse range is free, so the lens' columns need not hold the ray's length constant.
    columns = [*range(residuals.RESIDUAL), residuals.READOUT]
    columns += [residuals.LENS, residuals.LENS + 1] if is_ground else [residuals.INVERSE_RANGE]
    assert linearize_at(origin)[:, columns] == pytest.approx(expected[:, columns], rel=1e-5, abs=1e-4)


def test_planar_constraint_jacobian_matches_central_differences():
    def compute_residual(values):
        return CameraMotion(np.eye(3), values[:3], values[3:]).ground_normal @ values[:3]

    values, system = np.array([0.3, -0.1, 0.01, 0, 0]), np.zeros((residuals.RESIDUAL + 1,) * 2)
    solver.add_planar_motion_constraint(tuple(values[:3]), (0.0, 0.0, 1.0), SolverConfig(), system)
    weight = system[residuals.TRANSLATION + 2, residuals.TRANSLATION + 2]
    gradient = system[residuals.TRANSLATION : residuals.WOBBLE, residuals.RESIDUAL] / weight
    expected = compute_numerical_jacobian(compute_residual, values) * compute_residual(values)
    assert gradient == pytest.approx(expected, abs=1e-10)
