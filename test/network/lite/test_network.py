"""`lite` in torch and as exported graphs, on simulated pairs."""

import numpy as np
import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch

from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.export import export_model
from bev_odom2_ros.network.factory import build_network, load_network

from backend_helpers import ALL_OPENVO_FLAGS, LITE_DIRECTORY
from helpers import extract_frames, render_sequence, run_odometer
from model_helpers import create_simulated_batch


@pytest.fixture(scope="module")
def batch():
    return create_simulated_batch(NetworkConfig.from_preset("lite"), 24)


def predict_with_model(model, batch):
    motions = []
    for images, mask, interval_s in zip(
        batch["images"].float().numpy(), batch["mask"].numpy(), batch["interval_s"], strict=True
    ):
        earlier, later = (model.backend.encode_frame({"image": image[None], "mask": mask[None]}) for image in images)
        motions.append(model.predict_motion(earlier, later, float(interval_s)).motion)
    return np.array(motions)


@torch.no_grad()
def predict_with_network(network, batch):
    estimate, _, _ = network(batch["images"].float(), batch["mask"], batch["interval_s"])
    return estimate.motion.numpy()


def test_bundled_graphs_match_bundled_weights(batch, monkeypatch):
    monkeypatch.setattr("bev_odom2_ros.inference.model.MAX_REFINEMENT_ITERATIONS", 2)  # as in training
    is_related = batch["has_overlap"].numpy() > 0
    expected = predict_with_network(load_network(LITE_DIRECTORY), batch)
    assert predict_with_model(Model(), batch)[is_related] == pytest.approx(expected[is_related], abs=2e-3)


@pytest.mark.parametrize(("scenario", "duration_s"), [("street", 2), ("rooms", 0.8)])
def test_bundled_model_is_accurate_on_test_scenarios(scenario, duration_s):
    """The test scenarios are fixed, whereas the distribution of `batch` changes with the training code."""
    sequence, samples = render_sequence(scenario, duration_s)
    ground_truth = se2.compute_relative_pose(sequence.ground_truth[:-1], sequence.ground_truth[1:])
    _, *steps = run_odometer(sequence, extract_frames(samples), estimator="network")
    translation_error, yaw_error = np.hsplit(np.abs([step.motion for step in steps] - ground_truth), [2])
    assert np.median(translation_error.sum(axis=1)) < 0.1 * np.median(np.abs(ground_truth[:, :2]).sum(axis=1))
    assert np.median(yaw_error) < np.radians(0.05)


def test_openvo_modules_have_no_effect_until_trained_and_are_exported(tmp_path, batch):
    torch.manual_seed(0)
    bundled = load_network(LITE_DIRECTORY)
    bundled_weights = bundled.state_dict()
    network = build_network(NetworkConfig("lite", ALL_OPENVO_FLAGS), bundled_weights)
    initial_motions = predict_with_network(bundled, batch)
    assert predict_with_network(network, batch) == pytest.approx(initial_motions, abs=1e-4)

    for name, parameter in network.named_parameters():
        if name not in bundled_weights:
            parameter.data += 0.1 * torch.randn_like(parameter)
    perturbed_motions = predict_with_network(network, batch)
    export_model(network, tmp_path)
    export_error = np.abs(predict_with_model(Model(Settings(model=str(tmp_path))), batch) - perturbed_motions)
    assert np.median(export_error) < 0.02 * np.median(np.abs(perturbed_motions - initial_motions))
    assert load_network(tmp_path).config == network.config
    mixed_precision = Model(Settings(model=str(tmp_path), backend="torch", precision="bf16"))
    assert mixed_precision.backend.name == "torch (CPU, bf16)"  # loading verifies its outputs
