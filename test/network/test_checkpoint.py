"""The fixtures were written by releases 0.1.0 and 0.2.0. They list each layer's weight key and shape, in order."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.network.checkpoint import load_checkpoint, save_checkpoint
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.factory import build_network, load_network
from bev_odom2_ros.network.full_size.variants import VARIANTS

from backend_helpers import ALL_OPENVO_FLAGS, LITE_DIRECTORY

# The authors' test vectors pin these layers.
AUTHORS_LAYERS = ("backbone.img_backbone", "backbone.depth_net")


def read_fixture(release):
    return json.loads((Path(__file__).parent / "fixtures" / f"release_{release}.json").read_text())


def list_layers(state_dict):
    return [
        (key, tuple(tensor.shape))
        for key, tensor in state_dict.items()
        if key.endswith("weight") and not key.startswith(AUTHORS_LAYERS)
    ]


@pytest.mark.parametrize(
    ("release", "name", "config"),
    [
        ("0.1.0", "lite", NetworkConfig.from_preset("lite")),
        ("0.2.0", "lite", NetworkConfig.from_preset("lite")),
        ("0.2.0", "lite+openvo", NetworkConfig("lite", ALL_OPENVO_FLAGS)),
        ("0.2.0", "paper+openvo", NetworkConfig("paper", ALL_OPENVO_FLAGS)),
    ],
)
def test_load_checkpoint_migrates_layer_names_in_declaration_order(tmp_path, release, name, config):
    fixture = read_fixture(release)
    state_dict = {
        key: torch.zeros(()).expand(*map(int, shape.split("x")))
        for key, shape in map(str.split, fixture["layers"][name])
    }
    stored = dict.fromkeys(fixture["checkpoint.pt"], "unchanged") | fixture["weights.pt"]
    torch.save(stored | {"weights": state_dict, "latest_weights": state_dict}, tmp_path / "checkpoint.pt")
    checkpoint = load_checkpoint(tmp_path / "checkpoint.pt")
    expected_layers = list_layers(build_network(config).state_dict())
    assert list_layers(checkpoint["weights"]) == expected_layers
    assert list_layers(checkpoint["latest_weights"]) == expected_layers
    assert checkpoint["optimiser"] == "unchanged"
    assert NetworkConfig.from_dict(checkpoint) == NetworkConfig.from_preset("lite")


def test_layer_names_of_format_3_are_unchanged():
    """A renamed layer needs a new format version and a migration."""
    keys = "\n".join(build_network(NetworkConfig("lite", ALL_OPENVO_FLAGS)).state_dict())
    assert hashlib.sha256(keys.encode()).hexdigest()[:16] == "724a50781e8ceabe"


def test_save_checkpoint_writes_the_keys_of_format_2(tmp_path):
    config = NetworkConfig("nclt", ALL_OPENVO_FLAGS, VARIANTS["nclt"].camera, 32)
    save_checkpoint(tmp_path / "weights.pt", config, {})
    stored = torch.load(tmp_path / "weights.pt")
    released = read_fixture("0.2.0")["weights.pt"]
    assert stored["format_version"] == 3
    assert stored.keys() == released.keys()
    assert stored["switches"].keys() == released["switches"].keys() == asdict(ALL_OPENVO_FLAGS).keys()
    assert stored["camera"].keys() == {"width", "height", "intrinsics", "body_from_optical", "height_m"}
    assert NetworkConfig.from_dict(load_checkpoint(tmp_path / "weights.pt")) == config


def test_load_network_restores_saved_weights_exactly(tmp_path):
    network = load_network(LITE_DIRECTORY)
    save_checkpoint(tmp_path / "weights.pt", network.config, {"weights": network.state_dict()})
    torch.testing.assert_close(load_network(tmp_path / "weights.pt").state_dict(), network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"format_version": 4}, "upgrade"),
        ({"model_state_dict": {}}, "bev-odom2 import"),
        ({"format_version": 1, "preset": "lite", "weights": {}}, "do not match the layers"),
        ({"format_version": 1, "preset": "nclt", "weights": {}}, "pass its directory"),
    ],
)
def test_load_network_rejects_unusable_checkpoint(tmp_path, contents, message):
    torch.save(contents, tmp_path / "checkpoint.pt")
    with pytest.raises(ModelError, match=message):
        load_network(tmp_path / "checkpoint.pt")
