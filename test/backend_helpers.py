import json
import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.core.model_format import ModelMetadata
from bev_odom2_ros.core.resources import MODELS_DIRECTORY
from bev_odom2_ros.inference import onnx_backend

LITE_DIRECTORY = MODELS_DIRECTORY / "lite"
ALL_OPENVO_FLAGS = FeatureFlags(time_condition=True, scene_flow=True, geometry_tokens=True, fisher_rotation=True)
# The operators that TensorRT 10 supports without a plugin: no scatter, deformable convolution or cumulative sum.
TENSORRT_OPERATORS = """
Abs Add Atan AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Div
Equal Exp Expand Flatten Gather GatherElements Gemm GlobalAveragePool Greater GridSample Identity LeakyRelu Less
Log MatMul MaxPool Mul Neg Pad Pow Reciprocal ReduceL2 ReduceMax ReduceMean ReduceSum Relu Reshape Resize Shape
Sigmoid Sign Sin Slice Softmax Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where
"""


def assert_graphs_support_jetpack_6(model_directory):
    onnx = pytest.importorskip("onnx", reason="needs the train extra")
    paths = list(model_directory.glob("*.onnx"))
    assert paths
    for path in paths:
        model = onnx.load(path)
        assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", 17)]
        assert model.ir_version <= 8
        assert {node.op_type for node in model.graph.node} <= set(TENSORRT_OPERATORS.split())
        assert all(size.dim_value for entry in model.graph.input for size in entry.type.tensor_type.shape.dim)


def copy_lite_model(destination, **metadata_overrides):
    shutil.copytree(LITE_DIRECTORY, destination)
    metadata_path = destination / "model.json"
    metadata_path.write_text(json.dumps(json.loads(metadata_path.read_text()) | metadata_overrides))
    return destination


def update_graph_hash(model_directory):
    sha256 = model_format.compute_sha256(model_directory, *model_format.GRAPH_FILENAMES)
    replace(ModelMetadata.read_from(model_directory), sha256=sha256).write_to(model_directory)


def predict_test_motion(model):
    earlier, later = map(model.backend.encode_frame, model.preset.create_test_inputs())
    return model.predict_motion(earlier, later, 0.1).motion


def is_backend_available(backend_name):
    provider = "tensorrt" if backend_name == "split" else backend_name
    if provider in onnx_backend.PROVIDERS and not onnx_backend.is_provider_available(provider):
        return False
    if backend_name in onnx_backend.PROVIDERS:
        return True
    if not find_spec("torch"):
        return False
    import torch

    return backend_name == "torch" or torch.cuda.is_available()


def skip_without_backend(backend_name):
    if not is_backend_available(backend_name):
        pytest.skip(f"needs the hardware and libraries of back end {backend_name}")
