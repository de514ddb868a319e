import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch

from bev_odom2_ros.geometry import panorama, rotations
from bev_odom2_ros.network.lite.pose_solver import CellObservations, GaussJordanSolver, PoseSolver


def test_gauss_jordan_solver_matches_numpy_on_badly_scaled_equations():
    system = np.random.default_rng(0).normal(size=(4, 10, 30)) * np.logspace(0, 4, 10)[:, None]
    equations = system @ system.transpose(0, 2, 1)
    update, sigmas = GaussJordanSolver(9)(torch.tensor(equations, dtype=torch.float32))
    covariance = np.linalg.inv(equations[:, :9, :9])
    assert update.numpy() == pytest.approx(-covariance @ equations[:, :9, 9:], rel=1e-3)
    assert sigmas.numpy() == pytest.approx(np.sqrt(covariance.diagonal(axis1=1, axis2=2)), rel=1e-4)


def test_pose_solver_recovers_the_motion_from_ground_flow():
    rotation = rotations.from_angles(0.004, -0.006, 0.08)
    translation = np.array([0.4, -0.1, 0.0])
    pixels = panorama.compute_cell_centres(8).reshape(-1, 2)
    rays = panorama.compute_rays(pixels)
    ground_inverse_range = -rays[:, 2:]
    moved_pixels = panorama.project_points((rays - ground_inverse_range * translation) @ rotation)
    _, moved_row = moved_pixels.T
    is_visible_ground = (ground_inverse_range.ravel() > 0.05) & (moved_row < panorama.ROWS)
    ones = torch.ones(1, 1, len(pixels))
    observations = CellObservations(
        flow=torch.tensor((moved_pixels - pixels).T[None], dtype=torch.float32),
        flow_covariance=torch.cat([0.01 * ones, 0 * ones, 0.01 * ones], 1),
        weight=ones * torch.from_numpy(is_visible_ground),
        ground_probability=ones,
        inverse_range=ones,
        inverse_range_sigma=0.01 * ones,
    )
    solution = PoseSolver(8)(observations, iteration_count=5)
    assert solution.rotation.squeeze(0).numpy() == pytest.approx(rotation, abs=1e-4)
    assert solution.translation.squeeze(0).numpy() == pytest.approx(translation, abs=1e-3)
