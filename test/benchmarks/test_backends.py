import re

import pytest

from backend_helpers import is_backend_available, skip_without_backend


def test_bench_backends_times_what_runs_and_explains_the_rest(run_cli):
    pytest.importorskip("torch", reason="needs the train extra")
    output = run_cli("bench", "backends", "--seconds", 0.01)
    assert re.search(r"onnx, fp32 +[\d.]+ ms, [\d.]+ frames/s, [\d.]+x plain", output)
    if not is_backend_available("tensorrt"):
        assert re.search(r"tensorrt, fp16 +not run: .*no (CUDA|TensorRT)", output)


def test_bench_backends_reports_gpu_memory(run_cli):
    skip_without_backend("torch-cuda")
    output = run_cli("bench", "backends", "--backend", "torch-cuda", "--seconds", 0.01)
    assert re.search(r"torch-cuda, fp16 .* [1-9]\d+ MB of GPU memory", output)
