"""The checkpoint format, used by training checkpoints and by the weights in a model directory.

Format 1 has no feature flags or camera. Formats 1 and 2 have other layer names, which `load_checkpoint` migrates.
Optimiser state is indexed by parameter order, so the order in which layers are declared is part of the format.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_directory import resolve_model_files
from bev_odom2_ros.core.model_format import WEIGHTS_FILENAME
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.utils.files import replace_atomically

FORMAT_VERSION = 3
StateDict = dict[str, Tensor]

_STATE_DICT_ENTRIES = ("weights", "latest_weights")
# Each component of a dotted state-dict key in formats 1 and 2, and its name since format 3.
_RENAMED_LAYERS = {
    # lite.encoder
    "to_2": "stride2_block",
    "to_4": "stride4_block",
    "to_8": "stride8_block",
    "place": "position_embedding",
    "scene": "context_unet",
    "camera": "field_of_view_gate",
    "fine": "fine_projection",
    "middle": "middle_projection",
    "coarse": "coarse_projection",
    "detail": "detail_projection",
    "depth": "depth_head",
    "bev": "bev_projection",
    # lite.perspective
    "squeeze": "volume_projection",
    "decode": "decoder",
    "vote": "match_head",
    "review": "residual_block",
    "trust": "blend_head",
    "smooth": "smoothing_block",
    "smooth_head": "flow_update_head",
    "judge": "confidence_block",
    # lite.network
    "lift": "lift_projection",
    "fuse": "fusion_unet",
    "doubt": "uncertainty_head",
    # layers
    "enter": "input_block",
    "down": "down_block",
    "whole": "global_context",
    "bottom": "bottleneck",
    "leave": "output_layer",
    # openvo
    "time": "time_condition",
    "tokens": "geometry_tokens",
    "fisher": "fisher_rotation",
    "attend": "attention",
    "embed": "patch_embedding",
    "project": "qkv_projection",
    "merge": "output_projection",
    "feed": "feed_forward",
}


def save_checkpoint(path: Path, config: NetworkConfig, contents: dict[str, Any]) -> None:
    with replace_atomically(path) as temporary_path:
        torch.save({"format_version": FORMAT_VERSION, **config.to_dict(), **contents}, temporary_path)


def read_torch_file(path: Path) -> Any:
    """Read tensors and plain values. No code in the file is executed."""
    if not path.is_file():
        raise ModelError(f"{path} does not exist")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a corrupted pickle can raise any exception type
        raise ModelError(
            f"{path} is truncated, is not a PyTorch file, or contains more than tensors and plain values"
        ) from error


def _migrate_state_dict(state_dict: StateDict) -> StateDict:
    return {
        ".".join(_RENAMED_LAYERS.get(component, component) for component in key.split(".")): tensor
        for key, tensor in state_dict.items()
    }


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Load a training checkpoint, or the weights of a model directory.

    The network config and the state dicts are migrated to the current format. `format_version` and all other entries
    are returned as stored.
    """
    contents = read_torch_file(resolve_model_files(path) / WEIGHTS_FILENAME if path.is_dir() else path)
    if not isinstance(contents, dict) or "format_version" not in contents:
        raise ModelError(
            f"{path} was not written by `bev-odom2 train`; `bev-odom2 import` reads the authors' checkpoints"
        )
    version = contents["format_version"]
    if version > FORMAT_VERSION:
        raise ModelError(f"{path} has format {version}, which is newer than {FORMAT_VERSION}: upgrade bev_odom2_ros")
    if version < 2:
        contents = NetworkConfig.from_preset(contents["preset"]).to_dict() | contents
    if version < 3:
        contents |= {entry: _migrate_state_dict(contents[entry]) for entry in _STATE_DICT_ENTRIES if entry in contents}
    return dict(contents)
