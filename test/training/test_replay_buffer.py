import time
from contextlib import closing
from itertools import count, islice

import numpy as np
import torch

from bev_odom2_ros.training.replay_buffer import MAX_MEAN_USES, PREFILL_BATCH_COUNT, ReplayBuffer, replay_batches

CPU = torch.device("cpu")


def create_pairs(indices):
    return [{"index": np.array(index), "images": np.full((2, 3), index % 256, np.uint8)} for index in indices]


def test_buffer_samples_only_the_newest_pairs():
    torch.manual_seed(0)
    buffer = ReplayBuffer(create_pairs([0])[0], 10, CPU)
    buffer.add_pairs(create_pairs(range(1, 8)))
    assert set(buffer.sample_batch(500)["index"].tolist()) == set(range(1, 8))
    buffer.add_pairs(create_pairs(range(8, 15)))
    batch = buffer.sample_batch(500)
    assert set(batch["index"].tolist()) == set(range(5, 15))
    assert torch.equal(batch["images"][:, 0, 0], batch["index"])


def test_replay_waits_for_slow_renderer():
    rendered_chunks = []

    def render_chunks():
        for index in count():
            time.sleep(0.005)
            rendered_chunks.append(index)
            yield create_pairs(range(4 * index, 4 * index + 4))

    with closing(replay_batches(render_chunks(), 4, 10**5, CPU)) as batches:
        assert [len(batch["index"]) for batch in islice(batches, 201)] == [4] * 201
        assert len(rendered_chunks) >= PREFILL_BATCH_COUNT + 200 / MAX_MEAN_USES
