"""The arguments of `train`."""

import argparse
from dataclasses import fields
from pathlib import Path

from bev_odom2_ros.cli.arguments import (
    add_dataset_arguments,
    add_output_arguments,
    create_positive_parser,
    parse_fraction,
    parse_non_negative_integer,
)
from bev_odom2_ros.core.feature_flags import FeatureFlags

_parse_count = create_positive_parser(int)
_parse_positive_float = create_positive_parser(float)


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("data")
    repetition = "once for all inputs, or once per input with the validation inputs last"
    group.add_argument(
        "--validate", type=Path, nargs="+", default=[], metavar="INPUT", help="default: each input's end"
    )
    group.add_argument("--ground-truth", action="append", metavar="FILE|TOPIC", help=f"the base's poses; {repetition}")
    group.add_argument("--config", type=Path, action="append", metavar="FILE", help=f"YAML settings; {repetition}")
    group.add_argument("--self-supervised", action="store_true", help="label with odometry, even with ground truth")
    group.add_argument(
        "--simulator", type=parse_fraction, metavar="FRACTION", help="of each batch that is simulated (lite: 0.5)"
    )
    group.add_argument("--textures", type=Path, metavar="DIR", help="tileable PNG or JPEG images for the simulator")
    add_dataset_arguments(group, exclude=("estimator", "model", "backend", "precision", "threads"))


def _add_network_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("network")
    group.add_argument("--preset", choices=("lite", "paper"), help="default: lite, or that of --start-from")
    weights = group.add_mutually_exclusive_group()
    weights.add_argument("--start-from", metavar="MODEL|CHECKPOINT", help="default with inputs: the bundled lite")
    weights.add_argument("--from-scratch", action="store_true", help="start from random weights")
    weights.add_argument("--encoder-weights", type=Path, metavar="FILE", help="ResNet-50 for paper (default: download)")
    for flag in fields(FeatureFlags):
        option = "--" + flag.name.replace("_", "-")
        group.add_argument(option, action=argparse.BooleanOptionalAction, help=flag.metadata["description"])


def _add_hyperparameter_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("hyperparameters (defaults: see docs/training.md)")
    duration = group.add_mutually_exclusive_group()
    duration.add_argument("--steps", type=_parse_count, metavar="N")
    duration.add_argument("--epochs", type=_parse_count, metavar="N", help="an epoch has one pair per frame")
    group.add_argument("--batch-size", type=_parse_count, metavar="N", help="per process")
    group.add_argument("--learning-rate", type=_parse_positive_float, metavar="RATE")
    group.add_argument("--seed", type=parse_non_negative_integer, default=0, metavar="N")


def _add_runtime_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("runtime")
    group.add_argument("--minutes", type=_parse_positive_float, metavar="M", help="save and pause after this time")
    group.add_argument(
        "--time-budget", type=_parse_positive_float, metavar="M", help="reduce the steps to finish in this many minutes"
    )
    group.add_argument("--save-every", type=_parse_count, default=250, metavar="STEPS", help="default: %(default)s")
    group.add_argument(
        "--workers",
        type=parse_non_negative_integer,
        metavar="N",
        help="processes that render pairs (default: 0, or with a GPU all cores but one)",
    )
    group.add_argument("--mixed-precision", action="store_true", help="use bfloat16, as a GPU always does")
    group.add_argument("--fast", action="store_true", help="use bfloat16, and compile the network")
    group.add_argument("--no-cuda-graph", action="store_true", help="launch each GPU kernel separately")


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=Path, nargs="*", metavar="INPUT", help="as for `run`; without any, only the simulator is used"
    )
    add_output_arguments(parser, "directory for the model and its checkpoint; the same command resumes", "MODEL")
    _add_data_arguments(parser)
    _add_network_arguments(parser)
    _add_hyperparameter_arguments(parser)
    _add_runtime_arguments(parser)
