import numpy as np
import pytest

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import NO_GUESS
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.inference import model as model_module
from bev_odom2_ros.inference.model import Model

from backend_helpers import (
    LITE_DIRECTORY,
    assert_graphs_support_jetpack_6,
    copy_lite_model,
    predict_test_motion,
    skip_without_backend,
    update_graph_hash,
)
from helpers import extract_frames, render_sequence, run_odometer


def test_bundled_model_is_small_and_supports_jetpack_6():
    assert sum(path.stat().st_size for path in LITE_DIRECTORY.iterdir()) < 10e6
    assert_graphs_support_jetpack_6(LITE_DIRECTORY)


def test_predict_motion_iterates_to_a_lower_error_on_long_steps(monkeypatch):
    sequence, samples = render_sequence("rear", 8, rate_hz=2.5)
    ground_truth = se2.compute_relative_pose(sequence.ground_truth[:-1], sequence.ground_truth[1:])

    def compute_mean_forward_error():
        _, *steps = run_odometer(sequence, extract_frames(samples), estimator="network")
        forward_error, _, _ = np.abs([step.motion for step in steps] - ground_truth).mean(axis=0)
        return forward_error

    iterated_error = compute_mean_forward_error()
    monkeypatch.setattr(model_module, "MAX_REFINEMENT_ITERATIONS", 1)
    assert iterated_error < 0.8 * compute_mean_forward_error()


def test_model_runs_a_pair_graph_without_initial_guess(tmp_path):
    """The pair graphs of format 1 have neither the guess inputs nor the guess outputs."""
    onnx = pytest.importorskip("onnx", reason="needs the train extra")
    directory = copy_lite_model(tmp_path / "model")
    pair = onnx.load(directory / "pair.onnx")
    pair.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in NO_GUESS.items())
    for entries in (pair.graph.input, pair.graph.output):
        for entry in [entry for entry in entries if "guess" in entry.name]:
            entries.remove(entry)
    onnx.save(pair, directory / "pair.onnx")
    update_graph_hash(directory)
    motion = predict_test_motion(Model(Settings(model=str(directory))))
    assert motion == pytest.approx(predict_test_motion(Model()), abs=1e-5)


@pytest.mark.parametrize("filename", ["frame.onnx", "pair.onnx", "model.json", "weights.pt"])
def test_model_rejects_an_empty_foreign_or_truncated_file(tmp_path, filename):
    backend_name = "torch" if filename == "weights.pt" else "onnx"
    skip_without_backend(backend_name)
    path = copy_lite_model(tmp_path / "model") / filename
    for contents in (b"", b"text", path.read_bytes()[:50]):
        path.write_bytes(contents)
        with pytest.raises(ModelError, match=filename):
            Model(Settings(model=str(path.parent), backend=backend_name))


@pytest.mark.parametrize("filename", ["frame.onnx", "pair.onnx"])
def test_model_rejects_a_graph_with_one_changed_bit(tmp_path, filename):
    path = copy_lite_model(tmp_path / "model") / filename
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)
    with pytest.raises(ModelError, match="SHA-256"):
        Model(Settings(model=str(path.parent)))


def test_model_rejects_a_missing_graph(tmp_path):
    (copy_lite_model(tmp_path / "model") / "pair.onnx").unlink()
    with pytest.raises(ModelError, match=r"cannot read .*pair\.onnx"):
        Model(Settings(model=str(tmp_path / "model")))


def test_model_rejects_a_newer_format(tmp_path):
    with pytest.raises(ModelError, match="upgrade"):
        Model(Settings(model=str(copy_lite_model(tmp_path / "model", format_version=4))))


def test_model_detects_replacement_during_loading(tmp_path, monkeypatch):
    directory = copy_lite_model(tmp_path / "model")
    replacement = copy_lite_model(tmp_path / "replacement", sha256="of another model")
    select_backend = model_module.select_backend

    def replace_and_select(*arguments):
        (replacement / "model.json").replace(directory / "model.json")
        return select_backend(*arguments)

    monkeypatch.setattr(model_module, "select_backend", replace_and_select)
    with pytest.raises(ModelError, match="replaced while"):
        Model(Settings(model=str(directory)))
