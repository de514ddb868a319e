"""The validation data: pairs for the running metrics, and sequences for the final comparison."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.datasets.dataset import Dataset, DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.inference.presets import create_preset
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.pipeline.odometry_stream import iterate_frames
from bev_odom2_ros.pipeline.simulated_dataset import create_simulated_dataset
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.sequence import SimulatedSequence
from bev_odom2_ros.training.augmentation import augment_batch
from bev_odom2_ros.training.comparison import ValidationCase
from bev_odom2_ros.training.config import TrainingConfig
from bev_odom2_ros.training.options import TrainingOptions
from bev_odom2_ros.training.pair import Batch, collate_pairs
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.training.recorded_pairs import LabelledSequence, RecordedPairDataset
from bev_odom2_ros.training.simulated_pairs import SimulatedPairDataset
from bev_odom2_ros.training.texture_set import TextureSet

HELD_OUT_FRACTION = 0.15  # at the end of each input, if no validation input is given
MAX_PAIR_COUNT = 256
VALIDATION_SEED = 2**31
SIMULATED_SCENARIOS = ("street", "rooms")


def split_sequences(
    sequences: Sequence[LabelledSequence], input_count: int
) -> tuple[list[LabelledSequence], list[LabelledSequence]]:
    """Return training and validation sequences. Those after `input_count` are validation inputs."""
    if len(sequences) > input_count:
        return list(sequences[:input_count]), list(sequences[input_count:])
    training, validation = [], []
    for sequence in sequences:
        split_index = min(round(len(sequence) * (1 - HELD_OUT_FRACTION)), len(sequence) - 2)
        training.append(sequence.select_frames(slice(split_index)))
        validation.append(sequence.select_frames(slice(split_index, None)))
    return training, validation


def build_validation_batches(
    network_config: NetworkConfig, config: TrainingConfig, sequences: Sequence[LabelledSequence], textures: TextureSet
) -> list[Batch]:
    """The pairs depend on neither the seed nor the feature flags, so that runs can be compared."""
    flags = FeatureFlags.from_preset(network_config.preset)
    rule = PairRule.from_network_config(replace(network_config, flags=flags))
    pair_count = min(MAX_PAIR_COUNT, config.step_count * config.batch_size)
    if sequences:
        rng = np.random.default_rng(VALIDATION_SEED)
        recorded = RecordedPairDataset(sequences, rule)
        batch = collate_pairs([recorded.sample_pair(rng, augment=False) for _ in range(pair_count)])
    else:
        preset = create_preset(network_config.preset, network_config.camera)
        simulated = SimulatedPairDataset(preset, flags, rule, (VALIDATION_SEED,), textures.validation_paths)
        batch = collate_pairs(list(islice(chain.from_iterable(simulated.load_chunks(0, 0)), pair_count)))
        if "mask" in batch:
            batch = augment_batch(batch, torch.Generator().manual_seed(VALIDATION_SEED))
    return [
        {name: value[start : start + config.batch_size] for name, value in batch.items()}
        for start in range(0, pair_count, config.batch_size)
    ]


@contextmanager
def _open_dataset_from(options: DatasetOptions, stride: int, start_s: float) -> Iterator[Dataset]:
    with open_dataset(options) as dataset:
        frames = (frame for frame in iterate_frames(dataset, stride) if frame.stamp_ns / NS_PER_S >= start_s)
        yield replace(dataset, frames=frames, frame_count=dataset.frame_count // stride)


def _render_case(scenario_name: str) -> ValidationCase:
    dataset = create_simulated_dataset(SimulatedSequence(SCENARIOS[scenario_name]))
    rendered = replace(dataset, frames=list(dataset.frames))
    return ValidationCase(f"simulated {scenario_name}", lambda: nullcontext(rendered), Settings())


def build_validation_cases(options: TrainingOptions, sequences: Sequence[LabelledSequence]) -> list[ValidationCase]:
    """`sequences` are the validation sequences; without any, simulated scenarios are used."""
    if not sequences:
        return [_render_case(name) for name in SIMULATED_SCENARIOS]
    prefix = "" if options.validation_inputs else "the end of "
    return [
        ValidationCase(
            f"{prefix}{dataset_options.path}",
            partial(_open_dataset_from, dataset_options, options.stride, sequence.stamps_s[0]),
            dataset_options.settings,
        )
        for dataset_options, sequence in zip(options.validation_inputs or options.inputs, sequences, strict=True)
    ]
