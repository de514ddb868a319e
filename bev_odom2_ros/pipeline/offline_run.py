"""Runs the odometer over a dataset, and writes the trajectory, the metrics and the report."""

from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from bev_odom2_ros import __version__
from bev_odom2_ros.core.errors import EvaluationError, RecordingError
from bev_odom2_ros.core.types import State
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.evaluation.association import associate_trajectories, interpolate_trajectory
from bev_odom2_ros.evaluation.metrics import transform_to_first_pose
from bev_odom2_ros.evaluation.summary import summarize_accuracy, summarize_wheel_accuracy
from bev_odom2_ros.formats import results
from bev_odom2_ros.formats.results import PartialCause, RunResults
from bev_odom2_ros.formats.trajectories import read_tum_output
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.odometry.se3_integrator import Se3PoseIntegrator
from bev_odom2_ros.pipeline import run_summary
from bev_odom2_ros.pipeline.odometry_stream import OdometryStream
from bev_odom2_ros.pipeline.run_options import RunOptions, check_run_outputs
from bev_odom2_ros.pipeline.sensor_samples import build_wheel_trajectory
from bev_odom2_ros.utils import heap
from bev_odom2_ros.utils.interrupts import unwrap_keyboard_interrupt
from bev_odom2_ros.visualization.report_page import write_report
from bev_odom2_ros.visualization.worst_frames import FrameSnapshot, WorstFrameSampler


def run_offline(dataset: Dataset, options: RunOptions) -> RunResults:
    """Write all result files. If the input ends early or Ctrl-C is pressed, they are marked as partial.

    If the ground truth cannot be associated, the other files are written before the `EvaluationError` is raised.
    """
    check_run_outputs(options, [results.GROUND_TRUTH_FILENAME] if dataset.ground_truth else [])
    directory = options.output_directory
    sampler = WorstFrameSampler()
    summary = _write_steps(dataset, options, sampler)
    heap.trim_heap()

    filenames = results.list_trajectory_files(options.write_6dof)
    estimate = read_tum_output(directory / results.TRAJECTORY_FILENAME)
    wheel_trajectory = _resample_wheel_trajectory(dataset, estimate)
    if wheel_trajectory:
        results.write_planar_trajectory(directory / results.WHEEL_TRAJECTORY_FILENAME, wheel_trajectory)
        filenames.append(results.WHEEL_TRAJECTORY_FILENAME)
    try:
        if dataset.ground_truth:
            summary |= _evaluate_run(directory, estimate, dataset.ground_truth)
            filenames.append(results.GROUND_TRUTH_FILENAME)
            if wheel_trajectory:
                summary |= summarize_wheel_accuracy(wheel_trajectory, dataset.ground_truth)
    except EvaluationError as error:
        raise EvaluationError(f"{error}; the results without metrics are in {directory}") from error
    finally:
        results.write_summary(directory, summary, filenames)
        run = results.read_results(directory)
        if options.write_bag:
            from bev_odom2_ros.formats.odometry_bag import write_odometry_bag  # rosbags is slow to import

            write_odometry_bag(directory / results.BAG_FILENAME, run, options.settings)
            results.write_summary(directory, summary, [*filenames, results.BAG_FILENAME])
        _write_run_report(run, options, sampler.get_worst_snapshots())
    return run


def _write_steps(dataset: Dataset, options: RunOptions, sampler: WorstFrameSampler) -> dict[str, Any]:
    """Run the odometer, write each step, and return the summary."""
    stream = OdometryStream(dataset, options.settings, options.stride)
    statistics = run_summary.StepStatistics()
    se3_integrator = Se3PoseIntegrator(dataset.mount)
    partial = results.serialize_partial(None)
    frames_and_steps = iter(stream)
    # Earlier results are replaced only once the input has produced a motion.
    frames_and_steps = chain(iter(list(islice(frames_and_steps, 2))), frames_and_steps)
    with results.open_step_writer(options.output_directory, options.write_6dof) as writer:
        try:
            with unwrap_keyboard_interrupt():
                for frame, step in frames_and_steps:
                    writer.write_step(step)
                    if options.write_6dof:
                        writer.write_6dof_pose(step.stamp_ns, se3_integrator.integrate_step(step))
                    statistics.add_step(step)
                    if step.state is not State.INITIALIZING:
                        sampler.add_snapshot(FrameSnapshot(step, frame.image))
        except KeyboardInterrupt:
            partial = results.serialize_partial(PartialCause.INTERRUPTED)
        except RecordingError as error:
            partial = results.serialize_partial(PartialCause.INPUT_ERROR, str(error))
    return {
        "version": __version__,
        "input": options.input_name,
        "stride": options.stride,
        **partial,
        "mount_warning": dataset.mount_warning,
        **run_summary.summarize_stream(stream, statistics),
        **options.extra_summary,
    }


def _resample_wheel_trajectory(dataset: Dataset, estimate: Trajectory) -> Trajectory | None:
    """Return the wheels' own poses at the stamps of `estimate`, in its frame, or None if they do not overlap."""
    wheel_trajectory = build_wheel_trajectory(dataset.wheel_samples)
    if wheel_trajectory is None:
        return None
    indices, resampled = interpolate_trajectory(wheel_trajectory, np.asarray(estimate.stamps_s))
    if len(indices) < 2:
        return None
    motions = transform_to_first_pose(resampled).planar_poses
    return Trajectory.from_planar(se2.compose_poses(estimate.planar_poses[indices[0]], motions), resampled.stamps_s)


def _evaluate_run(directory: Path, estimate: Trajectory, ground_truth: Trajectory) -> dict[str, Any]:
    """Write truth.tum, and return the summary's entries on accuracy."""
    estimate, ground_truth = associate_trajectories(estimate, ground_truth)
    ground_truth = Trajectory.from_planar(ground_truth.planar_poses, estimate.stamps_s)
    steps = results.read_steps(directory / results.STEPS_FILENAME)
    entries = summarize_accuracy(steps, estimate, ground_truth)
    results.write_planar_trajectory(directory / results.GROUND_TRUTH_FILENAME, ground_truth)
    return entries


def _write_run_report(run: RunResults, options: RunOptions, snapshots: Sequence[FrameSnapshot]) -> None:
    from bev_odom2_ros.visualization.report import build_run_sections  # Matplotlib would delay the first step

    extra_sections = [options.build_extra_section(run)] if options.build_extra_section and not run.partial else []
    sections = build_run_sections([run], snapshots, extra_sections)
    write_report(options.output_directory / results.REPORT_FILENAME, f"Odometry of {options.input_name}", sections)
