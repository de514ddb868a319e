"""The options of an offline run, and the check of its output directory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats import results
from bev_odom2_ros.formats.output_files import check_output_files
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.visualization.report_page import Section


@dataclass(frozen=True)
class RunOptions:
    input_name: str  # for the summary and the report
    settings: Settings
    output_directory: Path
    stride: int = 1
    overwrite: bool = False
    write_bag: bool = False
    write_6dof: bool = False
    input_paths: Sequence[Path] = ()  # these are never overwritten
    extra_summary: dict[str, Any] = field(default_factory=dict)
    build_extra_section: Callable[[RunResults], Section] | None = None  # called only if the run is complete


def check_run_outputs(options: RunOptions, extra_filenames: Iterable[str] = ()) -> None:
    """Raise a `RecordingError` if the run would replace or delete a file that it must not."""
    directory = options.output_directory
    filenames = [*results.REQUIRED_FILENAMES, *results.list_generated_files(directory), *extra_filenames]
    if options.write_6dof:
        filenames.append(results.TRAJECTORY_6DOF_FILENAME)
    if options.settings.wheel_odometry:
        filenames.append(results.WHEEL_TRAJECTORY_FILENAME)
    if options.write_bag:
        filenames.append(results.BAG_FILENAME)
        if directory.resolve() in [path.resolve() for path in options.input_paths]:
            raise RecordingError(
                f"{results.BAG_FILENAME} in {directory} would be read as a part of that input: choose another --out"
            )
    check_output_files(directory, dict.fromkeys(filenames), options.overwrite, options.input_paths)
