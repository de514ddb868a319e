"""The training sample: an image pair with labels. Lengths are camera heights, in the first camera's level axes.

images           (2, 1, rows, columns) panoramas, or (2, rows, columns, 3) for a full-size preset
interval_s       (1,)
has_overlap      whether the images show the same scene
motion           (3,): dx, dy and dyaw in the ground plane
rotation         (3, 3), and translation (3,): the second camera's pose
is_six_dof       whether that pose includes roll, pitch and z; planar ground truth does not

Panoramas also have `mask`, and per cell of the network's maps `flow`, `is_covisible`, `inverse_range` and `is_ground`,
which are valid where `has_dense_label` is set.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bev_odom2_ros.utils.arrays import Array

Pair = dict[str, Array]
Batch = dict[str, Tensor]


def build_pair(values: Mapping[str, Any]) -> Pair:
    """Convert `values` to arrays, storing floating-point ones as float32."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {name: array.astype(np.float32) if array.dtype.kind == "f" else array for name, array in arrays.items()}


def stack_pairs(pairs: Sequence[Pair]) -> dict[str, Array]:
    return {name: np.stack([pair[name] for pair in pairs]) for name in pairs[0]}


def collate_pairs(pairs: Sequence[Pair], device: torch.device | None = None) -> Batch:
    """Return a batch of float32 tensors."""
    return {name: torch.as_tensor(array, device=device).float() for name, array in stack_pairs(pairs).items()}


def mirror_batch(batch: Batch, is_mirrored: Tensor) -> Batch:
    """Reflect the panorama pairs selected by `is_mirrored` (b,) in the x-z plane, labels included."""
    result = dict(batch)
    for name, value in batch.items():
        if value.ndim >= 4:
            result[name] = torch.where(is_mirrored.view(-1, *[1] * (value.ndim - 1)), value.flip(-1), value)
    sign = 1 - 2 * is_mirrored.float()
    one = torch.ones_like(sign)
    axis_signs = torch.stack([one, sign, one], 1)
    return result | {
        "motion": batch["motion"] * torch.stack([one, sign, sign], 1),
        "translation": batch["translation"] * axis_signs,
        "rotation": batch["rotation"] * axis_signs[:, None] * axis_signs[:, :, None],
        "flow": result["flow"] * torch.stack([sign, one], 1)[..., None, None],
    }
