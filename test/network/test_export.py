import json
from pathlib import Path

import pytest

pytest.importorskip("torch", reason="needs the train extra")

import onnx
import torch

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.network.export import export_model
from bev_odom2_ros.network.factory import load_network

from backend_helpers import LITE_DIRECTORY, assert_graphs_support_jetpack_6, copy_lite_model, predict_test_motion


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def exported_directory(tmp_path_factory):
    directory = copy_lite_model(tmp_path_factory.mktemp("export") / "model", sha256="of an earlier model")
    (directory / "notes.txt").write_text("not part of the model")
    export_model(load_network(LITE_DIRECTORY), directory)
    return directory


def test_export_model_keeps_the_released_onnx_names(exported_directory):
    released = json.loads((Path(__file__).parent / "fixtures" / "release_0.2.0.json").read_text())
    for filename, expected in released["graphs"].items():
        graph = onnx.load(exported_directory / filename).graph
        assert {entry.name for entry in graph.input} == set(expected["inputs"])
        assert {entry.name for entry in graph.output} == set(expected["outputs"])
    metadata = json.loads((exported_directory / "model.json").read_text())
    assert metadata.keys() == released["model.json"].keys() | {"weights_sha256"}


def test_export_model_replaces_only_the_model_files(exported_directory):
    assert read_files(exported_directory).keys() == read_files(LITE_DIRECTORY).keys() | {"notes.txt"}
    motion = predict_test_motion(Model(Settings(model=str(exported_directory))))
    assert motion == pytest.approx(predict_test_motion(Model()), abs=1e-5)


def test_exported_graphs_support_jetpack_6(exported_directory):
    assert_graphs_support_jetpack_6(exported_directory)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("matcher.uncertainty_head.2.bias", float("inf"), "weight matcher.uncertainty_head.2.bias"),
        ("encoder.stride2_block.1.running_mean", float("nan"), "weight encoder.stride2_block.1.running_mean"),
        ("encoder.detail_projection.1.running_var", -1.0, "output detail"),
    ],
)
def test_export_model_rejects_non_finite_values_and_keeps_the_old_model(tmp_path, key, value, message):
    directory = copy_lite_model(tmp_path / "model")
    expected_files = read_files(directory)
    network = load_network(directory)
    network.state_dict()[key][0] = value
    with pytest.raises(ModelError, match=message):
        export_model(network, directory)
    assert read_files(directory) == expected_files


def test_load_network_rejects_weights_of_another_model(exported_directory, tmp_path):
    metadata = json.loads((exported_directory / "model.json").read_text())
    directory = copy_lite_model(tmp_path / "model", weights_sha256=metadata["weights_sha256"])
    checkpoint = torch.load(directory / "weights.pt")
    next(iter(checkpoint["weights"].values())).mul_(2)
    torch.save(checkpoint, directory / "weights.pt")
    with pytest.raises(ModelError, match=r"SHA-256 of weights\.pt"):
        load_network(directory)


def test_exported_pair_graph_has_no_operator_that_prevents_cuda_graph_capture(exported_directory):
    assert "Atan" not in {node.op_type for node in onnx.load(exported_directory / "pair.onnx").graph.node}


@pytest.mark.parametrize("source_name", [".", "weights.pt"])
def test_export_command_never_overwrites_its_source(run_cli_expecting_error, tmp_path, source_name):
    directory = copy_lite_model(tmp_path / "model")
    message = run_cli_expecting_error("export", directory / source_name, "--out", directory, "--overwrite")
    assert "is an input" in message


def test_export_command_never_overwrites_a_file_of_no_model(run_cli_expecting_error, tmp_path):
    (tmp_path / "weights.pt").write_text("another network")
    assert "not part of a model" in run_cli_expecting_error("export", LITE_DIRECTORY, "--out", tmp_path, "--overwrite")
    assert read_files(tmp_path) == {"weights.pt": b"another network"}
