"""The flags and value parsers that several commands share."""

import argparse
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import TypeVar

from bev_odom2_ros.core.settings import Settings, get_value_type, read_settings

Number = TypeVar("Number", int, float)

BENCHMARK_NAMES = ("backends", "stages", "run", "live", "bridge", "commands")
DEFAULT_CAMPAIGN_CLIP_COUNT = 300
MIN_IMAGE_SIDE_PX, MAX_IMAGE_SIDE_PX = 64, 4096
# The settings that have a flag, each with the flag and its metavar.
_SETTING_FLAGS = {
    "camera_height": ("--height", "M"),
    "camera_pitch": ("--pitch", "DEG"),
    "camera_roll": ("--roll", "DEG"),
    "camera_yaw": ("--yaw", "DEG"),
    "image_topic": ("--image-topic", "TOPIC"),
    "camera_info_topic": ("--camera-info-topic", "TOPIC"),
    "calibration": ("--calibration", "FILE"),
    "lens": ("--lens", None),
    "rectified": ("--rectified", None),
    "readout_time": ("--readout-time", "S"),
    "mask": ("--mask", "FILE"),
    "estimator": ("--estimator", None),
    "model": ("--model", "NAME|PATH"),
    "backend": ("--backend", None),
    "precision": ("--precision", None),
    "threads": ("--threads", "N"),
    "base_frame": ("--base-frame", "FRAME"),
}
_SENSOR_FLAGS = {
    "wheel_odometry": ("--wheel-odometry", "TOPIC|FILE"),
    "imu": ("--imu", "TOPIC|FILE"),
    "scale_reference": ("--scale-reference", None),
}
_SETTING_FIELDS = {field.name: field for field in fields(Settings)}


def create_positive_parser(number_type: Callable[[str], Number]) -> Callable[[str], Number]:
    def parse_positive_number(text: str) -> Number:
        value = _parse_number(text, number_type)
        if value <= 0:
            raise argparse.ArgumentTypeError(f"must be greater than 0, not {text}")
        return value

    return parse_positive_number


def parse_finite_number(text: str) -> float:
    return _parse_number(text, float)


def parse_non_negative_integer(text: str) -> int:
    return _parse_non_negative_number(text, int)


def parse_fraction(text: str) -> float:
    value = parse_finite_number(text)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return value


def parse_segment_lengths(text: str) -> list[float]:
    return list(map(create_positive_parser(float), text.split(",")))


def parse_outage(text: str) -> tuple[float, float]:
    """Parse START:SECONDS."""
    start, separator, duration = text.partition(":")
    if not separator:
        raise argparse.ArgumentTypeError(f"must be START:SECONDS, such as 30:10, not {text!r}")
    return _parse_non_negative_number(start, float), create_positive_parser(float)(duration)


def parse_benchmark_name(text: str) -> str:
    if text not in BENCHMARK_NAMES:
        raise argparse.ArgumentTypeError(f"must be one of {', '.join(BENCHMARK_NAMES)}, not {text!r}")
    return text


def parse_image_size(text: str) -> tuple[int, int]:
    """Parse WIDTHxHEIGHT."""
    width_text, separator, height_text = text.lower().partition("x")
    if not separator:
        raise argparse.ArgumentTypeError(f"must be WIDTHxHEIGHT, such as 640x480, not {text!r}")
    size = _parse_number(width_text, int), _parse_number(height_text, int)
    if min(size) < MIN_IMAGE_SIDE_PX or max(size) > MAX_IMAGE_SIDE_PX:
        raise argparse.ArgumentTypeError(
            f"each side must be from {MIN_IMAGE_SIDE_PX} to {MAX_IMAGE_SIDE_PX} pixels, not {text}"
        )
    return size


def get_setting_choices(name: str) -> tuple[str, ...]:
    return tuple(_SETTING_FIELDS[name].metadata["choices"])


def build_settings(options: argparse.Namespace, config_path: Path | None) -> Settings:
    """Return the defaults, overridden by the file at `config_path`, overridden by the flags."""
    names = (*_SETTING_FLAGS, *_SENSOR_FLAGS)
    overrides = {name: value for name in names if (value := getattr(options, name, None)) is not None}
    if options.offset:
        overrides["camera_x"], overrides["camera_y"] = options.offset
    settings = read_settings(config_path) if config_path else Settings()
    return settings.with_overrides(overrides)


def add_input_arguments(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument(
        "input", type=Path, nargs=nargs, metavar="INPUT", help="a bag, a video, a dataset or a directory of images"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="settings as YAML, such as the node's; flags take precedence"
    )
    add_dataset_arguments(parser)
    _add_setting_flags(parser, _SENSOR_FLAGS)


def add_dataset_arguments(parser: argparse._ActionsContainer, exclude: Collection[str] = ()) -> None:
    """`exclude` may name settings and "stride"."""
    _add_setting_flags(parser, {name: flag for name, flag in _SETTING_FLAGS.items() if name not in exclude})
    parser.add_argument(
        "--offset",
        type=parse_finite_number,
        nargs=2,
        metavar=("X", "Y"),
        help="the camera's position relative to the base, in metres forward and left",
    )
    parser.add_argument(
        "--rate", type=create_positive_parser(float), metavar="HZ", help="the frame rate of images without stamps"
    )
    if "stride" not in exclude:
        parser.add_argument(
            "--stride", type=create_positive_parser(int), default=1, metavar="N", help="use every Nth frame"
        )


def add_output_arguments(
    parser: argparse.ArgumentParser, description: str, metavar: str = "DIR", default: str | None = None
) -> None:
    parser.add_argument(
        "--out",
        dest="output_path",
        type=Path,
        required=default is None,
        default=default,
        metavar=metavar,
        help=description,
    )
    parser.add_argument("--overwrite", action="store_true", help="replace what an earlier run wrote there")


def _add_setting_flags(parser: argparse._ActionsContainer, flags: Mapping[str, tuple[str, str | None]]) -> None:
    for name, (flag, metavar) in flags.items():
        field = _SETTING_FIELDS[name]
        parser.add_argument(
            flag,
            dest=name,
            type=get_value_type(field),
            choices=field.metadata.get("choices"),
            metavar=metavar,
            help=field.metadata["description"],
        )


def _parse_number(text: str, number_type: Callable[[str], Number]) -> Number:
    try:
        value = number_type(text)
    except ValueError:
        expected = "an integer" if number_type is int else "a number"
        raise argparse.ArgumentTypeError(f"must be {expected}, not {text!r}") from None
    if not -math.inf < value < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite, not {text}")
    return value


def _parse_non_negative_number(text: str, number_type: Callable[[str], Number]) -> Number:
    value = _parse_number(text, number_type)
    if value < 0:
        raise argparse.ArgumentTypeError(f"must be 0 or more, not {text}")
    return value
