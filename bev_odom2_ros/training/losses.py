"""The paper's three pose-supervised losses, and OpenVO's rotation loss. Each returns one value per sample."""

import torch
from torch import Tensor
from torch.nn import functional

ALPHA = BETA = 10.0  # the paper's weights of rotation against translation
WEIGHTS = {"pose_3dof": 1.0, "pose_5dof": 0.2, "bev_flow": 0.1, "fisher": 0.02}
FULL_WEIGHT_BASELINE = 0.15  # camera heights; the direction of a shorter translation is down-weighted linearly


def compute_pose_3dof_loss(motion: Tensor, target: Tensor) -> Tensor:
    """L1 loss on (dx, dy, dyaw)."""
    x_error, y_error, yaw_error = (motion - target).abs().unbind(1)
    return x_error + y_error + ALPHA * yaw_error


def build_supervision_masks(is_six_dof: Tensor) -> tuple[Tensor, Tensor]:
    """Return masks of the supervised entries of a translation (b, 3) and a rotation (b, 3, 3)."""
    translation_mask = torch.stack([torch.ones_like(is_six_dof), torch.ones_like(is_six_dof), is_six_dof], 1)
    return translation_mask, translation_mask[:, None] * translation_mask[:, :, None]


def compute_pose_5dof_loss(
    rotation: Tensor, translation: Tensor, target_rotation: Tensor, target_translation: Tensor, is_six_dof: Tensor
) -> Tensor:
    """Scale-invariant loss: L1 on the translation's direction plus the Frobenius norm of the rotation difference."""
    translation_mask, rotation_mask = build_supervision_masks(is_six_dof)
    direction = functional.normalize(translation * translation_mask, eps=1e-2)
    target_direction = functional.normalize(target_translation * translation_mask, eps=1e-2)
    direction_weight = (target_translation.norm(dim=1) / FULL_WEIGHT_BASELINE).clamp(max=1)
    rotation_error = (((rotation - target_rotation) * rotation_mask).square().sum((1, 2)) + 1e-12).sqrt()
    return torch.add((direction - target_direction).abs().sum(1) * direction_weight, rotation_error, alpha=BETA)


def compute_bev_flow_loss(flow: Tensor, target: Tensor) -> Tensor:
    """L1 loss between two flow fields (b, 2, rows, columns)."""
    return (flow - target).abs().sum(1).mean((1, 2))


def compute_fisher_loss(rotation: Tensor, precision: Tensor, target_rotation: Tensor, is_six_dof: Tensor) -> Tensor:
    """Negative log-likelihood under a concentrated matrix Fisher distribution, up to a constant.

    With (w, q) the quaternion of the error, tr(F^T R) is below its maximum by 2 sum(precision q^2).
    """
    error = rotation.transpose(1, 2) @ target_rotation
    skew = (error - error.transpose(1, 2)) / 2
    twice_wq = torch.stack([skew[:, 2, 1], skew[:, 0, 2], skew[:, 1, 0]], 1)
    twice_q_squared = twice_wq.square() * 2 / (1 + error.diagonal(0, 1, 2).sum(1, keepdim=True)).clamp(min=0.1)
    axis_mask = torch.stack([is_six_dof, is_six_dof, torch.ones_like(is_six_dof)], 1)
    return ((precision * twice_q_squared - precision.log() / 2) * axis_mask).sum(1)
