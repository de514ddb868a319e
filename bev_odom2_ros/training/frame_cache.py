"""The directory of labelled frames, which a resumed run reuses."""

import hashlib
from dataclasses import replace
from pathlib import Path

from bev_odom2_ros.inference.presets import create_preset
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.labelling import build_labelled_sequence
from bev_odom2_ros.training.options import TrainingOptions
from bev_odom2_ros.training.recorded_pairs import CACHE_SUFFIXES, FRAMES_SUFFIX, INDEX_SUFFIX, LabelledSequence

CACHE_DIRECTORY = "frames"
KEY_LENGTH = 16


def load_sequences(
    options: TrainingOptions, network_config: NetworkConfig, context: DistributedContext
) -> list[LabelledSequence]:
    """Return the sequences of the inputs and then of the validation datasets, labelling those not yet cached."""
    preset = create_preset(network_config.preset, network_config.camera)
    sequences = []
    for index, dataset_options in enumerate(options.inputs + options.validation_inputs):
        use_ground_truth = not options.self_supervised or index >= len(options.inputs)
        resolved_options = replace(dataset_options, path=dataset_options.path.resolve())
        key = repr((resolved_options, options.stride, use_ground_truth, network_config.preset, network_config.camera))
        cache_path = options.output_directory / CACHE_DIRECTORY / hashlib.sha256(key.encode()).hexdigest()[:KEY_LENGTH]
        if context.is_main_process and not cache_path.with_suffix(INDEX_SUFFIX).exists():
            build_labelled_sequence(dataset_options, options.stride, preset, cache_path, use_ground_truth)
        context.wait_at_barrier()
        sequences.append(LabelledSequence.read_index(cache_path))
    return sequences


def delete_cache(output_directory: Path) -> None:
    """Delete the cache files, those of earlier attempts included, and no other file."""
    directory = output_directory / CACHE_DIRECTORY
    for frames_path in list(directory.glob("[0-9a-f]" * KEY_LENGTH + FRAMES_SUFFIX)):
        for suffix in CACHE_SUFFIXES:
            frames_path.with_suffix(suffix).unlink(missing_ok=True)
    if directory.is_dir() and not any(directory.iterdir()):
        directory.rmdir()
