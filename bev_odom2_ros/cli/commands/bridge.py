"""`bev-odom2 bridge`: fuses recorded odometry with GNSS fixes, and evaluates simulated outages."""

from argparse import Namespace
from pathlib import Path

from bev_odom2_ros.cli.console import print_table
from bev_odom2_ros.formats.output_files import check_output_files
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.pipeline import gnss_results
from bev_odom2_ros.pipeline.gnss_inputs import read_gnss_inputs
from bev_odom2_ros.visualization.report_page import write_report


def _build_settings(options: Namespace) -> GnssSettings:
    antenna_x, antenna_y = options.antenna or (None, None)
    overrides = {
        "default_sigma": options.sigma,
        "max_sigma": max(GnssSettings.max_sigma, 2 * (options.sigma or 0)),
        "lateral_tolerance": options.tolerance,
        "antenna_x": antenna_x,
        "antenna_y": antenna_y,
        "fix_time_offset": options.time_offset,
        "initial_heading": options.heading,
    }
    return GnssSettings().with_overrides({name: value for name, value in overrides.items() if value is not None})


def execute_bridge(options: Namespace) -> None:
    settings = _build_settings(options)
    input_paths = [options.input, Path(options.gnss)]
    check_output_files(options.output_path, gnss_results.OUTPUT_FILENAMES, options.overwrite, input_paths)
    inputs = read_gnss_inputs(options.input, options.gnss, options.odometry, settings)
    sweep_rows = gnss_results.summarize_outage_sweep(inputs, options.sweep) if options.sweep else {}
    result = gnss_results.write_gnss_results(options.output_path, inputs, options.outage)
    report_path = options.output_path / gnss_results.REPORT_FILENAME
    write_report(report_path, f"Position of {options.input}", [result.report_section])
    print_table(result.summary_rows | sweep_rows | {"Report": str(report_path)})
