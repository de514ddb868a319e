"""`bev-odom2 run`: computes the odometry of one or more recordings."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from bev_odom2_ros.cli.arguments import build_settings
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.dataset import DatasetOptions
from bev_odom2_ros.datasets.loader import open_dataset
from bev_odom2_ros.datasets.trajectory_source import split_source
from bev_odom2_ros.pipeline.run_options import RunOptions, check_run_outputs


def execute_run(options: Namespace) -> None:
    if len(options.input) > 1:
        from bev_odom2_ros.cli.parallel_runs import run_in_parallel

        run_in_parallel(options)
    else:
        _run_input(options.input[0], options)


def _run_input(path: Path, options: Namespace) -> None:
    """The estimator is imported late, so that invalid input is rejected without waiting for it."""
    settings = build_settings(options, options.config)
    dataset_options = DatasetOptions(path, settings, options.rate, options.ground_truth)
    run_options = RunOptions(
        input_name=str(path),
        settings=settings,
        output_directory=options.output_path,
        stride=options.stride,
        overwrite=options.overwrite,
        write_bag=options.bag,
        write_6dof=options.write_6dof,
        input_paths=_list_input_paths(path, options, settings),
    )
    if options.self_calibrate:
        from bev_odom2_ros.calibration.self_calibration import OUTPUT_FILENAMES, self_calibrate

        check_run_outputs(run_options, OUTPUT_FILENAMES)
        calibration = self_calibrate(dataset_options, options.stride, options.output_path)
        print(calibration, flush=True)
        dataset_options = calibration.options
        extra_summary = {"self_calibration": calibration.sigmas}
        run_options = replace(run_options, settings=dataset_options.settings, extra_summary=extra_summary)
    with open_dataset(dataset_options) as dataset:
        from bev_odom2_ros.cli.run_output import run_and_print_summary

        run_and_print_summary(dataset, run_options)


def _list_input_paths(path: Path, options: Namespace, settings: Settings) -> list[Path]:
    sources = (
        path,
        options.config,
        options.ground_truth,
        settings.calibration,
        settings.mask,
        settings.wheel_odometry,
        settings.imu,
    )
    return [source_path for source_path, _ in map(split_source, filter(None, sources))]
