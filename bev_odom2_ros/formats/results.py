"""The result files of a run: trajectory.tum, steps.csv, summary.json and truth.tum."""

import csv
import json
import math
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.step_table import StepTable, get_slip_state
from bev_odom2_ros.core.types import NS_PER_S, SlipState, State, Step
from bev_odom2_ros.formats import output_files, tables
from bev_odom2_ros.formats.stamps import format_stamp
from bev_odom2_ros.formats.trajectories import format_tum_line, read_tum_output
from bev_odom2_ros.geometry import rotations
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.utils.files import read_text, replace_atomically

FORMAT_VERSION = 1
SUMMARY_FILENAME = output_files.SUMMARY_FILENAME
TRAJECTORY_FILENAME = "trajectory.tum"
TRAJECTORY_6DOF_FILENAME = "trajectory_6dof.tum"
STEPS_FILENAME = "steps.csv"
GROUND_TRUTH_FILENAME = "truth.tum"
WHEEL_TRAJECTORY_FILENAME = "wheel_trajectory.tum"
REPORT_FILENAME = "report.html"
BAG_FILENAME = "odometry.mcap"
REQUIRED_FILENAMES = (TRAJECTORY_FILENAME, STEPS_FILENAME, SUMMARY_FILENAME, REPORT_FILENAME)
OUTPUT_FILENAMES = (
    *REQUIRED_FILENAMES,
    TRAJECTORY_6DOF_FILENAME,
    GROUND_TRUTH_FILENAME,
    WHEEL_TRAJECTORY_FILENAME,
    BAG_FILENAME,
)

_STAMP_COLUMNS = ("stamp", "previous_stamp")
_MOTION_COLUMNS = ("dx", "dy", "dyaw")
_VARIANCE_COLUMNS = ("var_dx", "var_dy", "var_dyaw")
_POSE_VARIANCE_COLUMNS = ("var_x", "var_y", "var_yaw")
_NUMERIC_COLUMNS = (*_MOTION_COLUMNS, *_VARIANCE_COLUMNS, *_POSE_VARIANCE_COLUMNS)
_REQUIRED_COLUMNS = (*_STAMP_COLUMNS, *_MOTION_COLUMNS, *_VARIANCE_COLUMNS, "state", "reason", *_POSE_VARIANCE_COLUMNS)
STEP_COLUMNS = (*_REQUIRED_COLUMNS, "interval", "slip_ratio", "slip_state")  # releases up to 0.2.0 lack the last three


class PartialCause(Enum):
    """Why results end before their input does. The value is `partial_cause` in summary.json."""

    INTERRUPTED = "interrupted"  # by Ctrl-C
    INPUT_ERROR = "input_error"  # the input is truncated or damaged
    UNFINISHED = "unfinished"  # the process is still running, was killed or failed
    TRUNCATED_RESULTS = "truncated_results"  # a result file lost rows after the run


_PARTIAL_MESSAGES = {
    PartialCause.INTERRUPTED: "the run was interrupted",
    PartialCause.UNFINISHED: "the run did not finish",
}


@dataclass(frozen=True)
class RunResults:
    name: str
    summary: dict[str, Any]
    trajectory: Trajectory
    steps: StepTable
    ground_truth: Trajectory | None
    wheel_trajectory: Trajectory | None = None  # in the odometry frame

    @property
    def partial(self) -> str:
        """Why the results are incomplete; empty if they are complete."""
        return str(self.summary.get("partial", ""))

    @property
    def is_interrupted(self) -> bool:
        return self.summary.get("partial_cause") == PartialCause.INTERRUPTED.value


def serialize_partial(cause: PartialCause | None, message: str = "") -> dict[str, str | None]:
    """Return the entries of summary.json that say whether the results are complete."""
    if cause is None:
        return {"partial": "", "partial_cause": None}
    return {"partial": message or _PARTIAL_MESSAGES[cause], "partial_cause": cause.value}


def list_generated_files(directory: Path) -> list[str]:
    """Return the names of the files that an earlier run wrote into `directory`."""
    return [name for name in OUTPUT_FILENAMES if output_files.is_generated_file(directory / name)]


def list_trajectory_files(with_6dof: bool) -> list[str]:
    return [TRAJECTORY_FILENAME, TRAJECTORY_6DOF_FILENAME] if with_6dof else [TRAJECTORY_FILENAME]


class StepWriter:
    def __init__(self, trajectory_file: TextIO, steps_file: TextIO, trajectory_6dof_file: TextIO | None) -> None:
        self._trajectory_file = trajectory_file
        self._trajectory_6dof_file = trajectory_6dof_file
        self._csv_writer = csv.writer(steps_file, lineterminator="\n")
        self._csv_writer.writerow(STEP_COLUMNS)

    def write_step(self, step: Step) -> None:
        self._trajectory_file.write(format_tum_line(step.stamp_ns, step.pose))
        if step.stamp_ns != step.previous_stamp_ns:  # the first frame has no predecessor
            self._csv_writer.writerow(
                [
                    format_stamp(step.stamp_ns),
                    format_stamp(step.previous_stamp_ns),
                    *_format_numbers(step.motion),
                    *_format_numbers(np.diag(step.covariance)),
                    step.state.value,
                    step.reason,
                    *_format_numbers(np.diag(step.pose_covariance)),
                    f"{step.interval_s:.9g}",
                    f"{step.sensors.slip_ratio if step.sensors else math.nan:.3f}",
                    get_slip_state(step).value,
                ]
            )

    def write_6dof_pose(self, stamp_ns: int, pose: Array) -> None:
        """`pose` is a homogeneous transform (4, 4)."""
        assert self._trajectory_6dof_file is not None
        quaternion = rotations.quaternion_from_angles(*rotations.to_angles(pose[:3, :3]))
        values = " ".join(f"{value:.9f}" for value in (*pose[:3, 3], *quaternion))
        self._trajectory_6dof_file.write(f"{format_stamp(stamp_ns)} {values}\n")


@contextmanager
def open_step_writer(directory: Path, with_6dof: bool = False) -> Iterator[StepWriter]:
    """Replace the results in `directory`. They are marked as unfinished until `write_summary` is called.

    Files are line-buffered, so a killed run keeps its steps, and are created exclusively, so no other file is lost.
    """
    directory.mkdir(parents=True, exist_ok=True)
    for name in list_generated_files(directory):
        if name != SUMMARY_FILENAME:
            (directory / name).unlink()
    trajectory_names = list_trajectory_files(with_6dof)
    _write_summary_file(directory, serialize_partial(PartialCause.UNFINISHED), dict.fromkeys(trajectory_names))
    with ExitStack() as stack:
        files = {
            name: stack.enter_context((directory / name).open("x", buffering=1, encoding="utf-8"))
            for name in (STEPS_FILENAME, *trajectory_names)
        }
        yield StepWriter(files[TRAJECTORY_FILENAME], files[STEPS_FILENAME], files.get(TRAJECTORY_6DOF_FILENAME))


def write_summary(directory: Path, summary: Mapping[str, Any], filenames: Iterable[str]) -> None:
    """Write summary.json with the checksums of `filenames`, which allows a later --overwrite to replace those."""
    checksums = {name: output_files.compute_checksum(directory / name) for name in filenames}
    _write_summary_file(directory, summary, checksums)


def write_planar_trajectory(path: Path, trajectory: Trajectory) -> None:
    stamps_ns = (round(stamp_s * NS_PER_S) for stamp_s in np.asarray(trajectory.stamps_s).tolist())
    with replace_atomically(path) as temporary_path, temporary_path.open("w") as file:
        file.writelines(map(format_tum_line, stamps_ns, trajectory.planar_poses))


def read_results(directory: Path) -> RunResults:
    """Read a run's directory. If its files have fewer rows than its summary states, the results are partial."""
    summary = _read_summary(directory)
    steps = read_steps(directory / STEPS_FILENAME)
    trajectory = read_tum_output(directory / TRAJECTORY_FILENAME)
    _mark_if_truncated(summary, STEPS_FILENAME, len(steps))
    _mark_if_truncated(summary, TRAJECTORY_FILENAME, len(trajectory))
    ground_truth_path = directory / GROUND_TRUTH_FILENAME
    has_ground_truth = "metrics" in summary and ground_truth_path.exists()  # otherwise the file is the user's own
    ground_truth = read_tum_output(ground_truth_path) if has_ground_truth else None
    wheel_path = directory / WHEEL_TRAJECTORY_FILENAME
    wheel_trajectory = read_tum_output(wheel_path) if output_files.is_generated_file(wheel_path) else None
    return RunResults(directory.resolve().name, summary, trajectory, steps, ground_truth, wheel_trajectory)


def read_run_trajectory(directory: Path) -> tuple[Trajectory, str]:
    """Return a run's trajectory, and why it is incomplete, if it is."""
    summary = _read_summary(directory)
    trajectory = read_tum_output(directory / TRAJECTORY_FILENAME)
    _mark_if_truncated(summary, TRAJECTORY_FILENAME, len(trajectory))
    return trajectory, summary.get("partial", "")


def read_steps(path: Path) -> StepTable:
    """Read steps.csv, except for a truncated last row."""
    stamps_ns, numbers = array("q"), array("d")
    labels: list[str] = []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file)
        for row in reader:
            try:
                row_stamps_ns, row_numbers, row_labels = _parse_step_row(row)
            except (KeyError, TypeError, ValueError, ArithmeticError) as error:
                line_number = reader.line_num
                if labels and next(reader, None) is None:
                    break
                raise RecordingError(
                    f"{path}, line {line_number}: expected the columns {','.join(STEP_COLUMNS)}"
                ) from error
            stamps_ns.extend(row_stamps_ns)
            numbers.extend(row_numbers)
            labels.extend(row_labels)
    if not labels:
        raise RecordingError(f"{path} contains no steps")
    end_stamps_ns, start_stamps_ns = np.reshape(stamps_ns, (-1, len(_STAMP_COLUMNS))).T
    row_count = len(end_stamps_ns)
    motions, variances, pose_variances, intervals_s = np.hsplit(np.reshape(numbers, (row_count, -1)), [3, 6, 9])
    states, reasons, slip_states = np.array(labels, object).reshape(row_count, -1).T
    return StepTable(
        stamps_ns=end_stamps_ns,
        previous_stamps_ns=start_stamps_ns,
        intervals_s=intervals_s.ravel(),
        motions=motions,
        variances=variances,
        pose_variances=pose_variances,
        states=states,
        reasons=reasons,
        slip_states=slip_states,
    )


def _parse_step_row(row: Mapping[str, str]) -> tuple[Iterable[int], Iterable[float], Iterable[str]]:
    """Return the two stamps; `_NUMERIC_COLUMNS` and the interval; and the state, the reason and the slip state."""
    stamps_ns = array("q", (int(Decimal(row[name]) * NS_PER_S) for name in _STAMP_COLUMNS))
    end_ns, start_ns = stamps_ns
    numbers = [float(row[name]) for name in _NUMERIC_COLUMNS]
    numbers.append(float(row.get("interval", (end_ns - start_ns) / NS_PER_S)))
    slip_state = SlipState(row.get("slip_state", SlipState.UNKNOWN))
    return stamps_ns, numbers, (State(row["state"]).value, sys.intern(row["reason"]), slip_state.value)


def _format_numbers(values: Array) -> list[str]:
    return [f"{value:.9g}" for value in values.tolist()]


def _write_summary_file(directory: Path, summary: Mapping[str, Any], checksums: Mapping[str, str | None]) -> None:
    content = {"format_version": FORMAT_VERSION, **summary, output_files.CHECKSUMS_KEY: checksums}
    with replace_atomically(directory / SUMMARY_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n")


def _read_summary(directory: Path) -> dict[str, Any]:
    path = directory / SUMMARY_FILENAME
    try:
        summary: dict[str, Any] = json.loads(read_text(path, RecordingError, tables.MAX_FILE_BYTES))
        is_newer = summary["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise RecordingError(f"{path} was not written by `bev-odom2 run`") from error
    if is_newer:
        raise RecordingError(f"{directory} was written by a newer release: upgrade bev_odom2_ros")
    return summary


def _mark_if_truncated(summary: dict[str, Any], filename: str, row_count: int) -> None:
    state_counts = summary.get("states", {})
    expected_count = sum(state_counts.values())
    if filename == STEPS_FILENAME:
        expected_count -= state_counts.get(State.INITIALIZING.value, 0)
    if row_count < expected_count and not summary.get("partial"):
        message = f"{filename} is truncated: it has {row_count} of {expected_count} rows"
        summary.update(serialize_partial(PartialCause.TRUNCATED_RESULTS, message))
