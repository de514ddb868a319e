"""The options of `train`, and the initial network and hyperparameters that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.model_directory import check_model_replaceable
from bev_odom2_ros.core.model_format import METADATA_FILENAME
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.formats.output_files import check_output_files
from bev_odom2_ros.inference.model import find_model_directory
from bev_odom2_ros.inference.presets import build_training_camera
from bev_odom2_ros.network.config import NetworkConfig
from bev_odom2_ros.network.factory import Network, build_network, load_network
from bev_odom2_ros.network.full_size.network import FullSizeNetwork
from bev_odom2_ros.training.config import TrainingConfig
from bev_odom2_ros.training.loop import CHECKPOINT_FILENAME
from bev_odom2_ros.training.recorded_pairs import LabelledSequence
from bev_odom2_ros.training.texture_set import TextureSet
from bev_odom2_ros.training.trainer import RuntimeOptions

# The defaults with recorded inputs. Simulated pairs keep `lite` from overfitting to them.
LITE_FROM_SCRATCH = TrainingConfig(step_count=16_000, batch_size=12, learning_rate=3e-3, simulated_fraction=0.5)
LITE_FINE_TUNING = TrainingConfig(step_count=500, batch_size=12, learning_rate=2e-4, simulated_fraction=0.5)
FULL_SIZE = TrainingConfig(step_count=0, batch_size=4, learning_rate=1e-4, simulated_fraction=0.0)
FULL_SIZE_EPOCH_COUNT = 100
SIMULATED_PAIRS_PER_EPOCH = 10_000


@dataclass(frozen=True)
class TrainingOptions:
    """None selects the preset's default."""

    output_directory: Path
    inputs: tuple[DatasetOptions, ...] = ()
    validation_inputs: tuple[DatasetOptions, ...] = ()
    stride: int = 1
    self_supervised: bool = False
    textures: TextureSet = field(default_factory=TextureSet)
    preset: str | None = None
    start_from: str | None = None
    from_scratch: bool = False
    encoder_weights: Path | None = None
    feature_overrides: dict[str, bool] = field(default_factory=dict)
    simulated_fraction: float | None = None
    step_count: int | None = None
    epoch_count: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    runtime: RuntimeOptions = field(default_factory=RuntimeOptions)
    overwrite: bool = False

    @property
    def checkpoint_path(self) -> Path:
        return self.output_directory / CHECKPOINT_FILENAME

    @property
    def initial_weights_path(self) -> Path | None:
        """A model directory or a checkpoint. With recorded inputs, `lite` starts from the bundled model."""
        if self.start_from:
            return Path(self.start_from) if Path(self.start_from).is_file() else find_model_directory(self.start_from)
        if self.inputs and self.preset != "paper" and not self.from_scratch:
            return find_model_directory("lite")
        return None


def validate_options(options: TrainingOptions) -> None:
    """Raise before any work is done if the options conflict or an input cannot be opened."""
    output_directory = options.output_directory
    if output_directory.is_file():
        raise SettingsError(f"--out must be a directory, but {output_directory} is a file")
    if not options.inputs and (options.self_supervised or options.simulated_fraction not in (None, 1)):
        raise SettingsError("--self-supervised, and --simulator below 1, require at least one INPUT")
    initial_path = options.initial_weights_path
    if initial_path and initial_path.resolve() in (output_directory.resolve(), options.checkpoint_path.resolve()):
        raise SettingsError(f"--out would overwrite the initial weights in {initial_path}: choose another --out")
    check_model_replaceable(output_directory, inputs=[initial_path] if initial_path else [])
    if not options.checkpoint_path.exists():
        check_output_files(output_directory, [METADATA_FILENAME], options.overwrite)
    for dataset_options in options.inputs + options.validation_inputs:
        with open_dataset(dataset_options):
            pass


def create_initial_network(options: TrainingOptions) -> Network:
    torch.manual_seed(options.seed)
    initial_path = options.initial_weights_path
    weights = None
    if initial_path:
        pretrained = load_network(initial_path)
        config = pretrained.config
        weights = pretrained.state_dict()
        if options.preset not in (None, config.preset):
            raise SettingsError(f"{initial_path} has the preset {config.preset}, but --preset is {options.preset}")
    else:
        config = NetworkConfig.from_preset(options.preset or "lite")
        if options.preset == "paper" and options.inputs:
            with open_dataset(options.inputs[0]) as dataset:
                config = replace(config, camera=build_training_camera(dataset.camera, dataset.mount))
    network = build_network(replace(config, flags=config.flags.with_overrides(options.feature_overrides)), weights)
    needs_encoder_weights = not (initial_path or options.from_scratch or options.checkpoint_path.exists())
    if isinstance(network, FullSizeNetwork) and needs_encoder_weights:
        from bev_odom2_ros.network.full_size import imagenet

        imagenet.load_imagenet_weights(network.backbone.img_backbone, options.encoder_weights)
    return network


def build_training_config(
    options: TrainingOptions, preset: str, sequences: Sequence[LabelledSequence], world_size: int
) -> TrainingConfig:
    is_lite = preset == "lite"
    defaults = FULL_SIZE
    if is_lite:
        defaults = LITE_FINE_TUNING if options.initial_weights_path else LITE_FROM_SCRATCH
    batch_size = options.batch_size or defaults.batch_size
    pairs_per_epoch = sum(map(len, sequences)) or SIMULATED_PAIRS_PER_EPOCH
    steps_per_epoch = math.ceil(pairs_per_epoch / (batch_size * world_size))
    step_count = defaults.step_count if is_lite else FULL_SIZE_EPOCH_COUNT * steps_per_epoch
    if options.epoch_count:
        step_count = options.epoch_count * steps_per_epoch
    simulated_fraction = options.simulated_fraction
    if simulated_fraction is None:
        simulated_fraction = defaults.simulated_fraction if sequences else 1.0
    return TrainingConfig(
        step_count=options.step_count or step_count,
        batch_size=batch_size,
        learning_rate=options.learning_rate or defaults.learning_rate,
        simulated_fraction=simulated_fraction,
        steps_per_epoch=None if is_lite else steps_per_epoch,
        seed=options.seed,
        datasets=tuple(sequence.fingerprint for sequence in sequences),
        textures_sha256=options.textures.sha256,
    )
