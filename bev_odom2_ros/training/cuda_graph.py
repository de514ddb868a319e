"""Replays a function as a CUDA graph, which removes the launch overhead of a small network's many kernels."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

WARM_UP_CALL_COUNT = 3  # for cuDNN's autotuning and the optimisers' lazily created state

ResultT = TypeVar("ResultT")


class GraphedFunction(Generic[ResultT]):
    """`function` must read tensors at fixed addresses and never synchronise. Each call overwrites the last result."""

    def __init__(self, function: Callable[[], ResultT]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()
        self._call_count = 0

    def __call__(self) -> ResultT:
        if self._call_count < WARM_UP_CALL_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._result = self._function()
            torch.cuda.synchronize()
        else:
            if self._call_count == WARM_UP_CALL_COUNT:
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._result = self._function()
            self._graph.replay()
        self._call_count += 1
        return self._result
