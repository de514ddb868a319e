"""`backend:=auto`: selects the fastest ONNX Runtime provider by timing each once, and caches the result."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import build_pair_inputs
from bev_odom2_ros.inference import onnx_backend
from bev_odom2_ros.inference.backend import InferenceBackend, NamedArrays
from bev_odom2_ros.inference.backend_loader import PRECISIONS, REFERENCE_BACKEND, BackendLoader
from bev_odom2_ros.inference.cache import get_cache_directory
from bev_odom2_ros.inference.timing import measure_streaming_ms
from bev_odom2_ros.utils.files import replace_atomically

TIMING_DURATION_S = 0.3
_logger = logging.getLogger(__name__)


def _list_candidates(loader: BackendLoader, precision: str) -> list[str]:
    """List the back ends that support `precision` and can start without building engines."""
    is_ready = {
        REFERENCE_BACKEND: True,
        "cuda": onnx_backend.is_provider_available("cuda"),
        "tensorrt": loader.has_tensorrt_engines(precision),
    }
    return [name for name in is_ready if is_ready[name] and precision in ("auto", *PRECISIONS[name])]


def _measure_backend_ms(backend: InferenceBackend, test_inputs: Sequence[NamedArrays]) -> float:
    return measure_streaming_ms(
        backend.encode_frame,
        lambda earlier, later: backend.match_frames(build_pair_inputs(earlier, later, interval_s=0.1)),
        test_inputs,
        TIMING_DURATION_S,
    )


def _select_fastest(loader: BackendLoader, candidates: list[str], precision: str, cache_path: Path) -> InferenceBackend:
    with suppress(OSError, ValueError):  # a missing or corrupted entry is a cache miss
        if (cached_name := cache_path.read_text()) in candidates:
            with suppress(ModelError):  # reported below, where it fails again
                return loader.load_backend(cached_name, precision)
    backends = {}
    for name in candidates:
        try:
            backends[name] = loader.load_backend(name, precision)
        except ModelError as error:
            _logger.warning("backend auto skips %s: %s", name, error)
    if not backends:
        raise ModelError(f"none of {', '.join(candidates)} could be loaded")
    fastest_name = min(backends, key=lambda name: _measure_backend_ms(backends[name], loader.test_inputs))
    if len(backends) == len(candidates):  # a failed candidate is retried at the next start
        with suppress(OSError), replace_atomically(cache_path) as temporary_path:  # the cache may be read-only
            temporary_path.write_text(fastest_name)
    return backends[fastest_name]


def select_backend(loader: BackendLoader, backend_name: str, precision: str) -> InferenceBackend:
    """Load a named back end or raise `ModelError`. For `auto`, load the fastest, and fall back to the CPU."""
    if backend_name != "auto":
        return loader.load_backend(backend_name, precision)
    candidates = _list_candidates(loader, precision)
    if set(candidates) - {REFERENCE_BACKEND}:
        try:
            cache_directory = get_cache_directory(loader.sha256, loader.thread_count, precision, candidates)
            return _select_fastest(loader, candidates, precision, cache_directory / "backend")
        except ModelError as error:
            _logger.warning("backend auto falls back to the CPU: %s", error)
    return loader.load_backend(REFERENCE_BACKEND, precision)
