"""A CUDA graph cannot contain a tensor created on the host, or a value read back to it. This is checked on the CPU."""

from dataclasses import replace

import pytest

pytest.importorskip("torch", reason="needs the train extra")

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bev_odom2_ros.core.model_format import build_pair_inputs
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.factory import build_network
from bev_odom2_ros.network.full_size.variants import VARIANTS

from backend_helpers import ALL_OPENVO_FLAGS

HOST_OPERATORS = {"aten::lift_fresh", "aten::_local_scalar_dense", "aten::nonzero"}


class OperatorRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.name())
        return operator(*args, **kwargs or {})


def test_operator_recorder_detects_host_operators():
    with OperatorRecorder() as recorder:
        torch.tensor([1.0]).nonzero().item()
    assert recorder.names >= HOST_OPERATORS


@torch.no_grad()
@pytest.mark.parametrize("preset", ["lite", "paper"])
def test_graphs_use_no_host_operator(preset):
    camera = None if preset == "lite" else replace(VARIANTS[preset].camera, width=64, height=32)
    network = build_network(NetworkConfig(preset, ALL_OPENVO_FLAGS, camera, 32))
    frame_inputs = network.create_example_inputs()
    recorder = OperatorRecorder()
    with recorder:
        encoding = network.encode_frame(**frame_inputs)
    pair_inputs = {name: torch.as_tensor(value) for name, value in build_pair_inputs(encoding, encoding, 0.1).items()}
    with recorder:
        network.run_pair_graph(pair_inputs)
    assert not recorder.names & HOST_OPERATORS
