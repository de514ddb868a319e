"""`run` on several inputs, in a pool of processes."""

import io
import logging
import multiprocessing
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from bev_odom2_ros.cli.main import execute_command
from bev_odom2_ros.cli.parser import ExitCode
from bev_odom2_ros.core.errors import RecordingError, SettingsError


def run_in_parallel(options: Namespace) -> None:
    """Write each input's results into a subdirectory. A failure does not stop the other inputs."""
    for source in filter(None, (options.ground_truth, options.wheel_odometry, options.imu)):
        if Path(source).is_file():
            raise SettingsError(f"the file {source} cannot belong to several inputs: run them separately")
    tasks = [
        Namespace(**vars(options) | {"input": [path], "output_path": options.output_path / name})
        for path, name in zip(options.input, _create_subdirectory_names(options.input), strict=True)
    ]
    failed_paths = []
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for path, (exit_code, output) in zip(options.input, pool.map(_execute_and_capture, tasks), strict=True):
            print(f"{path}\n{output}", flush=True)
            if exit_code is not ExitCode.SUCCESS:
                failed_paths.append(str(path))
    if failed_paths:
        raise RecordingError(f"{len(failed_paths)} of {len(tasks)} recordings failed: {', '.join(failed_paths)}")


def _create_subdirectory_names(paths: Sequence[Path]) -> list[str]:
    """The names must differ on a case-insensitive file system too."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in paths]
    if len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, start=1)]


def _execute_and_capture(options: Namespace) -> tuple[ExitCode, str]:
    logging.root.handlers.clear()  # the previous task's handler writes to that task's buffer
    with io.StringIO() as buffer, redirect_stdout(buffer), redirect_stderr(buffer):
        return execute_command(options), buffer.getvalue()
