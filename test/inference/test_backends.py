"""Every back end against the reference. The GPU back ends are skipped where they cannot run."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.inference import onnx_backend
from bev_odom2_ros.inference.backend import confine_to_one_thread
from bev_odom2_ros.inference.backend_loader import GPU_BACKENDS, PRECISIONS
from bev_odom2_ros.inference.model import Model
from bev_odom2_ros.inference.verification import RELATIVE_TOLERANCES, verify_backend

from backend_helpers import LITE_DIRECTORY, is_backend_available, skip_without_backend
from helpers import extract_frames, run_odometer


@pytest.fixture(scope="module")
def reference():
    return Model(Settings(backend="onnx"))


def assert_results_are_independent(model, reference):
    """Encode frames on several threads, and match them only after all have been encoded."""
    first, _ = model.preset.create_test_inputs()
    frames = [first | {"image": np.roll(first["image"], offset, 3)} for offset in range(0, 18, 3)]

    def predict_motions(model):
        with ThreadPoolExecutor(3) as executor:
            keyframe, *encodings = executor.map(model.backend.encode_frame, frames)
            predictions = executor.map(lambda encoding: model.predict_motion(keyframe, encoding, 0.1), encodings)
            return np.array([prediction.motion for prediction in predictions])

    assert predict_motions(model) == pytest.approx(predict_motions(reference), abs=1e-4)


@pytest.mark.parametrize(
    ("backend_name", "precision"),
    [(name, precision) for name, precisions in PRECISIONS.items() for precision in precisions if name != "onnx"],
)
def test_backend_matches_reference_trajectory(street, backend_name, precision):
    skip_without_backend(backend_name)
    sequence, samples = street
    frames = extract_frames(samples)
    *_, step = run_odometer(sequence, frames, estimator="network", backend=backend_name, precision=precision)
    *_, expected = run_odometer(sequence, frames, estimator="network", backend="onnx")
    assert step.pose == pytest.approx(expected.pose, abs=0.2)


@pytest.mark.parametrize("backend_name", ["torch", *GPU_BACKENDS])
def test_backend_results_are_independent_across_calls_and_threads(reference, backend_name):
    skip_without_backend(backend_name)
    assert_results_are_independent(Model(Settings(backend=backend_name, precision="fp32")), reference)


def test_fixed_binding_session_results_are_independent_on_cpu(reference):
    providers = [(onnx_backend.PROVIDERS["onnx"], {})]
    encode_frame, match_frames = (
        onnx_backend.FixedBindingSession(LITE_DIRECTORY / filename, providers, "cpu", 1)
        for filename in ("frame.onnx", "pair.onnx")
    )
    model = Model(Settings(backend="onnx"))
    model.backend = confine_to_one_thread(replace(model.backend, encode_frame=encode_frame, match_frames=match_frames))
    assert_results_are_independent(model, reference)


def test_confine_to_one_thread_uses_one_thread_for_both_graphs(reference):
    def get_thread_id(_inputs):
        return threading.get_ident()

    backend = confine_to_one_thread(replace(reference.backend, encode_frame=get_thread_id, match_frames=get_thread_id))
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(backend.encode_frame, {}).result() == backend.match_frames({})


@pytest.mark.parametrize("backend_name", GPU_BACKENDS)
def test_missing_backend_is_an_error_instead_of_a_cpu_run(run_cli_expecting_error, backend_name):
    if is_backend_available(backend_name):
        pytest.skip("this machine has the back end")
    message = run_cli_expecting_error("export", LITE_DIRECTORY, "--backend", backend_name)
    assert re.search("no (CUDA|TensorRT)|torch", message)


def test_unsupported_precision_names_the_alternatives():
    with pytest.raises(ModelError, match="does not support precision bf16; these do: torch, torch-cuda"):
        Model(Settings(backend="onnx", precision="bf16"))


def test_verify_backend_rejects_a_repeated_first_result(reference):
    first, _ = test_inputs = reference.preset.create_test_inputs()
    stale = replace(reference.backend, name="stale", encode_frame=lambda _: reference.backend.encode_frame(first))
    with pytest.raises(ModelError, match=r"stale is rejected: output \w+ of frame 1"):
        verify_backend(stale, reference.backend, test_inputs, RELATIVE_TOLERANCES["bf16"])
