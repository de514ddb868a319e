"""Wall-clock timing of inference."""

import time
from collections.abc import Callable, Sequence
from itertools import cycle
from statistics import median

from bev_odom2_ros.inference.backend import FrameEncoding, NamedArrays

WARM_UP_RUN_COUNT = 2
MIN_RUN_COUNT = 5


def measure_median_ms(function: Callable[[], object], min_duration_s: float) -> float:
    for _ in range(WARM_UP_RUN_COUNT):
        function()
    durations_s: list[float] = []
    deadline = time.perf_counter() + min_duration_s
    while len(durations_s) < MIN_RUN_COUNT or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start)
    return 1000 * median(durations_s)


def measure_streaming_ms(
    encode_frame: Callable[[NamedArrays], FrameEncoding],
    match_pair: Callable[[FrameEncoding, FrameEncoding], object],
    test_inputs: Sequence[NamedArrays],
    min_duration_s: float,
) -> float:
    """Measure the median time to encode one frame and match it with the previous one."""
    frames = cycle(test_inputs)
    previous = encode_frame(next(frames))

    def process_frame() -> None:
        nonlocal previous
        current = encode_frame(next(frames))
        match_pair(previous, current)
        previous = current

    return measure_median_ms(process_frame, min_duration_s)
