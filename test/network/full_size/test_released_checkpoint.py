"""The authors' networks with synthetic weights, against test vectors computed by their code."""

import os
import runpy
from functools import cache

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch

from bev_odom2_ros.cli.main import main
from bev_odom2_ros.core.model_format import build_pair_inputs
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import State
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.inference.backend_loader import PRECISIONS
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.network.full_size.fixed_splat import GRID_SIZE, FixedSplat
from bev_odom2_ros.network.full_size.network import AUGMENTATION
from bev_odom2_ros.network.full_size.released_checkpoint import read_released_checkpoint
from bev_odom2_ros.network.full_size.variants import VARIANTS

from backend_helpers import assert_graphs_support_jetpack_6, skip_without_backend
from helpers import extract_frames, render_sequence, run_odometer

POSE_OUTPUTS = ("R", "t", "R_swapped", "t_swapped", "pv_R", "pv_t")


class GoldenVectors:
    """Layouts "A" and "B" are the key layouts of the authors' first and second release."""

    def __init__(self, vector_directory, preset, output_directory):
        self.preset = preset
        self.output_directory = output_directory
        self.path = vector_directory / f"{preset}.golden.npz"
        self.expected = np.load(self.path)
        self._generator = runpy.run_path(str(vector_directory / "make_weights.py"))
        self._weights = self._generator["make_state"](
            vector_directory / f"{preset}.keys.tsv", int(self.expected["seed"])
        )
        assert self._generator["digest"](self._weights) == str(self.expected["weights_sha256"])
        self.get_model_directory = cache(self._import_model)

    def save_checkpoint(self, layout="A", **overrides):
        """An override of None removes the key."""
        weights = {key: value for key, value in (self._weights | overrides).items() if value is not None}
        if layout == "A":
            state_dict = {f"module.{key}": torch.from_numpy(value) for key, value in weights.items()}
            contents = {"model_state_dict": state_dict, "epoch": 1}
        else:
            contents = {key: torch.from_numpy(value) for key, value in self._generator["to_layout_b"](weights).items()}
        path = self.output_directory / "checkpoint.pth"
        torch.save(contents, path)
        return path

    def _import_model(self, layout):
        directory = self.output_directory / layout
        arguments = ["import", self.save_checkpoint(layout), "--out", directory, "--camera", self.path]
        assert main(list(map(str, arguments))) == 0
        return directory

    def assert_matches(self, name, actual):
        expected = self.expected[name]
        tolerance = 1e-4 if name in POSE_OUTPUTS else 1e-4 * np.abs(expected).max()
        assert np.abs(np.reshape(actual, expected.shape) - expected).max() <= tolerance, name


@pytest.fixture(scope="module", params=["nclt", "oxford"])
def vectors(request, data, tmp_path_factory):
    return GoldenVectors(data.parent / "paper-network", request.param, tmp_path_factory.mktemp(request.param))


@pytest.mark.parametrize("backend_name", PRECISIONS)
def test_imported_model_matches_golden_outputs(vectors, backend_name):
    skip_without_backend(backend_name)
    settings = Settings(model=str(vectors.get_model_directory("A")), backend=backend_name, precision="fp32", threads=2)
    backend = Model(settings).backend
    first, second = (
        backend.encode_frame({"image": image[None].astype(np.float32)}) for image in vectors.expected["images"]
    )
    for suffix, pair in (("_swapped", (second, first)), ("", (first, second))):
        outputs = backend.match_frames(build_pair_inputs(*pair, 0.1))
        cosine, sine = outputs["turn"].squeeze(0)
        vectors.assert_matches("R" + suffix, rotations.from_angles(0.0, 0.0, np.arctan2(sine, cosine)))
        vectors.assert_matches("t" + suffix, np.append(outputs["shift"], 0))
    vectors.assert_matches("pv_R", outputs["pv_rotation"])
    vectors.assert_matches("pv_t", outputs["pv_shift"])
    vectors.assert_matches("flow", outputs["flow"])
    for name, channel_stride in (("neck", 16), ("depth", 8)):
        maps = np.concatenate([backend.copy_to_host(encoding[name]) for encoding in (first, second)])
        vectors.assert_matches(name, maps[:, ::channel_stride])


def test_both_key_layouts_give_the_same_weights(vectors):
    first, second = (read_released_checkpoint(vectors.save_checkpoint(layout)) for layout in "AB")
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)
    assert first.unexpected_keys == second.unexpected_keys == []


@torch.no_grad()
def test_splat_matches_golden_cells_and_full_grid(vectors):
    imported = read_released_checkpoint(vectors.save_checkpoint(), vectors.path)
    network = imported.network
    cells = network.compute_cells(imported.camera)
    assert (cells == vectors.expected["cell"]).all()
    vectors.assert_matches("gate_depth", network.depth_gate.numpy())
    neck = network.encode_frame(torch.from_numpy(vectors.expected["images"]).float())["neck"]
    depth, context = network.backbone.depth_net(neck, network.depth_gate, network.context_gate)
    full_grid = np.arange(GRID_SIZE**2).reshape(GRID_SIZE, GRID_SIZE)
    vectors.assert_matches("bev", FixedSplat(cells, full_grid)(context, depth)[:, ::16].numpy())


def test_imported_graphs_support_jetpack_6(vectors):
    assert_graphs_support_jetpack_6(vectors.get_model_directory("A"))


def test_training_camera_is_recovered_from_batch_norm_statistics(vectors):
    nominal = VARIANTS[vectors.preset].camera
    prefix = "backbone.depth_net.bn.running_"
    mean = np.array([171, 150, 183, 160, *AUGMENTATION, *np.ravel(nominal.body_from_optical)], np.float32)
    overrides = {prefix + "mean": mean, prefix + "var": np.zeros_like(mean), "unknown": mean}
    imported = read_released_checkpoint(vectors.save_checkpoint(**overrides))
    assert imported.camera.intrinsics == [171, 150, 183, 160]
    assert imported.camera_source == "the checkpoint"
    assert imported.unexpected_keys == ["unknown"]
    assert read_released_checkpoint(vectors.save_checkpoint()).camera == nominal


def test_import_rejects_incomplete_non_finite_and_truncated_checkpoints(vectors, run_cli_expecting_error, tmp_path):
    def get_import_error(path):
        return run_cli_expecting_error("import", path, "--out", tmp_path / "model")

    assert "lacks fc1.bias" in get_import_error(vectors.save_checkpoint(**{"fc1.bias": None}))
    path = vectors.save_checkpoint(**{"fc1.bias": np.full(512, np.nan, np.float32)})
    assert "must be finite" in get_import_error(path)
    os.truncate(path, 1_000_000)
    assert "truncated" in get_import_error(path)
    assert not (tmp_path / "model").exists()


def test_import_executes_no_code_from_a_pickle(run_cli_expecting_error, tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    for contents, message in (
        ({"model_state_dict": ExecutablePickle()}, "more than tensors"),
        ([1, 2], "not one of the released"),
    ):
        torch.save(contents, tmp_path / "file.pth")
        assert message in run_cli_expecting_error("import", tmp_path / "file.pth", "--out", tmp_path / "model")
    assert not (tmp_path / "executed").exists()


def test_odometer_steps_every_frame_with_sparse_keyframes(vectors):
    """The weights are arbitrary, so the poses come from the refinement."""
    sequence, samples = render_sequence("rooms", 0.8)
    _, expected_pose = samples[-1]
    steps = run_odometer(sequence, extract_frames(samples), model=str(vectors.get_model_directory("A")), threads=2)
    assert State.LOST not in {step.state for step in steps}
    assert steps[-1].pose == pytest.approx(expected_pose, abs=0.03)
    assert 1 <= sum(step.details.is_keyframe for step in steps[1:]) <= 4
