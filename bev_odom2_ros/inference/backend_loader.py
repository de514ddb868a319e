"""Loads a back end by name, and verifies it against the reference before it is used."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import FRAME_GRAPH_FILENAME, PAIR_GRAPH_FILENAME
from bev_odom2_ros.inference import cuda_driver, onnx_backend
from bev_odom2_ros.inference.backend import InferenceBackend, NamedArrays, confine_to_one_thread
from bev_odom2_ros.inference.cache import get_cache_directory
from bev_odom2_ros.inference.verification import RELATIVE_TOLERANCES, verify_backend

REFERENCE_BACKEND = "onnx"
GPU_BACKENDS = ("cuda", "tensorrt", "torch-cuda", "split")
# The first precision of each back end is its default.
PRECISIONS = {
    "onnx": ("fp32",),
    "cuda": ("fp32",),
    "tensorrt": ("fp16", "fp32"),
    "torch": ("fp32", "bf16"),
    "torch-cuda": ("fp32", "fp16", "bf16"),
    "split": ("fp16", "fp32"),
}
_VERIFIED_MARKER = "checked"  # a file in an engine directory whose engines passed verification
_logger = logging.getLogger(__name__)


def _resolve_precision(backend_name: str, precision: str) -> str:
    if precision == "auto":
        return PRECISIONS[backend_name][0]
    if precision not in PRECISIONS[backend_name]:
        alternatives = ", ".join(name for name, supported in PRECISIONS.items() if precision in supported)
        raise ModelError(f"back end {backend_name} does not support precision {precision}; these do: {alternatives}")
    return precision


@dataclass(frozen=True)
class BackendLoader:
    model_directory: Path
    sha256: str  # of the graphs
    thread_count: int
    test_inputs: Sequence[NamedArrays]  # two different frames

    def load_backend(self, backend_name: str, precision: str) -> InferenceBackend:
        """Load exactly this back end, or raise `ModelError`."""
        precision = _resolve_precision(backend_name, precision)
        if backend_name == REFERENCE_BACKEND:
            return self._load_reference()
        backend = self._load_unverified(backend_name, precision)
        if backend_name in GPU_BACKENDS:
            backend = confine_to_one_thread(backend)
        verify_backend(backend, self._load_reference(), self.test_inputs, RELATIVE_TOLERANCES[precision])
        if backend_name == "tensorrt":
            (self._get_engine_directory(precision) / _VERIFIED_MARKER).touch()
        return backend

    def has_tensorrt_engines(self, precision: str) -> bool:
        try:
            return (self._get_engine_directory(_resolve_precision("tensorrt", precision)) / _VERIFIED_MARKER).exists()
        except ModelError:
            return False

    def _get_engine_directory(self, precision: str) -> Path:
        """ONNX Runtime never invalidates an engine, so the directory is keyed by all that an engine depends on."""
        onnx_backend.require_provider("tensorrt")
        return get_cache_directory(self.sha256, cuda_driver.get_tensorrt_version(), precision)

    def _load_reference(self) -> InferenceBackend:
        return InferenceBackend(
            "onnx (CPU, fp32)",
            onnx_backend.Session(self.model_directory / FRAME_GRAPH_FILENAME, self.thread_count),
            onnx_backend.Session(self.model_directory / PAIR_GRAPH_FILENAME, self.thread_count),
            np.asarray,
        )

    def _load_torch(self, device: str, precision: str) -> InferenceBackend:
        from bev_odom2_ros.inference.torch_backend import load_torch_backend

        return load_torch_backend(self.model_directory, device, precision, self.thread_count)

    def _load_unverified(self, backend_name: str, precision: str) -> InferenceBackend:
        if backend_name in ("torch", "torch-cuda"):
            return self._load_torch("cpu" if backend_name == "torch" else "cuda", precision)
        if backend_name == "cuda":
            onnx_backend.require_provider("cuda")
            engine_directory = None
        else:
            engine_directory = self._get_engine_directory(precision)
            if not (engine_directory / _VERIFIED_MARKER).exists():
                _logger.warning("building TensorRT engines in %s: up to 10 minutes on a Jetson, once", engine_directory)
        encode_frame = onnx_backend.load_gpu_graph(
            self.model_directory / FRAME_GRAPH_FILENAME, self.thread_count, engine_directory, precision == "fp16"
        )
        # The pair graph contains the pose computation, so here it always runs in fp32.
        if backend_name == "split":
            name = f"TensorRT ({precision}) and torch (CUDA)"
            torch_backend = self._load_torch("cuda", "fp32")
            return replace(torch_backend, name=name, encode_frame=encode_frame, copy_to_host=np.asarray)
        match_frames = onnx_backend.load_gpu_graph(
            self.model_directory / PAIR_GRAPH_FILENAME, self.thread_count, engine_directory
        )
        name = f"onnx ({onnx_backend.DEVICE_NAMES[backend_name]}, {precision})"
        return InferenceBackend(name, encode_frame, match_frames, np.asarray)
