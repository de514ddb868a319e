"""The `train` command."""

from argparse import Namespace
from dataclasses import fields
from typing import TypeVar

from bev_odom2_ros.cli.arguments import build_settings
from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.feature_flags import FeatureFlags
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.training.distributed import init_process_group
from bev_odom2_ros.training.options import TrainingOptions
from bev_odom2_ros.training.run import run_training
from bev_odom2_ros.training.texture_set import TextureSet
from bev_odom2_ros.training.trainer import RuntimeOptions

ValueT = TypeVar("ValueT")


def _broadcast_values(flag: str, values: list[ValueT], input_count: int) -> list[ValueT]:
    if len(values) not in (1, input_count):
        raise SettingsError(
            f"{flag} is given {len(values)} times for {input_count} inputs: give it once, or once per input"
        )
    return values * (input_count // len(values))


def _build_training_options(options: Namespace) -> TrainingOptions:
    paths = options.inputs + options.validate
    ground_truth_sources = _broadcast_values("--ground-truth", options.ground_truth or [""], len(paths))
    config_paths = _broadcast_values("--config", options.config or [None], len(paths))
    datasets = tuple(
        DatasetOptions(path, build_settings(options, config_path), options.rate, source)
        for path, config_path, source in zip(paths, config_paths, ground_truth_sources, strict=True)
    )
    flags = {flag.name: getattr(options, flag.name) for flag in fields(FeatureFlags)}
    return TrainingOptions(
        output_directory=options.output_path,
        inputs=datasets[: len(options.inputs)],
        validation_inputs=datasets[len(options.inputs) :],
        stride=options.stride,
        self_supervised=options.self_supervised,
        textures=TextureSet.from_directory(options.textures) if options.textures else TextureSet(),
        preset=options.preset,
        start_from=options.start_from,
        from_scratch=options.from_scratch,
        encoder_weights=options.encoder_weights,
        feature_overrides={name: is_enabled for name, is_enabled in flags.items() if is_enabled is not None},
        simulated_fraction=options.simulator,
        step_count=options.steps,
        epoch_count=options.epochs,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        seed=options.seed,
        runtime=RuntimeOptions(
            save_interval_steps=options.save_every,
            pause_after_minutes=options.minutes,
            time_budget_minutes=options.time_budget,
            worker_count=options.workers,
            mixed_precision=options.mixed_precision or options.fast,
            compile_network=options.fast,
            cuda_graph=not options.no_cuda_graph,
        ),
        overwrite=options.overwrite,
    )


def execute_train(options: Namespace) -> None:
    training_options = _build_training_options(options)
    directory = training_options.output_directory
    with init_process_group() as context:

        def print_message(message: str) -> None:
            if context.is_main_process:
                print(message, flush=True)

        if run_training(training_options, context, print_message):
            print_message(f"Wrote {directory}. Use it with model:={directory} or --model {directory}")
        else:
            print_message(f"Saved a checkpoint in {directory}. Repeat the command to resume.")
