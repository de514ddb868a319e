"""Runs a model with ONNX Runtime: on the CPU, with CUDA or with TensorRT."""

import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.inference.backend import NamedArrays

PROVIDERS = {"onnx": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider", "tensorrt": "TensorrtExecutionProvider"}
DEVICE_NAMES = {"onnx": "CPU", "cuda": "CUDA", "tensorrt": "TensorRT"}
_LOG_WARNINGS = 2
_LOG_FATAL_ERRORS = 4
_logger = logging.getLogger(__name__)

ProviderList = list[tuple[str, dict[str, Any]]]


def is_provider_available(backend_name: str) -> bool:
    return PROVIDERS[backend_name] in onnxruntime.get_available_providers()


def require_provider(backend_name: str) -> None:
    if not is_provider_available(backend_name):
        raise ModelError(
            f"this ONNX Runtime has no {DEVICE_NAMES[backend_name]} provider: replace onnxruntime with onnxruntime-gpu"
        )


def _create_session(path: Path, providers: ProviderList, thread_count: int) -> Any:
    provider, _ = providers[0]
    is_cpu = provider == PROVIDERS["onnx"]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # A CPU error is also raised as an exception, but only the log names a missing GPU library.
    options.log_severity_level = _LOG_FATAL_ERRORS if is_cpu else _LOG_WARNINGS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # no busy-waiting between frames
    options.enable_mem_reuse = False  # the memory pattern already reuses buffers, with less overhead per operator
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=0)
    except Exception as error:  # the runtime's errors have no narrower common base
        raise ModelError(f"cannot load {path} with {provider}: {error}") from error
    if session.get_providers()[0] != provider:  # the runtime only logs a provider that fails to load
        raise ModelError(f"ONNX Runtime could not start {provider}: its log names the missing library or driver")
    return session


class Session:
    """Runs one graph on the CPU. Inputs that the graph does not have are ignored."""

    def __init__(self, path: Path, thread_count: int) -> None:
        self._session = _create_session(path, [(PROVIDERS["onnx"], {})], thread_count)
        self._input_names = [entry.name for entry in self._session.get_inputs()]
        self._output_names = [entry.name for entry in self._session.get_outputs()]

    def __call__(self, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = self._session.run(self._output_names, {name: inputs[name] for name in self._input_names})
        return dict(zip(self._output_names, outputs, strict=True))


class FixedBindingSession:
    """Runs one graph on buffers at fixed addresses on `device`, as a CUDA graph requires. Not thread-safe."""

    def __init__(self, path: Path, providers: ProviderList, device: str, thread_count: int) -> None:
        self._session = _create_session(path, providers, thread_count)
        self._binding = self._session.io_binding()
        self._input_buffers = {
            entry.name: onnxruntime.OrtValue.ortvalue_from_shape_and_type(entry.shape, np.float32, device, 0)
            for entry in self._session.get_inputs()
        }
        for name, buffer in self._input_buffers.items():
            self._binding.bind_ortvalue_input(name, buffer)
        self._output_names = [entry.name for entry in self._session.get_outputs()]
        for name in self._output_names:
            self._binding.bind_output(name, device)  # the first run allocates the buffer, and later runs reuse it

    def __call__(self, inputs: NamedArrays) -> NamedArrays:
        for name, buffer in self._input_buffers.items():
            buffer.update_inplace(np.ascontiguousarray(inputs[name], np.float32))
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        outputs = self._binding.copy_outputs_to_cpu()
        # On the CPU device the runtime returns views of the bound buffers.
        return {name: output.copy() for name, output in zip(self._output_names, outputs, strict=True)}


@cache
def _preload_cuda_libraries() -> None:
    """Load CUDA and cuDNN from their pip packages. Runtimes before 1.21 use only the system's libraries."""
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


def _build_gpu_providers(engine_directory: Path | None, use_fp16: bool, use_cuda_graph: bool) -> ProviderList:
    cuda_options: dict[str, Any] = {"use_tf32": 0, "arena_extend_strategy": "kSameAsRequested"}
    if engine_directory is None:
        return [(PROVIDERS["cuda"], cuda_options | {"enable_cuda_graph": int(use_cuda_graph)})]
    tensorrt_options = {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engine_directory),
        "trt_timing_cache_enable": True,
        "trt_timing_cache_path": str(engine_directory),
        "trt_fp16_enable": use_fp16,
        "trt_cuda_graph_enable": use_cuda_graph,
    }
    return [(PROVIDERS["tensorrt"], tensorrt_options), (PROVIDERS["cuda"], cuda_options)]


def load_gpu_graph(
    path: Path, thread_count: int, engine_directory: Path | None, use_fp16: bool = False
) -> Callable[[NamedArrays], NamedArrays]:
    """Load a graph with TensorRT if `engine_directory` is given, and otherwise with CUDA."""
    _preload_cuda_libraries()
    if engine_directory:
        engine_directory.mkdir(parents=True, exist_ok=True)
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")  # the TensorRT provider has no option to disable TF32
    try:
        return FixedBindingSession(path, _build_gpu_providers(engine_directory, use_fp16, True), "cuda", thread_count)
    except ModelError as capture_error:  # capture is rejected if the provider lacks one of the graph's operators
        providers = _build_gpu_providers(engine_directory, use_fp16, False)
        session = FixedBindingSession(path, providers, "cuda", thread_count)
        _logger.warning("running without a CUDA graph: %s", capture_error)
        return session
