"""Losses, targets and layers, against closed-form values."""

import math

import numpy as np
import pytest
import torch

from bev_odom2_ros.geometry import bev_grid, rotations
from bev_odom2_ros.inference.presets import FullSizePreset
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.factory import build_network
from bev_odom2_ros.network.layers import BandedCorrelation, Correlation
from bev_odom2_ros.network.lite.bev import PlanarFlow
from bev_odom2_ros.network.openvo import SceneFlow
from bev_odom2_ros.training import losses
from bev_odom2_ros.training.full_size_objective import FullSizeObjective, compute_flow_target

IDENTITY = torch.eye(3)[None]
SIX_DOF = torch.ones(1)
PLANAR = torch.zeros(1)


def create_rotation(roll=0.0, pitch=0.0, yaw=0.0):
    return torch.tensor(rotations.from_angles(roll, pitch, yaw), dtype=torch.float32)[None]


def test_pose_3dof_loss_weights_yaw_by_ten():
    motion, target = torch.tensor([[1.0, 0.5, 0.1]]), torch.tensor([[1.2, 0.0, 0.0]])
    assert losses.compute_pose_3dof_loss(motion, target).item() == pytest.approx(1.7)


def test_pose_5dof_loss_is_scale_invariant():
    forward, left = torch.tensor([[1.0, 0, 0]]), torch.tensor([[0, 1.0, 0]])
    assert losses.compute_pose_5dof_loss(IDENTITY, 5 * forward, IDENTITY, forward, SIX_DOF).item() == pytest.approx(
        0, abs=1e-4
    )
    assert losses.compute_pose_5dof_loss(
        create_rotation(yaw=math.pi / 2), left, IDENTITY, forward, SIX_DOF
    ).item() == pytest.approx(2 + 10 * 2)


def test_pose_5dof_loss_ignores_pitch_with_planar_ground_truth():
    pitched = create_rotation(pitch=0.01), torch.tensor([[1.0, 0, 0.05]]), IDENTITY, torch.tensor([[1.0, 0, 0]])
    assert (
        losses.compute_pose_5dof_loss(*pitched, PLANAR).item()
        < 0.001
        < 0.15
        < losses.compute_pose_5dof_loss(*pitched, SIX_DOF).item()
    )


def test_fisher_loss_equals_trace_form():
    mode, target, singular_values = (
        create_rotation(0.1, -0.2, 0.3),
        create_rotation(0.3, 0.1, -0.2),
        torch.tensor([9.0, 5.0, 2.0]),
    )
    precision = (singular_values.sum() - singular_values)[None]
    expected = (
        singular_values.sum() - torch.trace((mode[0] * singular_values).T @ target[0]) - precision.log().sum() / 2
    )
    assert losses.compute_fisher_loss(mode, precision, target, SIX_DOF).item() == pytest.approx(
        expected.item(), abs=1e-4
    )


def test_planar_flow_opposes_robot_motion():
    planar, zero_flow = PlanarFlow(), torch.zeros(1, 2, bev_grid.CELLS_PER_SIDE, bev_grid.CELLS_PER_SIDE)
    forward = planar.compute_flow(torch.tensor([1.5, 0])[None, :, None, None], torch.zeros(1, 1, 1, 1))
    assert forward[0, :, 3, 7].tolist() == [-1.5, 0]
    assert losses.compute_bev_flow_loss(zero_flow, forward).item() == pytest.approx(1.5)
    # The top left cell is 11.75 ahead and 5.75 left; after a quarter turn, 5.75 ahead and 11.75 right.
    left = planar.compute_flow(torch.zeros(1, 2, 1, 1), torch.full((1, 1, 1, 1), math.pi / 2))
    assert left[0, :, 0, 0].tolist() == pytest.approx([-6, -17.5], abs=1e-5)


def test_flow_target_matches_paper_grid():
    objective = FullSizeObjective(network := build_network(NetworkConfig.from_preset("paper")))

    def compute_target(*motion):
        return compute_flow_target(network.points, objective.convert_planar_motion(torch.tensor([motion])))[0].numpy()

    assert compute_target(0.0, 0, 0).shape == (2, 128, 128)
    assert network.pv_correlation.offsets.shape == (11 * 11, 2)
    # One camera height is 1.6 m, or two cells. Forward is up, so the world moves down, and to the right of a robot
    # that moves left.
    assert compute_target(1.0, 0, 0)[:, 5, 99] == pytest.approx([0, 2], abs=1e-4)
    assert compute_target(0.0, 1, 0)[:, 70, 3] == pytest.approx([2, 0], abs=1e-4)
    # After a quarter turn to the left, what was 10 cells ahead is 10 cells to the right.
    assert compute_target(0.0, 0, math.pi / 2)[:, 54, 64] == pytest.approx([10, 10], abs=1e-4)
    assert compute_target(0.0, 0, math.pi / 2)[:, 64, 64] == pytest.approx([0, 0], abs=1e-4)
    inner = slice(5, -5)
    assert (network.splat.cell_indices[inner, inner] == network.pv_splat.cell_indices).all()  # the two volumes line up


@pytest.mark.parametrize("preset", ["nclt", "oxford"])
def test_preset_decodes_training_target_as_motion(preset):
    network, motion = build_network(NetworkConfig.from_preset(preset)), [0.9, -0.2, 0.3]
    transform = FullSizeObjective(network).convert_planar_motion(torch.tensor([motion])).numpy()
    outputs = {"turn": transform[:, :2, 0], "shift": transform[:, :2, 3]}
    assert FullSizePreset(network.config.camera, False).decode_outputs(outputs).motion == pytest.approx(
        motion, abs=1e-5
    )
    assert network.points[0, :, 0, 0].tolist() == pytest.approx([25.6 if preset == "nclt" else 0, -12.8])


def test_banded_correlation_equals_dense_correlation():
    first, second = torch.randn(2, 2, 5, 7, 9, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        BandedCorrelation((7, 9), (2, 3))(first, second), Correlation((7, 9), (2, 3))(first, second)
    )


def test_scene_flow_follows_flow_and_is_differentiable():
    points = torch.tensor(np.indices((1, 4, 6))[::-1, 0].copy(), dtype=torch.float32)[None]  # column, row, 0
    first, second = (
        points.clone().requires_grad_(),
        (points + torch.tensor([0, 0, 2.0])[:, None, None]).requires_grad_(),
    )
    flow = torch.tensor([1.5, -0.5])[None, :, None, None].repeat(1, 1, 4, 6).requires_grad_()
    vectors = SceneFlow((4, 6), 1, 8, 1).compute_vectors(first, second, flow)
    assert vectors[0, :, 2, 1].tolist() == pytest.approx([1.5, -0.5, 2], abs=1e-5)
    assert all(gradient.any() for gradient in torch.autograd.grad(vectors.sum(), (first, second, flow)))
