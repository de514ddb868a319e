"""Compares a back end with the reference, ONNX Runtime on the CPU."""

from collections.abc import Sequence

import numpy as np

from bev_odom2_ros.core import model_format
from bev_odom2_ros.core.errors import ModelError
from bev_odom2_ros.inference.backend import InferenceBackend, NamedArrays

RELATIVE_TOLERANCES = {"fp32": 0.01, "fp16": 0.1, "bf16": 0.25}  # of each output's L2 norm
_POSE_OUTPUTS = (model_format.MOTION, model_format.PLANAR_ROTATION, model_format.PLANAR_TRANSLATION)


def _compute_outputs(backend: InferenceBackend, test_inputs: Sequence[NamedArrays]) -> NamedArrays:
    """Compute the encodings of two frames, and the motion between them in both directions."""
    first, second = (backend.encode_frame(inputs) for inputs in test_inputs)
    outputs = {
        f"{name} of frame {index}": backend.copy_to_host(value)
        for index, encoding in enumerate((first, second))
        for name, value in encoding.items()
    }
    for direction, pair in (("forward", (first, second)), ("reversed", (second, first))):
        pair_outputs = backend.match_frames(model_format.build_pair_inputs(*pair, interval_s=0.1))
        outputs |= {
            f"{name} of the {direction} pair": value for name, value in pair_outputs.items() if name in _POSE_OUTPUTS
        }
    return outputs


def verify_backend(
    backend: InferenceBackend, reference: InferenceBackend, test_inputs: Sequence[NamedArrays], tolerance: float
) -> None:
    """Raise `ModelError` if `backend` fails or deviates.

    It takes two different inputs to detect a wrongly captured CUDA graph, which repeats its first result.
    """
    try:
        outputs = _compute_outputs(backend, test_inputs)
    except Exception as error:  # a missing cuDNN, for example, fails only at the first run, with any exception type
        raise ModelError(f"back end {backend.name} failed at its first run: {error}") from error
    for name, expected in _compute_outputs(reference, test_inputs).items():
        relative_error = np.linalg.norm(outputs[name] - expected) / (np.linalg.norm(expected) + 1e-3)
        if not relative_error <= tolerance:  # also rejects NaN
            raise ModelError(
                f"back end {backend.name} is rejected: output {name} differs from that of {reference.name} "
                f"by {relative_error:.1%}, which exceeds {tolerance:.0%}"
            )
