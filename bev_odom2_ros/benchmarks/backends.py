"""Verifies and times a model on every back end of this machine, against an unoptimised torch forward pass."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.model_format import build_pair_inputs
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference import cuda_driver
from bev_odom2_ros.inference.backend_loader import GPU_BACKENDS, PRECISIONS, REFERENCE_BACKEND
from bev_odom2_ros.inference.model import Model, find_model_directory
from bev_odom2_ros.inference.timing import measure_median_ms, measure_streaming_ms
from bev_odom2_ros.utils.arrays import Array

INTERVAL_S = 0.1


@dataclass(frozen=True)
class _Measurement:
    duration_ms: float
    motion: Array  # between the test inputs
    gpu_memory_bytes: int | None = None


def _predict_test_motion(model: Model) -> Array:
    earlier, later = map(model.backend.encode_frame, model.preset.create_test_inputs())
    return model.predict_motion(earlier, later, INTERVAL_S).motion


def _measure_backend(settings: Settings, duration_s: float, initial_free_bytes: int | None = None) -> _Measurement:
    model = Model(settings)
    match_pair = partial(model.predict_motion, interval_s=INTERVAL_S)
    duration_ms = measure_streaming_ms(
        model.backend.encode_frame, match_pair, model.preset.create_test_inputs(), duration_s
    )
    used_bytes = None if initial_free_bytes is None else initial_free_bytes - cuda_driver.get_free_memory_bytes()
    return _Measurement(duration_ms, _predict_test_motion(model), used_bytes)


def _measure_gpu_backend(settings: Settings, duration_s: float) -> _Measurement:
    """Measure in a new process, so that the GPU memory includes the CUDA context and excludes other back ends."""
    initial_free_bytes = cuda_driver.get_free_memory_bytes()
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_measure_backend, settings, duration_s, initial_free_bytes).result()


def _measure_baseline_ms(settings: Settings, model: Model, duration_s: float) -> float:
    """Time the unmodified torch modules on the CPU, encoding both frames of every pair."""
    import torch

    from bev_odom2_ros.network.factory import load_network

    torch.set_num_threads(settings.threads)
    network = load_network(find_model_directory(settings.model))
    first, second = model.preset.create_test_inputs()
    batch = {name: torch.from_numpy(np.concatenate([first[name], second[name]])).contiguous() for name in first}

    @torch.no_grad()
    def process_pair() -> None:
        encodings = network.encode_frame(**batch)
        earlier, later = ({name: maps.chunk(2)[index] for name, maps in encodings.items()} for index in (0, 1))
        inputs = build_pair_inputs(earlier, later, INTERVAL_S)
        network.run_pair_graph({name: torch.as_tensor(value) for name, value in inputs.items()})

    return measure_median_ms(process_pair, duration_s)


def _format_measurement(measurement: _Measurement, baseline_ms: float | None, reference_motion: Array) -> str:
    metrics = [f"{measurement.duration_ms:7.2f} ms", f"{1000 / measurement.duration_ms:.1f} frames/s"]
    if baseline_ms:
        metrics.append(f"{baseline_ms / measurement.duration_ms:.1f}x plain")
    if measurement.gpu_memory_bytes is not None:
        metrics.append(f"{measurement.gpu_memory_bytes / 1e6:.0f} MB of GPU memory")
    dx, dy, dyaw = measurement.motion - reference_motion
    deviation = f"{np.hypot(dx, dy):.1e} camera heights and {abs(np.degrees(dyaw)):.1e} degrees from onnx"
    return f"{', '.join(metrics)}; {deviation}"


def benchmark_backends(settings: Settings, duration_s: float) -> Iterator[tuple[str, str]]:
    """Yield a label and a result for each back end and precision, as soon as it is measured."""
    reference = Model(replace(settings, backend=REFERENCE_BACKEND, precision="fp32"))
    reference_motion = _predict_test_motion(reference)
    baseline_ms = _measure_baseline_ms(settings, reference, duration_s) if find_spec("torch") else None
    yield "plain torch, two frames", f"{baseline_ms:7.2f} ms" if baseline_ms else "not run: torch is not installed"
    for backend_name in PRECISIONS if settings.backend == "auto" else [settings.backend]:
        measure_backend = _measure_gpu_backend if backend_name in GPU_BACKENDS else _measure_backend
        for precision in PRECISIONS[backend_name]:
            try:
                measurement = measure_backend(replace(settings, backend=backend_name, precision=precision), duration_s)
                result = _format_measurement(measurement, baseline_ms, reference_motion)
            except (ModelError, ModuleNotFoundError, BrokenProcessPool) as error:
                result = f"not run: {error}"
            yield f"{backend_name}, {precision}", result
