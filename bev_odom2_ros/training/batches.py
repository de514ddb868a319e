"""Builds each step's batch. Without a replay buffer it depends only on the seed and the step, so resuming is exact."""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import chain, count, islice

import numpy as np
import torch

from bev_odom2_ros.training.augmentation import augment_batch
from bev_odom2_ros.training.config import TrainingConfig
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.pair import Batch, Pair, collate_pairs, mirror_batch
from bev_odom2_ros.training.recorded_pairs import RecordedPairDataset
from bev_odom2_ros.training.simulated_pairs import PAIRS_PER_CHUNK, SimulatedPairDataset

USES_PER_PAIR = 3  # data echoing: on a CPU, rendering a pair costs as much as training on it
MAX_ECHO_DISTANCE = 400  # pairs between two uses


def stream_simulated_batches(
    dataset: SimulatedPairDataset, batch_size: int, steps: range, worker_count: int, device: torch.device
) -> Generator[Batch, None, None]:
    """Yield the batches of `steps`, in which every rendered pair appears `USES_PER_PAIR` times."""
    echo_distance = min(MAX_ECHO_DISTANCE, steps.stop * batch_size // 30)
    first_pair, first_use = divmod(steps.start * batch_size, USES_PER_PAIR)
    first_chunk, chunk_offset = divmod(first_pair, PAIRS_PER_CHUNK)

    def echo_pairs() -> Iterator[Pair]:
        pairs = islice(chain.from_iterable(dataset.load_chunks(first_chunk, worker_count)), chunk_offset, None)
        history_length = (USES_PER_PAIR - 1) * echo_distance
        history = deque(islice(pairs, history_length), maxlen=history_length + 1)
        for pair in pairs:
            history.append(pair)
            yield from (history[use * echo_distance] for use in range(USES_PER_PAIR))

    echoed_pairs = islice(echo_pairs(), first_use, None)
    for _ in steps:
        yield collate_pairs(list(islice(echoed_pairs, batch_size)), device)


def generate_batches(
    config: TrainingConfig,
    simulated_batches: Iterator[Batch],
    recorded_dataset: RecordedPairDataset | None,
    first_step: int,
    context: DistributedContext,
) -> Iterator[Batch]:
    """Concatenate both sources. Only panoramas, which are symmetric, are mirrored and get camera artefacts."""
    device = context.device
    generator = torch.Generator(device)
    for step in count(first_step):
        rng = np.random.default_rng([config.seed, context.rank, 2, step])
        generator.manual_seed(int(rng.integers(2**63)))
        parts = []
        if config.simulated_pair_count:
            simulated = next(simulated_batches)
            parts.append(augment_batch(simulated, generator) if "mask" in simulated else simulated)
        if recorded_dataset is not None and config.recorded_pair_count:
            pairs = [recorded_dataset.sample_pair(rng) for _ in range(config.recorded_pair_count)]
            parts.append(collate_pairs(pairs, device))
        batch = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        if "mask" in batch:
            batch = mirror_batch(batch, torch.rand(len(batch["mask"]), generator=generator, device=device) < 0.5)
        yield batch
