"""The `train` command."""

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bev_odom2_ros.core.resources import MODELS_DIRECTORY
from bev_odom2_ros.network.checkpoint import load_checkpoint
from bev_odom2_ros.network.full_size import imagenet
from bev_odom2_ros.network.full_size.resnet import ResNet50
from bev_odom2_ros.training import comparison
from bev_odom2_ros.training.loop import UNTIMED_STEP_COUNT

from helpers import read_summary

PAUSE_AFTER_ONE_STEP = ("--minutes", 1e-6)


@pytest.fixture
def command(street_directory):
    return "train", street_directory, "--config", street_directory / "settings.yaml", "--batch-size", 3, "--steps", 8


def start_process(*arguments, launcher=()):
    command_line = [sys.executable, *launcher, "-m", "bev_odom2_ros", *map(str, arguments)]
    return subprocess.Popen(command_line, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=subprocess.PIPE, text=True)


def load_weights(path):
    return load_checkpoint(path)["weights"]


def test_train_resumes_exactly_after_kill(command, street_directory, tmp_path, run_cli):
    command = (*command, "--save-every", 2, "--validate", street_directory)
    reference = tmp_path / "reference"
    resumed = tmp_path / "resumed"
    with start_process(*command, "--out", reference, "--workers", 0) as reference_process:
        with start_process(*command, "--out", resumed) as killed_process:
            while not (resumed / "checkpoint.pt").exists() and killed_process.poll() is None:
                time.sleep(0.01)
            killed_process.kill()
        assert load_checkpoint(resumed / "checkpoint.pt")["step"] < 8
        output, _ = start_process(*command, "--out", resumed, "--workers", 1).communicate(timeout=600)
        assert " left: " in reference_process.communicate()[0]
    weights = [load_weights(directory / "checkpoint.pt") for directory in (reference, resumed)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert "20 steps labelled by ground truth" in output
    assert (resumed / "comparison.txt").read_text() in output
    assert " -> " in output
    assert not (resumed / "frames").exists()
    events = EventAccumulator(str(reference / "tensorboard")).Reload().Scalars("loss/bev_flow")
    assert [event.step for event in events] == [2, 4, 6, 8]
    config_path = street_directory / "settings.yaml"
    run_cli("run", street_directory, "--config", config_path, "--model", resumed, "--out", tmp_path / "run")
    assert read_summary(tmp_path / "run")["metrics"]["ate_m"] < 0.2


def test_fine_tuning_keeps_initial_weights_when_fused_regresses(command, street_directory, tmp_path, run_cli):
    destructive = ("--simulator", 0, "--steps", 3, "--learning-rate", 0.3, "--validate", street_directory)
    assert "holds the initial weights" in run_cli(*command, *destructive, "--out", tmp_path)
    torch.testing.assert_close(load_weights(tmp_path), load_weights(MODELS_DIRECTORY / "lite"), rtol=0, atol=0)


def test_time_budget_shortens_schedule_and_exports_trained_weights(command, tmp_path, run_cli, monkeypatch):
    improvement = comparison.Comparison("sequence", comparison.ErrorChange(2, 1), comparison.ErrorChange(2, 1))
    monkeypatch.setattr(comparison, "compare_models", lambda *_: improvement)
    assert "Wrote" in run_cli(*command, "--simulator", 0, "--steps", 1000, "--time-budget", 1e-6, "--out", tmp_path)
    contents = load_checkpoint(tmp_path / "checkpoint.pt")
    assert contents["step"] == contents["recipe"]["steps"] == UNTIMED_STEP_COUNT + 1
    torch.testing.assert_close(load_weights(tmp_path), contents["weights"], rtol=0, atol=0)
    digests = [
        json.loads((path / "model.json").read_text())["sha256"] for path in (tmp_path, MODELS_DIRECTORY / "lite")
    ]
    assert len(set(digests)) == 2


def test_train_averages_gradients_of_two_processes(command, tmp_path, run_cli):
    command = (*command, *PAUSE_AFTER_ONE_STEP, "--simulator", 0)
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")
    process = start_process(*command, "--out", tmp_path / "distributed", launcher=torchrun)
    run_cli(*command, "--out", tmp_path / "single")
    assert process.communicate()[0].count("Saved a checkpoint") == 1
    assert process.returncode == 0
    single, distributed = (load_checkpoint(tmp_path / name / "checkpoint.pt") for name in ("single", "distributed"))
    # Rank 0 has the same batch in both runs, so only the gradient of rank 1 can change its momentum.
    single_momentum, distributed_momentum = (
        contents["optimiser"][0]["state"][0]["momentum_buffer"] for contents in (single, distributed)
    )
    assert single["step"] == distributed["step"] == 1
    assert (single_momentum - distributed_momentum).norm() > 0.05 * single_momentum.norm()


def test_resume_rejects_changed_configuration(command, tmp_path, run_cli, run_cli_expecting_error):
    command = (*command, *PAUSE_AFTER_ONE_STEP, "--out", tmp_path)
    assert "Repeat the command" in run_cli(*command)
    assert load_checkpoint(tmp_path / "checkpoint.pt").keys() == {
        *("format_version", "preset", "switches", "camera", "window"),
        *("weights", "latest_weights", "optimiser", "step", "recipe"),
    }
    assert "flow_loss True, not False" in run_cli_expecting_error(*command, "--no-flow-loss")
    assert "'label_source': 'odometry'" in run_cli_expecting_error(*command, "--self-supervised")
    assert "Step 2 of 9" in run_cli(*command, "--steps", 9)
    assert "must be a directory" in run_cli_expecting_error("train", "--out", tmp_path / "checkpoint.pt")


def test_train_refuses_to_overwrite_model(tmp_path, run_cli_expecting_error):
    model = shutil.copytree(MODELS_DIRECTORY / "lite", tmp_path / "model")
    assert "--overwrite" in run_cli_expecting_error("train", "--out", model)
    assert "initial weights" in run_cli_expecting_error("train", "--out", model, "--start-from", model, "--overwrite")


@pytest.mark.parametrize("scales", [[1, 3.28, 3.28], [1, -1, 1]], ids=["feet", "backwards"])
def test_train_rejects_inconsistent_ground_truth(command, street_directory, tmp_path, run_cli_expecting_error, scales):
    table = np.loadtxt(street_directory / "groundtruth.tum")
    table[:, :3] *= scales
    np.savetxt(tmp_path / "scaled.tum", table, "%.6f")
    message = run_cli_expecting_error(*command, "--ground-truth", tmp_path / "scaled.tum", "--out", tmp_path / "model")
    assert "differs from the visual odometry" in message


def test_encoder_weights_are_loaded_from_file(tmp_path, run_cli_expecting_error):
    source = ResNet50()
    encoder = ResNet50()
    save_file(source.state_dict() | {"fc.bias": torch.zeros(1000)}, tmp_path / "resnet.safetensors")
    imagenet.load_imagenet_weights(encoder, tmp_path / "resnet.safetensors")
    assert torch.equal(encoder.layer4[2].conv3.weight, source.layer4[2].conv3.weight)
    (tmp_path / "text").write_text("no weights")
    assert "--from-scratch" in run_cli_expecting_error(
        "train", "--preset", "paper", "--encoder-weights", tmp_path / "text", "--out", tmp_path / "model"
    )
