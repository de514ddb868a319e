"""`auto` with a simulated CUDA provider, which runs the graphs on the CPU, and a simulated clock."""

from types import SimpleNamespace

import pytest

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference import backend_selection, cuda_driver, onnx_backend
from bev_odom2_ros.inference.model import Model

CPU_NAME = "onnx (CPU, fp32)"
CUDA_NAME = "onnx (CUDA, fp32)"
MEASURE_BACKEND_MS = backend_selection._measure_backend_ms


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    gpu = SimpleNamespace(name="GPU A", duration_ms=1.0, run_error=None, timing_count=0)

    def load_gpu_graph(path, thread_count, *_options):
        session = onnx_backend.Session(path, thread_count)

        def run_graph(inputs):
            if gpu.run_error:
                raise gpu.run_error
            return session(inputs)

        return run_graph

    def measure_backend_ms(backend, _test_inputs):
        gpu.timing_count += 1
        return gpu.duration_ms if backend.name == CUDA_NAME else 5.0

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda_driver, "get_gpu_name", lambda: gpu.name)
    monkeypatch.setattr(onnx_backend, "is_provider_available", lambda name: name != "tensorrt")
    monkeypatch.setattr(onnx_backend, "load_gpu_graph", load_gpu_graph)
    monkeypatch.setattr(backend_selection, "_measure_backend_ms", measure_backend_ms)
    return gpu


@pytest.mark.parametrize(("duration_ms", "expected_name"), [(1.0, CUDA_NAME), (9.0, CPU_NAME)])
def test_auto_times_each_candidate_once_and_caches_the_fastest(gpu, duration_ms, expected_name):
    gpu.duration_ms = duration_ms
    assert [Model().backend.name for _ in range(2)] == [expected_name] * 2
    assert gpu.timing_count == 2


def test_auto_times_again_for_another_gpu(gpu):
    assert Model().backend.name == CUDA_NAME
    gpu.name = "GPU B"
    gpu.duration_ms = 9.0
    assert Model().backend.name == CPU_NAME


def test_auto_falls_back_when_the_first_run_fails_and_retries_at_the_next_start(gpu, caplog):
    gpu.run_error = RuntimeError("libcudnn.so.9 is missing")
    assert Model().backend.name == CPU_NAME
    assert "libcudnn.so.9 is missing" in caplog.text
    with pytest.raises(ModelError, match="libcudnn"):
        Model(Settings(backend="cuda"))
    gpu.run_error = None
    assert Model().backend.name == CUDA_NAME


def test_auto_falls_back_when_the_cached_backend_fails(gpu):
    assert Model().backend.name == CUDA_NAME
    gpu.run_error = RuntimeError("out of memory")
    assert Model().backend.name == CPU_NAME


def test_auto_falls_back_without_a_driver(gpu, monkeypatch, caplog):
    def raise_no_driver():
        raise ModelError("no CUDA driver is installed")

    monkeypatch.setattr(cuda_driver, "get_gpu_name", raise_no_driver)
    assert Model().backend.name == CPU_NAME
    assert "no CUDA driver" in caplog.text


def test_auto_works_with_an_unwritable_cache(gpu, tmp_path):
    (tmp_path / "cache").write_text("a file instead of a directory")
    assert Model().backend.name == CUDA_NAME


def test_auto_repeats_its_choice_with_the_real_clock(gpu, monkeypatch):
    monkeypatch.setattr(backend_selection, "_measure_backend_ms", MEASURE_BACKEND_MS)
    monkeypatch.setattr(backend_selection, "TIMING_DURATION_S", 0.0)
    assert Model().backend.name == Model().backend.name
