"""Builds a network from its config, or loads one from a checkpoint or a model directory."""

from dataclasses import replace
from pathlib import Path

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_directory import resolve_model_files
from bev_odom2_ros.core.model_format import ModelMetadata
from bev_odom2_ros.network.checkpoint import StateDict, load_checkpoint
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.full_size.network import FullSizeNetwork
from bev_odom2_ros.network.lite.network import LiteNetwork

Network = LiteNetwork | FullSizeNetwork


def build_network(config: NetworkConfig, weights: StateDict | None = None) -> Network:
    """Build a network in evaluation mode. Layers missing from `weights` stay untrained; extra weights are ignored."""
    network = LiteNetwork(config) if config.preset == "lite" else FullSizeNetwork(config)
    network.load_state_dict(weights or {}, strict=False)
    if isinstance(network, FullSizeNetwork):
        network.set_camera(config.camera or network.variant.camera)
    return network.eval()


def load_network(path: Path) -> Network:
    """Load a network from a model directory or a training checkpoint."""
    checkpoint = load_checkpoint(path)
    config = NetworkConfig.from_dict(checkpoint)
    if path.is_dir():
        files_directory = resolve_model_files(path)
        metadata = ModelMetadata.read_from(files_directory)
        metadata.verify_weights(files_directory)
        config = replace(config, camera=metadata.camera)  # format 1 stores the camera only in the metadata
    if config.preset != "lite" and config.camera is None:
        raise ModelError(f"{path} has no camera, because it is one file of an imported model: pass its directory")
    network = build_network(config, checkpoint["weights"])
    if network.state_dict().keys() != checkpoint["weights"].keys():
        raise ModelError(f"the weights in {path} do not match the layers of preset {config.preset}")
    return network
