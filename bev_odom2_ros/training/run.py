"""A complete training run: label the inputs, train or resume, validate, and export a model."""

import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import torch

from bev_odom2_ros.core.errors import ModelError, SettingsError
from bev_odom2_ros.inference.model import find_model_directory
from bev_odom2_ros.inference.presets import create_preset
from bev_odom2_ros.network.checkpoint import load_checkpoint
from bev_odom2_ros.network.export import export_model
from bev_odom2_ros.network.factory import build_network, load_network
from bev_odom2_ros.training import batches, comparison, frame_cache, validation
from bev_odom2_ros.training.config import LabelSource, migrate_stored_config
from bev_odom2_ros.training.distributed import DistributedContext
from bev_odom2_ros.training.loop import TrainingLoop
from bev_odom2_ros.training.options import (
    TrainingOptions,
    build_training_config,
    create_initial_network,
    validate_options,
)
from bev_odom2_ros.training.pair import Batch
from bev_odom2_ros.training.pair_sampler import PairRule
from bev_odom2_ros.training.recorded_pairs import LabelledSequence, RecordedPairDataset
from bev_odom2_ros.training.replay_buffer import replay_batches
from bev_odom2_ros.training.simulated_pairs import PAIRS_PER_CHUNK, SimulatedPairDataset
from bev_odom2_ros.training.trainer import Trainer

COMPARISON_FILENAME = "comparison.txt"

Logger = Callable[[str], None]


def _resume_checkpoint(trainer: Trainer, path: Path) -> None:
    """Restore `trainer`, provided that only the step count differs from the stored configuration."""
    contents = load_checkpoint(path)
    if "optimiser" not in contents:
        raise ModelError(f"{path} has no optimiser state: pass it as --start-from, with another --out")
    network_config = trainer.network.config.to_dict()
    stored = migrate_stored_config(contents["recipe"]) | contents["switches"] | {"preset": contents["preset"]}
    requested = trainer.config.to_dict() | network_config["switches"] | {"preset": network_config["preset"]}
    for key, value in requested.items():
        if key != "steps" and stored[key] != value:
            raise SettingsError(
                f"{path} was trained with {key} {stored[key]}, not {value}: "
                "repeat the same command, or choose another --out"
            )
    trainer.load_state_dict(contents)


def _create_simulated_batches(
    trainer: Trainer, options: TrainingOptions, context: DistributedContext
) -> Generator[Batch, None, None]:
    network_config = trainer.network.config
    dataset = SimulatedPairDataset(
        create_preset(network_config.preset, network_config.camera),
        network_config.flags,
        PairRule.from_network_config(network_config),
        (options.seed, context.rank),
        options.textures.training_paths,
    )
    pair_count = trainer.config.simulated_pair_count
    is_cuda = context.device.type == "cuda"
    worker_count = options.runtime.worker_count
    if worker_count is None:
        worker_count = max(cv2.getNumberOfCPUs() // context.world_size - 1, 1) if is_cuda else 0
    if is_cuda and network_config.preset == "lite":
        chunks = dataset.load_chunks(trainer.step * pair_count // PAIRS_PER_CHUNK, worker_count)
        free_bytes, _ = torch.cuda.mem_get_info(context.device)
        return replay_batches(chunks, pair_count, free_bytes, context.device)
    steps = range(trainer.step, trainer.config.step_count)
    return batches.stream_simulated_batches(dataset, pair_count, steps, worker_count, context.device)


def _export_best_model(trainer: Trainer, options: TrainingOptions, cases: Sequence[comparison.ValidationCase]) -> str:
    """Export the trained weights, or the initial ones if validation shows a regression. Return the report."""
    output_directory = options.output_directory
    initial_path = options.initial_weights_path
    trained_network = build_network(trainer.network.config, trainer.get_export_weights())
    export_model(trained_network, output_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline = initial_path or find_model_directory("lite")
        if baseline.is_file():
            export_model(load_network(baseline), Path(temporary_directory))
            baseline = Path(temporary_directory)
        comparisons = [comparison.compare_models(case, baseline, output_directory) for case in cases]
    report = comparison.format_comparisons(comparisons, options.start_from or "lite")
    if initial_path and comparison.average_comparisons(comparisons).is_regression:
        export_model(load_network(initial_path), output_directory)
        report += (
            f"\n{output_directory} therefore holds the initial weights. To export the trained ones: "
            f"bev-odom2 export {options.checkpoint_path} --out MODEL"
        )
    return report


def _describe_sequence(sequence: LabelledSequence) -> str:
    step_count = np.count_nonzero(np.diff(sequence.segment_ids) == 0)
    source = "odometry" if sequence.label_source is LabelSource.ODOMETRY else "ground truth"
    return f"{len(sequence)} frames, {step_count} steps labelled by {source}"


def run_training(options: TrainingOptions, context: DistributedContext, log: Logger) -> bool:
    """Return whether the run has finished. If not, the same `options` resume it."""
    start_s = time.monotonic()
    validate_options(options)
    network = create_initial_network(options)
    sequences = frame_cache.load_sequences(options, network.config, context)
    for dataset_options, sequence in zip(options.inputs + options.validation_inputs, sequences, strict=True):
        log(f"{dataset_options.path}: {_describe_sequence(sequence)}")
    training_sequences, validation_sequences = validation.split_sequences(sequences, len(options.inputs))

    config = build_training_config(options, network.config.preset, training_sequences, context.world_size)
    trainer = Trainer(network, config, context, options.runtime)
    if options.checkpoint_path.exists():
        _resume_checkpoint(trainer, options.checkpoint_path)
    if trainer.step < config.step_count:
        log(
            f"Training {network.config.preset} on {context.device}: "
            f"{config.simulated_pair_count} simulated and {config.recorded_pair_count} recorded pairs per step"
        )
        validation_batches = []
        if context.is_main_process:
            validation_batches = validation.build_validation_batches(
                network.config, config, validation_sequences, options.textures
            )
        rule = PairRule.from_network_config(network.config)
        recorded_dataset = RecordedPairDataset(training_sequences, rule) if training_sequences else None
        loop = TrainingLoop(trainer, validation_batches, options.output_directory, options.runtime, context)
        with closing(_create_simulated_batches(trainer, options, context)) as simulated_batches:
            loop.run_steps(
                batches.generate_batches(config, simulated_batches, recorded_dataset, trainer.step, context), start_s
            )
        if not loop.is_finished:
            return False

    if context.is_main_process:
        report = _export_best_model(trainer, options, validation.build_validation_cases(options, validation_sequences))
        (options.output_directory / COMPARISON_FILENAME).write_text(report + "\n")
        log(report)
        frame_cache.delete_cache(options.output_directory)
    return True
