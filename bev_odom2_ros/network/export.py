"""Exports a network as a model directory: the frame graph, the pair graph, the torch weights and the metadata."""

import warnings
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_directory import replace_model_atomically
from bev_odom2_ros.core.model_format import ModelMetadata, compute_sha256
from bev_odom2_ros.network.checkpoint import save_checkpoint
from bev_odom2_ros.network.factory import Network

# The newest versions that TensorRT and ONNX Runtime support on JetPack 6.
OPSET_VERSION = 17
IR_VERSION = 8

NamedTensors = dict[str, Tensor]
GraphFunction = Callable[[NamedTensors], NamedTensors]


class _PositionalAdapter(nn.Module):
    """Gives a function of named tensors the positional signature that `torch.onnx.export` needs."""

    def __init__(self, network: Network, function: GraphFunction, input_names: list[str]) -> None:
        super().__init__()
        self.network = network  # as a submodule, its parameters are exported as initialisers
        self.function = function
        self.input_names = input_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(dict(zip(self.input_names, inputs, strict=True))).values())


def _require_finite(tensors: NamedTensors, description: str) -> None:
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ModelError(f"the model was not exported: {description} {name} contains NaN or infinity")


def _fold_constants(path: Path) -> None:
    """Fold constants at export instead of at every start. ORT_ENABLE_BASIC emits only standard operators."""
    folded_path = path.with_suffix(".folded")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded_path)
    options.log_severity_level = 3  # errors
    onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    model = onnx.load(folded_path.replace(path))
    del model.opset_import[:]
    model.opset_import.add(domain="", version=OPSET_VERSION)
    model.ir_version = IR_VERSION
    onnx.save(model, path)


@torch.no_grad()
def _export_graph(network: Network, function: GraphFunction, inputs: NamedTensors, path: Path) -> NamedTensors:
    """Trace `function` to an ONNX file, and return its outputs for `inputs`."""
    adapter = _PositionalAdapter(network, function, list(inputs)).eval()
    outputs = function(inputs)
    _require_finite(outputs, "output")
    with warnings.catch_warnings():
        # Only the tracing exporter writes opset 17. It warns that it is deprecated and that shapes are static.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            adapter,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=OPSET_VERSION,
            dynamo=False,
        )
    _fold_constants(path)
    return outputs


def export_model(network: Network, output_directory: Path) -> None:
    """Replace the model in `output_directory` atomically. A network with a non-finite weight is rejected."""
    weights = network.state_dict()
    _require_finite(weights, "weight")
    with replace_model_atomically(output_directory) as staging:
        encoding = _export_graph(
            network,
            lambda inputs: network.encode_frame(**inputs),
            network.create_example_inputs(),
            staging / model_format.FRAME_GRAPH_FILENAME,
        )
        # The tracer would merge two inputs that are the same tensor, hence the clones.
        pair_inputs = model_format.build_pair_inputs(encoding, encoding, interval_s=1.0)
        pair_tensors = {name: torch.as_tensor(value).clone() for name, value in pair_inputs.items()}
        _export_graph(network, network.run_pair_graph, pair_tensors, staging / model_format.PAIR_GRAPH_FILENAME)
        save_checkpoint(staging / model_format.WEIGHTS_FILENAME, network.config, {"weights": weights})
        ModelMetadata(
            preset=network.config.preset,
            sha256=compute_sha256(staging, *model_format.GRAPH_FILENAMES),
            camera=network.config.camera,
            weights_sha256=compute_sha256(staging, model_format.WEIGHTS_FILENAME),
        ).write_to(staging)
