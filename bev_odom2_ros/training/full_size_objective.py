"""The training objective of `paper` and the imported networks: the paper's losses, in the network's metres and axes."""

import torch
from torch import Tensor

from bev_odom2_ros.core import model_format
from bev_odom2_ros.inference.presets import FullSizePreset
from bev_odom2_ros.network.full_size.fixed_splat import CELL_SIZE_M
from bev_odom2_ros.network.full_size.network import FullSizeNetwork
from bev_odom2_ros.network.layers import ModuleWithConstants, disable_autocast
from bev_odom2_ros.training import losses
from bev_odom2_ros.training.pair import Batch


def compute_flow_target(points: Tensor, later_from_earlier: Tensor) -> Tensor:
    """Return the flow in columns and rows of the BEV cells at `points` (1, 2, h, w) under transforms (b, 4, 4)."""
    rotated = torch.einsum("bij,jhw->bihw", later_from_earlier[:, :2, :2], points[0])
    forward, right = ((rotated + later_from_earlier[:, :2, 3, None, None] - points) / CELL_SIZE_M).unbind(1)
    return torch.stack([right, -forward], 1)


def _assemble_pose(translation: Tensor, heading: Tensor) -> Tensor:
    """Return (x, y, yaw) from `translation` (b, 2) and `heading` (b, 2), the yaw's cosine and sine."""
    cosine, sine = heading.chunk(2, 1)
    return torch.cat([translation, sine.atan2(cosine)], 1)


class FullSizeObjective(ModuleWithConstants):
    WEIGHTS = losses.WEIGHTS
    body_from_level: Tensor
    level_from_body: Tensor

    def __init__(self, network: FullSizeNetwork) -> None:
        super().__init__()
        camera = network.config.camera
        assert camera is not None
        self.network = network
        self._height_m = camera.height_m
        self.register_constant("body_from_level", FullSizePreset(camera, False).body_from_level)
        self.register_constant("level_from_body", self.body_from_level.inverse())

    def convert_camera_pose(self, rotation: Tensor, translation: Tensor) -> Tensor:
        """Convert the later camera's pose, in camera heights, to `later_from_earlier` (b, 4, 4) in body axes."""
        inverse_rotation = rotation.transpose(1, 2)
        upper_rows = torch.cat([inverse_rotation, -inverse_rotation @ translation[..., None] * self._height_m], 2)
        last_row = self.body_from_level[3:].expand(len(rotation), 1, 4)
        return self.body_from_level @ torch.cat([upper_rows, last_row], 1) @ self.level_from_body

    def convert_planar_motion(self, motion: Tensor) -> Tensor:
        dx, dy, dyaw = motion.unbind(1)
        zero = torch.zeros_like(dx)
        entries = [dyaw.cos(), -dyaw.sin(), zero, dyaw.sin(), dyaw.cos(), zero, zero, zero, zero + 1]
        return self.convert_camera_pose(torch.stack(entries, 1).reshape(-1, 3, 3), torch.stack([dx, dy, zero], 1))

    def forward(self, batch: Batch) -> tuple[Batch, Tensor]:
        """Return the unweighted losses, and each motion's error (b, 3) in camera heights and radians."""
        encodings = self.network.encode_frame(batch["images"].transpose(0, 1).flatten(0, 1))
        earlier, later = ({name: value.chunk(2)[half] for name, value in encodings.items()} for half in (0, 1))
        outputs = self.network.match_frames(earlier, later, batch["interval_s"])
        with disable_autocast(batch["motion"]):
            planar_target = self.convert_planar_motion(batch["motion"])
            six_dof_target = self.convert_camera_pose(batch["rotation"], batch["translation"])
            target_rotation = six_dof_target[:, :3, :3]
            target_pose = _assemble_pose(planar_target[:, :2, 3], planar_target[:, :2, 0])
            pose = _assemble_pose(outputs[model_format.PLANAR_TRANSLATION], outputs[model_format.PLANAR_ROTATION])
            flow_target = compute_flow_target(self.network.points, planar_target)
            terms = {
                "pose_3dof": losses.compute_pose_3dof_loss(pose, target_pose),
                "pose_5dof": losses.compute_pose_5dof_loss(
                    outputs[model_format.PV_ROTATION],
                    outputs[model_format.PV_TRANSLATION] / self._height_m,
                    target_rotation,
                    six_dof_target[:, :3, 3] / self._height_m,
                    batch["is_six_dof"],
                ),
                "bev_flow": losses.compute_bev_flow_loss(outputs[model_format.BEV_FLOW], flow_target),
            }
            if "precision" in outputs:
                terms["fisher"] = losses.compute_fisher_loss(
                    outputs[model_format.PV_ROTATION], outputs["precision"], target_rotation, batch["is_six_dof"]
                )
        translation_error_m, yaw_error = (pose - target_pose).split([2, 1], 1)
        errors = torch.cat([translation_error_m / self._height_m, yaw_error], 1)
        return {name: term.mean() for name, term in terms.items()}, errors
