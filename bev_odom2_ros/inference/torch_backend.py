"""Runs a model with PyTorch: on the CPU, or on a GPU as CUDA graphs."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.inference.backend import InferenceBackend, NamedArrays
from bev_odom2_ros.network.factory import load_network
from bev_odom2_ros.network.openvo import FisherRotation, SceneFlow, TimeCondition
from bev_odom2_ros.utils.arrays import Array

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_WARM_UP_RUN_COUNT = 3

NamedTensors = dict[str, Tensor]
GraphFunction = Callable[[NamedTensors], NamedTensors]


def _fold_batch_norms(network: nn.Module) -> None:
    """Fold each batch norm into the convolution declared before it."""
    for parent in list(network.modules()):
        for (name, layer), (norm_name, norm) in list(pairwise(parent.named_children())):
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(layer, norm, isinstance(layer, nn.ConvTranspose2d)))
                setattr(parent, norm_name, nn.Identity())


def _cast_convolutions(module: nn.Module, dtype: torch.dtype) -> None:
    """Cast the weights once, instead of in every pass, except in modules that may run with autocast disabled."""
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        module.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    elif not isinstance(module, FisherRotation | SceneFlow | TimeCondition):
        for child in module.children():
            _cast_convolutions(child, dtype)


class _CudaGraph:
    """Captures `function` at the first call and replays it on fixed buffers. Not thread-safe."""

    def __init__(self, function: GraphFunction) -> None:
        self._function = function
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: NamedTensors = {}
        self._outputs: NamedTensors = {}

    def _capture_graph(self, inputs: NamedTensors) -> None:
        self._inputs = {name: tensor.to("cuda", copy=True) for name, tensor in inputs.items()}
        # cuDNN selects its algorithms and cuBLAS allocates its workspace during the warm-up, on the capture stream.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_RUN_COUNT):
                self._function(self._inputs)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = self._function(self._inputs)

    def __call__(self, inputs: NamedTensors) -> NamedTensors:
        if not self._outputs:
            self._capture_graph(inputs)
        for name, buffer in self._inputs.items():
            buffer.copy_(inputs[name], non_blocking=True)
        self._graph.replay()
        return {name: tensor.clone() for name, tensor in self._outputs.items()}


def _copy_to_host(tensor: Tensor) -> Array:
    return tensor.float().cpu().numpy()


def load_torch_backend(model_directory: Path, device: str, precision: str, thread_count: int) -> InferenceBackend:
    if device == "cuda" and not torch.cuda.is_available():
        raise ModelError("this PyTorch has no CUDA support, or finds no GPU")
    torch.set_num_threads(thread_count)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    dtype = _DTYPES[precision]
    network = load_network(model_directory)
    _fold_batch_norms(network)
    _cast_convolutions(network, dtype)
    network.to(device)

    def wrap_graph(function: GraphFunction) -> Callable[[dict[str, Any]], NamedTensors]:
        graph = _CudaGraph(function) if device == "cuda" else function

        def run_graph(inputs: dict[str, Any]) -> NamedTensors:
            # A CUDA graph must not refer to autocast's cache, which is freed at the end of the block.
            with torch.inference_mode(), torch.autocast(device, dtype, precision != "fp32", cache_enabled=False):
                return graph({name: torch.as_tensor(value) for name, value in inputs.items()})

        return run_graph

    encode_frame = wrap_graph(lambda inputs: network.encode_frame(**inputs))
    run_pair_graph = wrap_graph(network.run_pair_graph)

    def match_frames(inputs: dict[str, Any]) -> NamedArrays:
        return {name: _copy_to_host(tensor) for name, tensor in run_pair_graph(inputs).items()}

    return InferenceBackend(f"torch ({device.upper()}, {precision})", encode_frame, match_frames, _copy_to_host)
