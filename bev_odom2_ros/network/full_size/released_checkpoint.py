"""Reads the checkpoints that the authors of BEV-ODOM2 released, in both of their key layouts."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import TrainingCamera
from bev_odom2_ros.network.checkpoint import StateDict, read_torch_file
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.full_size.network import AUGMENTATION, FullSizeNetwork
from bev_odom2_ros.network.full_size.variants import VARIANTS

# The heads' layer names in the second release, and in the first.
_HEAD_LAYER_NAMES = {
    "fc": "fc1",
    "fc_rot": "fc2_r",
    "fc_trans": "fc2_t",
    "out_rot": "fc_output_r",
    "out_trans": "fc_output_t",
}
_UNUSED_KEY_PREFIXES = ("preconv.", "backbone.voxel_")
MAX_CONSTANT_VARIANCE = 1e-4  # up to this running variance, the camera batch norm was trained on one calibration


@dataclass(frozen=True)
class ImportedCheckpoint:
    preset: str
    network: FullSizeNetwork
    camera: TrainingCamera
    camera_source: str  # for display
    unexpected_keys: list[str]  # those that no released network has


def _convert_to_first_release_key(key: str, has_head_norm: bool) -> str:
    key = key.removeprefix("module.")
    head, _, remainder = key.partition(".")
    layer, _, suffix = remainder.partition(".")
    if head == "pv_head":
        return f"pvflow_{_HEAD_LAYER_NAMES.get(layer, layer)}.{suffix}"
    if head != "bev_head":
        return key
    index, _, parameter = suffix.partition(".")
    if layer == "conv" and index.isdigit():
        block_index, layer_index = divmod(int(index), 3 if has_head_norm else 2)
        return f"conv121_{block_index + 1}.{layer_index}.{parameter}"
    return f"{_HEAD_LAYER_NAMES.get(layer, layer)}.{suffix}"


def _recover_camera(network: FullSizeNetwork) -> TrainingCamera | None:
    """Recover the training calibration from the running mean of the batch norm that it was the input of."""
    mean, variance = (network.get_buffer(f"backbone.depth_net.bn.running_{name}").numpy() for name in ("mean", "var"))
    intrinsics, augmentation, pose = np.split(mean, [4, 4 + len(AUGMENTATION)])
    if variance.max() > MAX_CONSTANT_VARIANCE or not np.allclose(augmentation, AUGMENTATION, atol=1e-2):
        return None
    return replace(
        network.variant.camera, intrinsics=intrinsics.tolist(), body_from_optical=pose.reshape(3, 4).tolist()
    )


def _read_camera_file(path: Path, nominal: TrainingCamera) -> TrainingCamera:
    try:
        with np.load(path) as arrays:
            (fx, _, cx), (_, fy, cy), _ = arrays["K"].reshape(3, 3).tolist()
            pose = arrays["T_body_cam"].reshape(4, 4)
    except (ValueError, KeyError, TypeError, EOFError) as error:
        raise ModelError(f"{path} must be an .npz file with K (3 x 3) and T_body_cam (4 x 4)") from error
    return replace(nominal, intrinsics=[fx, fy, cx, cy], body_from_optical=pose[:3].tolist())


def _select_camera(network: FullSizeNetwork, camera_path: Path | None) -> tuple[TrainingCamera, str]:
    if camera_path:
        return _read_camera_file(camera_path, network.variant.camera), str(camera_path)
    if camera := _recover_camera(network):
        return camera, "the checkpoint"
    return network.variant.camera, "the data set's nominal values, because the checkpoint contains none"


def _read_state_dict(path: Path) -> StateDict:
    contents = read_torch_file(path)
    if isinstance(contents, dict):
        contents = contents.get("model_state_dict", contents)
    if not isinstance(contents, dict):
        return {}
    return {key: value for key, value in contents.items() if isinstance(key, str) and isinstance(value, Tensor)}


def _detect_preset(path: Path, state_dict: StateDict) -> str:
    bin_counts = [value.shape[:1] for key, value in state_dict.items() if key.endswith("backbone.frustum")]
    for preset, variant in VARIANTS.items():
        if variant.is_released and bin_counts == [(variant.depth_bin_count,)]:
            return preset
    raise ModelError(f"{path} is not one of the released NCLT and Oxford checkpoints: no backbone.frustum matches")


def _validate_weights(path: Path, weights: StateDict, expected_weights: StateDict) -> None:
    for key, expected in expected_weights.items():
        if key not in weights:
            raise ModelError(
                f"{path} lacks {key}; the *_pre and *_init files only initialise training and cannot be imported"
            )
        if weights[key].shape != expected.shape:
            raise ModelError(f"{path}: {key} must have shape {tuple(expected.shape)}, not {tuple(weights[key].shape)}")
        if not torch.isfinite(weights[key]).all():
            raise ModelError(f"{path}: {key} must be finite")


def read_released_checkpoint(
    path: Path, camera_path: Path | None = None, height_m: float | None = None
) -> ImportedCheckpoint:
    state_dict = _read_state_dict(path)
    preset = _detect_preset(path, state_dict)
    network = FullSizeNetwork(NetworkConfig.from_preset(preset))
    has_head_norm = not network.variant.has_decoder_norm
    weights = {_convert_to_first_release_key(key, has_head_norm): value for key, value in state_dict.items()}
    _validate_weights(path, weights, network.state_dict())
    extra_keys = network.load_state_dict(weights, strict=False).unexpected_keys
    camera, camera_source = _select_camera(network, camera_path)
    camera = replace(camera, height_m=height_m or camera.height_m)
    network.set_camera(camera)
    unexpected_keys = [key for key in extra_keys if not key.startswith(_UNUSED_KEY_PREFIXES)]
    return ImportedCheckpoint(preset, network, camera, camera_source, unexpected_keys)
