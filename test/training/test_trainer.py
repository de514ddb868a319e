"""Optimisation steps of each preset. The full-size ones have a small camera, and `paper` a quarter of its grid."""

import copy
from dataclasses import replace

import pytest
import torch

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.export import export_model
from bev_odom2_ros.network.factory import build_network
from bev_odom2_ros.network.full_size.variants import VARIANTS
from bev_odom2_ros.training.config import TrainingConfig
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.optimiser import WEIGHT_DECAY, MuonOptimiser
from bev_odom2_ros.training.trainer import RuntimeOptions, Trainer

from model_helpers import create_simulated_batch

ALL_FEATURES = FeatureFlags(time_condition=True, scene_flow=True, geometry_tokens=True, fisher_rotation=True)
LITE = NetworkConfig.from_preset("lite")


@pytest.fixture(autouse=True)
def flush_denormals():
    """An overfitted network has many denormal numbers, which are slow."""
    torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)


def create_trainer(network_config, config, device="cpu", **runtime):
    torch.manual_seed(0)
    context = DistributedContext(torch.device(device))
    return Trainer(build_network(network_config), config, context, RuntimeOptions(**runtime))


def overfit_batch(network_config, config, *loss_names):
    """Train on one batch until each named loss has been below 30 % of its initial value."""
    trainer = create_trainer(network_config, config)
    batch = create_simulated_batch(network_config, config.batch_size)
    initial_losses = trainer.train_step(batch)
    while loss_names:
        assert trainer.step < config.step_count, loss_names
        losses = trainer.train_step(batch)
        loss_names = [name for name in loss_names if losses[name] > 0.3 * initial_losses[name]]
    return trainer, batch


def test_lite_overfits_one_batch():
    overfit_batch(NetworkConfig("lite", ALL_FEATURES), TrainingConfig(150, 4, 5e-3), "pose_3dof", "bev_flow")


@pytest.mark.parametrize("preset", ["paper", "nclt", "oxford"])
def test_full_size_preset_overfits_one_batch(preset, tmp_path):
    camera = replace(VARIANTS[preset].camera, width=64, height=32, intrinsics=[35, 35, 31.5, 15.5])
    flags = ALL_FEATURES if preset == "paper" else FeatureFlags(time_condition=True)
    network_config = NetworkConfig(preset, flags, camera, 32)
    trainer, batch = overfit_batch(network_config, TrainingConfig(120, 3, 1e-4, steps_per_epoch=10), "pose_3dof")
    # The flow needs thousands of steps at this rate, but only its loss gives this layer a gradient.
    assert trainer.network.flow_net.outc.weight.grad.any()
    if preset == "paper":
        export_model(build_network(network_config, trainer.get_export_weights()), tmp_path)
        motions = []
        for backend in ("onnx", "torch"):
            model = Model(Settings(model=str(tmp_path), backend=backend))
            earlier, later = (
                model.backend.encode_frame({"image": image[None].numpy()}) for image in batch["images"][0]
            )
            motions.append(model.predict_motion(earlier, later, 0.1).motion)
        assert motions[0] == pytest.approx(motions[1], abs=1e-3)


@pytest.mark.parametrize("field", ["images", "motion"])
def test_non_finite_step_changes_no_weight_or_statistic(field):
    trainer = create_trainer(LITE, TrainingConfig(10, 2, 1e-3))
    batch = create_simulated_batch(LITE, 2)
    trainer.train_step(batch)
    expected = copy.deepcopy(trainer.state_dict())
    assert trainer.train_step(batch | {field: batch[field] * torch.nan}) is None
    state = trainer.state_dict()
    for key in ("weights", "latest_weights"):
        for name, tensor in state[key].items():
            assert not tensor.is_floating_point() or torch.equal(tensor, expected[key][name]), name
    assert trainer.train_step(batch) is not None
    assert all(tensor.isfinite().all() for tensor in trainer.get_export_weights().values())


def test_muon_update_equals_torch_muon():
    layer = torch.nn.Conv2d(16, 24, 3).to(memory_format=torch.channels_last)
    matrix = layer.weight.detach().permute(0, 2, 3, 1).flatten(1).clone()
    reference = torch.optim.Muon([matrix], 0.01, WEIGHT_DECAY, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimiser = MuonOptimiser(layer)
    optimiser.set_learning_rate(0.01)
    for _ in range(3):
        layer.weight.grad = torch.randn_like(layer.weight)
        matrix.grad = layer.weight.grad.permute(0, 2, 3, 1).flatten(1).clone()
        reference.step()
        optimiser.update_parameters()
    torch.testing.assert_close(layer.weight.permute(0, 2, 3, 1).flatten(1), matrix, rtol=0, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_step_matches_eager_step():
    batch = create_simulated_batch(LITE, 16)
    losses = []
    for cuda_graph in (False, True):
        trainer = create_trainer(LITE, TrainingConfig(20, 16, 2e-3), "cuda", cuda_graph=cuda_graph)
        losses.append([float(trainer.train_step(batch)["depth"]) for _ in range(20)])
        assert trainer.train_step(batch | {"images": batch["images"] * torch.nan}) is None
        assert all(tensor.isfinite().all() for tensor in trainer.network.state_dict().values())
    eager, graphed = losses
    assert graphed == pytest.approx(eager, rel=0.05)
    assert graphed[-1] < 0.9 * graphed[4]
