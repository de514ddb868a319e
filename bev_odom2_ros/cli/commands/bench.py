"""`bev-odom2 bench`: times each stage and each interface."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from bev_odom2_ros.benchmarks import backends, command_line, estimator, gnss_fusion
from bev_odom2_ros.benchmarks.looped_sequence import DEFAULT_IMAGE_SIZES, ImageSize
from bev_odom2_ros.cli.arguments import BENCHMARK_NAMES, build_settings
from bev_odom2_ros.core.errors import SettingsError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.dataset import DatasetOptions

DEFAULT_FRAME_COUNT = 300
Rows = Iterator[tuple[str, str]]


def execute_bench(options: Namespace) -> None:
    if bool(options.peer) != bool(options.input):
        raise SettingsError("--peer and --input must be given together")
    settings = build_settings(options, options.config)
    workload = settings, options.sizes or DEFAULT_IMAGE_SIZES, options.frames or DEFAULT_FRAME_COUNT
    # These are generators, so only the selected ones do any work.
    benchmarks = {
        "backends": ("The network, per frame of a stream", backends.benchmark_backends(settings, options.seconds)),
        "stages": ("The Python API, from decoded image to step", estimator.benchmark_stages(*workload)),
        "run": ("`run`, including decoding", command_line.benchmark_run_command(*workload)),
        "live": ("The node at 30 Hz, from publishing to odometry", _benchmark_live_node(*workload)),
        "bridge": ("The GNSS bridge", gnss_fusion.benchmark_fusion_updates()),
        "commands": ("Other commands", command_line.benchmark_other_commands()),
    }
    for name in _select_benchmarks(options):
        _print_benchmark(*benchmarks[name], settings.threads)
    if options.peer:
        dataset_options = DatasetOptions(options.input, settings, options.rate)
        rows = estimator.benchmark_against_baseline(dataset_options, options.peer, options.frames)
        _print_benchmark(f"Against the peer, on {options.input}", rows, settings.threads)


def _select_benchmarks(options: Namespace) -> Sequence[str]:
    if options.benchmarks or options.peer:
        return list(dict.fromkeys(options.benchmarks))
    return ["backends"] if options.model or options.backend else BENCHMARK_NAMES


def _benchmark_live_node(settings: Settings, sizes: Sequence[ImageSize], frame_count: int) -> Rows:
    if find_spec("rclpy") is None:
        yield "not run", "rclpy is not installed"
        return
    from bev_odom2_ros.benchmarks.live_node import benchmark_live_node

    yield from benchmark_live_node(settings, sizes, frame_count)


def _print_benchmark(title: str, rows: Rows, thread_count: int) -> None:
    print(f"{title} (threads: {thread_count}):", flush=True)
    for label, text in rows:
        print(f"  {label:<28} {text}", flush=True)
