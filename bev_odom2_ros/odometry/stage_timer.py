"""Per-frame timing of the estimator's stages."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def time_stage(stage_seconds: dict[str, float], stage: str) -> Iterator[None]:
    """Add the block's duration to `stage_seconds[stage]`."""
    start_s = time.perf_counter()
    yield
    stage_seconds[stage] = stage_seconds.get(stage, 0.0) + time.perf_counter() - start_s
