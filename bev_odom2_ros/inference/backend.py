"""The interface that every back end provides."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from bev_odom2_ros.utils.arrays import Array

NamedArrays = dict[str, Array]
FrameEncoding = dict[str, Any]  # arrays, or tensors on the back end's device


@dataclass(frozen=True)
class InferenceBackend:
    """A model's graphs, ready to run. The functions are thread-safe, and their results are never overwritten."""

    name: str  # of the runtime, device and precision in use
    encode_frame: Callable[[NamedArrays], FrameEncoding]
    match_frames: Callable[[dict[str, Any]], NamedArrays]  # takes the result of `build_pair_inputs`
    copy_to_host: Callable[[Any], Array]  # converts one value of a `FrameEncoding`


def confine_to_one_thread(backend: InferenceBackend) -> InferenceBackend:
    """Run all calls on one worker thread: a CUDA graph has fixed buffers, and ONNX Runtime captures it per thread."""
    executor = ThreadPoolExecutor(1, thread_name_prefix="gpu")
    return replace(
        backend,
        encode_frame=lambda inputs: executor.submit(backend.encode_frame, inputs).result(),
        match_frames=lambda inputs: executor.submit(backend.match_frames, inputs).result(),
    )
