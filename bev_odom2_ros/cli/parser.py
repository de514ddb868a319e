"""The flags of every command. This module imports nothing heavy, so that `--help` is fast."""

from argparse import ArgumentParser
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

from bev_odom2_ros import __version__
from bev_odom2_ros.cli import arguments
from bev_odom2_ros.cli.training_arguments import add_training_arguments

_POSITIVE_INT = arguments.create_positive_parser(int)
_POSITIVE_FLOAT = arguments.create_positive_parser(float)
_MODULE_NAMES = {"eval": "evaluate", "import": "import_checkpoint"}  # where it differs from the command's name


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    USAGE_ERROR = 2
    INTERRUPTED = 130


class _OneLineErrorParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitCode.USAGE_ERROR, f"{self.prog}: error: {message} (see --help)\n")


def build_parser() -> ArgumentParser:
    """A command NAME is run by the function `execute_NAME` of its module in `commands/`."""
    parser = _OneLineErrorParser(prog="bev-odom2", description="Metric odometry for a ground robot from one camera.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, description in (
        ("run", _add_run_arguments, "compute the odometry of a recording, with a report"),
        ("calibrate", _add_calibrate_arguments, "estimate the camera's mount from an ordinary recording"),
        ("demo", _add_demo_arguments, "run on a simulated sequence, and evaluate the result"),
        ("simulate", _add_simulate_arguments, "write a simulated sequence with its ground truth"),
        ("eval", _add_eval_arguments, "evaluate a trajectory against the ground truth"),
        ("bridge", _add_bridge_arguments, "fuse odometry with GNSS, and bridge outages"),
        ("report", _add_report_arguments, "write one report that compares runs"),
        ("accuracy", _add_accuracy_arguments, "measure the tables of docs/accuracy.md"),
        ("train", add_training_arguments, "train or fine-tune a model on recordings and the simulator"),
        ("export", _add_export_arguments, "convert a checkpoint to a model, or build a model's TensorRT engines"),
        ("import", _add_import_arguments, "convert a checkpoint released with the paper to a model"),
        ("bench", _add_bench_arguments, "time each stage and each interface"),
        ("soak", _add_soak_arguments, "run both nodes for a long time, with injected faults"),
    ):
        sentence = f"{description[0].upper()}{description[1:]}."
        subparser = subparsers.add_parser(name, help=description, description=sentence)
        subparser.set_defaults(command=name, command_module=_MODULE_NAMES.get(name, name))
        add_arguments(subparser)
    return parser


def _add_run_arguments(parser: ArgumentParser) -> None:
    arguments.add_input_arguments(parser, "+")
    arguments.add_output_arguments(parser, "directory for the results; several inputs each get a subdirectory")
    parser.add_argument("--jobs", type=_POSITIVE_INT, metavar="N", help="inputs at a time (default: one per core)")
    parser.add_argument("--bag", action="store_true", help="also write odometry.mcap, for RViz and Foxglove")
    parser.add_argument("--6dof", dest="write_6dof", action="store_true", help="also write trajectory_6dof.tum")
    parser.add_argument(
        "--self-calibrate", action="store_true", help="estimate the focal length, the distortion and the mount's angles"
    )
    parser.add_argument("--ground-truth", default="", metavar="FILE|TOPIC", help="a trajectory to evaluate against")


def _add_calibrate_arguments(parser: ArgumentParser) -> None:
    arguments.add_input_arguments(parser)
    scale_source = parser.add_mutually_exclusive_group()
    scale_source.add_argument(
        "--reference", default="", metavar="FILE|TOPIC", help="GNSS fixes or wheel odometry, to estimate the height"
    )
    scale_source.add_argument(
        "--distance", type=_POSITIVE_FLOAT, metavar="M", help="the true path length, to estimate the height"
    )


def _add_demo_arguments(parser: ArgumentParser) -> None:
    arguments.add_output_arguments(parser, "directory for the results (default: %(default)s)", default="out/demo")


def _add_simulate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("drive", nargs="?", default="street", metavar="SCENARIO", help="default: %(default)s")
    parser.add_argument(
        "--out", dest="output_path", type=Path, metavar="DIR", help="a new directory; without it, list the scenarios"
    )
    parser.add_argument("--bag", action="store_true", help="write a ROS 2 bag instead of a directory of images")
    parser.add_argument("--seconds", type=_POSITIVE_FLOAT, metavar="S", help="write only the start of the sequence")
    parser.add_argument(
        "--seed", type=arguments.parse_non_negative_integer, metavar="N", help="the same motion in another scene"
    )


def _add_eval_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("estimate", metavar="ESTIMATE", help="a trajectory file, a run's directory, BAG or BAG:/TOPIC")
    parser.add_argument("ground_truth", metavar="TRUTH", help="the same, or a file of GNSS fixes")
    parser.add_argument("--json", action="store_true", help="print every metric, as JSON")
    parser.add_argument(
        "--3d", dest="planar", action="store_false", help="do not project the poses onto the horizontal plane"
    )
    parser.add_argument(
        "--segments",
        type=arguments.parse_segment_lengths,
        metavar="M,M,...",
        help="segment lengths (default: 100 to 800, or shorter ones for a short path)",
    )
    parser.add_argument("--times", type=Path, metavar="FILE", help="the stamps of a KITTI pose file")
    parser.add_argument(
        "--base-frame",
        default="base_link",
        metavar="FRAME",
        help="the child frame on /tf (default: %(default)s)",
    )


def _add_bridge_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="RUN_DIR|BAG", help="a run's results, or a bag with Odometry")
    parser.add_argument("--gnss", required=True, metavar="FILE|TOPIC", help="a file of fixes, or a NavSatFix topic")
    arguments.add_output_arguments(parser, "directory for the results")
    parser.add_argument("--odometry", default="", metavar="TOPIC", help="required if the bag has several")
    parser.add_argument(
        "--antenna",
        type=arguments.parse_finite_number,
        nargs=2,
        metavar=("X", "Y"),
        help="the antenna's position relative to the base, in metres forward and left (default: from the bag's TF)",
    )
    parser.add_argument(
        "--time-offset",
        type=arguments.parse_finite_number,
        metavar="SECONDS",
        help="added to the fixes' stamps; -18 for GPS time (default: estimated)",
    )
    parser.add_argument(
        "--heading",
        type=arguments.parse_finite_number,
        metavar="DEG",
        help="the yaw at the start, counter-clockwise from east (default: estimated)",
    )
    parser.add_argument("--sigma", type=_POSITIVE_FLOAT, metavar="M", help="of fixes that state none (default: 1)")
    parser.add_argument(
        "--tolerance",
        type=_POSITIVE_FLOAT,
        metavar="M",
        help="the lateral bound at which the position expires (default: 3.66)",
    )
    parser.add_argument(
        "--outage",
        type=arguments.parse_outage,
        action="append",
        default=[],
        metavar="START:SECONDS",
        help="hold out these fixes, and evaluate against them; may be repeated",
    )
    parser.add_argument(
        "--sweep", type=_POSITIVE_FLOAT, metavar="SECONDS", help="also evaluate such an outage from every second"
    )


def _add_report_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run_directories", type=Path, nargs="+", metavar="RUN_DIR")
    arguments.add_output_arguments(parser, "the HTML file to write", "FILE")


def _add_accuracy_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="DIR", help="contains the KITTI and Karlsruhe sequences")
    parser.add_argument("--robots", type=Path, metavar="DIR", help="contains the ground-robot sequences")
    parser.add_argument("--duckietown", type=Path, metavar="DIR", help="contains dt_dataset/ and poses.csv")
    parser.add_argument(
        "--cases",
        nargs="+",
        default=[],
        metavar="PATTERN",
        help="only the cases whose name or group matches, such as 'KITTI 03' 'robocup*' indoors",
    )
    parser.add_argument(
        "--estimators", nargs="+", choices=arguments.get_setting_choices("estimator"), help="default: all"
    )
    parser.add_argument("--model", default="lite", metavar="NAME|PATH", help="default: %(default)s")
    parser.add_argument(
        "--campaign",
        type=_POSITIVE_INT,
        nargs="?",
        const=arguments.DEFAULT_CAMPAIGN_CLIP_COUNT,
        metavar="CLIPS",
        help="run only the fault campaign, on this many clips (default: %(const)s)",
    )
    parser.add_argument(
        "--seed", type=arguments.parse_non_negative_integer, default=0, metavar="N", help="of the fault campaign"
    )
    parser.add_argument("--page", type=Path, metavar="FILE", help="the Markdown page whose tables are replaced")
    parser.add_argument("--jobs", type=_POSITIVE_INT, default=2, metavar="N", help="processes (default: %(default)s)")


def _add_export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="CHECKPOINT|MODEL", help="without --out, a model whose engines are built"
    )
    parser.add_argument("--out", dest="output_path", type=Path, metavar="MODEL", help="directory for the model")
    parser.add_argument("--overwrite", action="store_true", help="replace the model there")
    backends = [name for name in arguments.get_setting_choices("backend") if name != "auto"]
    parser.add_argument("--backend", choices=backends, help="the back end to build and check (default: tensorrt)")
    parser.add_argument("--precision", choices=arguments.get_setting_choices("precision"), default="auto")


def _add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="FILE.pth")
    arguments.add_output_arguments(parser, "directory for the model", "MODEL")
    parser.add_argument("--camera", type=Path, metavar="FILE.npz", help="the training camera's exact K and T_body_cam")
    parser.add_argument(
        "--height",
        type=_POSITIVE_FLOAT,
        metavar="M",
        help="of the training camera (default: 1.45 for NCLT, 1.4 for Oxford)",
    )


def _add_bench_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "benchmarks",
        type=arguments.parse_benchmark_name,
        nargs="*",
        metavar="PART",
        help=f"of {', '.join(arguments.BENCHMARK_NAMES)} (default: all; with --model or --backend, the first)",
    )
    parser.add_argument(
        "--sizes",
        type=arguments.parse_image_size,
        nargs="+",
        metavar="WxH",
        help="default: five, from 320x240 to 1920x1080",
    )
    parser.add_argument("--frames", type=_POSITIVE_INT, metavar="N", help="per measurement (default: 300)")
    parser.add_argument("--seconds", type=_POSITIVE_FLOAT, default=3.0, metavar="S", help="per back end (default: 3)")
    parser.add_argument("--peer", metavar="COMMAND", help="another odometry to time on --input: see docs/speed.md")
    parser.add_argument("--input", type=Path, metavar="INPUT", help="a recording, as for `run`")
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings as YAML")
    arguments.add_dataset_arguments(parser, exclude=("stride",))


def _add_soak_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--frames", type=_POSITIVE_INT, default=100_000, metavar="N", help="default: %(default)s")
