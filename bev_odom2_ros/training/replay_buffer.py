"""A replay buffer in device memory, for a GPU that consumes pairs faster than the CPUs render them."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import torch

from bev_odom2_ros.training.pair import Batch, Pair, stack_pairs

MAX_CAPACITY = 400_000  # pairs
MEMORY_FRACTION = 0.5  # of the device's free memory
PREFILL_BATCH_COUNT = 16
MAX_MEAN_USES = 10  # per rendered pair; beyond it, training waits for the renderer
PREFETCH_CHUNK_COUNT = 8


class ReplayBuffer:
    """A ring buffer of pairs in their compact types, sampled uniformly."""

    def __init__(self, example: Pair, capacity: int, device: torch.device) -> None:
        self.added_count = 0
        self._capacity = capacity
        self._device = device
        self._storage = {
            name: torch.tensor(array).new_empty((capacity, *array.shape), device=device)
            for name, array in example.items()
        }

    def add_pairs(self, pairs: Sequence[Pair]) -> None:
        """Overwrite the oldest pairs once the buffer is full."""
        indices = torch.arange(self.added_count, self.added_count + len(pairs), device=self._device) % self._capacity
        for name, array in stack_pairs(pairs).items():
            self._storage[name][indices] = torch.as_tensor(array, device=self._device)
        self.added_count += len(pairs)

    def sample_batch(self, batch_size: int) -> Batch:
        indices = torch.randint(min(self.added_count, self._capacity), (batch_size,), device=self._device)
        return {name: values[indices].float() for name, values in self._storage.items()}


def replay_batches(
    chunks: Iterator[list[Pair]], batch_size: int, memory_bytes: int, device: torch.device
) -> Generator[Batch, None, None]:
    """Yield batches from a buffer that `chunks` fill in the background. `memory_bytes` is the device's free memory."""
    first_chunk = next(chunks)
    pair_bytes = sum(array.nbytes for array in first_chunk[0].values())
    buffer = ReplayBuffer(first_chunk[0], min(MAX_CAPACITY, int(MEMORY_FRACTION * memory_bytes / pair_bytes)), device)
    buffer.add_pairs(first_chunk)
    executor = ThreadPoolExecutor(1)
    pending = deque(executor.submit(next, chunks) for _ in range(PREFETCH_CHUNK_COUNT))
    try:
        for step in count():
            min_count = (PREFILL_BATCH_COUNT + step / MAX_MEAN_USES) * batch_size
            max_count = (PREFILL_BATCH_COUNT + step) * batch_size
            while buffer.added_count < min_count or (buffer.added_count < max_count and pending[0].done()):
                buffer.add_pairs(pending.popleft().result())
                pending.append(executor.submit(next, chunks))
            yield buffer.sample_batch(batch_size)
    finally:
        executor.shutdown(cancel_futures=True)
