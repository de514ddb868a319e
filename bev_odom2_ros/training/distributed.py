"""The process group that `torchrun` starts. Without `torchrun` it has one process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed

PROCESS_GROUP_TIMEOUT = timedelta(days=1)  # the other ranks wait while rank 0 labels the datasets


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Only the main process writes files and prints."""
        return self.rank == 0

    def reduce_max(self, value: float) -> float:
        """Return the maximum of `value` over all ranks."""
        if self.world_size == 1:
            return value
        maximum = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(maximum, distributed.ReduceOp.MAX)
        return float(maximum)

    def reduce_any(self, flag: bool) -> bool:
        return self.reduce_max(float(flag)) > 0

    def wait_at_barrier(self) -> None:
        self.reduce_max(0.0)


@contextmanager
def init_process_group() -> Iterator[DistributedContext]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PROCESS_GROUP_TIMEOUT)
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
