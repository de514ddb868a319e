"""`bev-odom2 demo`: runs on a simulated street, and bridges a simulated GNSS outage."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np

from bev_odom2_ros.cli.run_output import run_and_print_summary
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.settings import GnssSettings
from bev_odom2_ros.pipeline import gnss_results
from bev_odom2_ros.pipeline.gnss_inputs import GnssInputs, extract_odometry_samples
from bev_odom2_ros.pipeline.gnss_replay import merge_events
from bev_odom2_ros.pipeline.run_options import RunOptions, check_run_outputs
from bev_odom2_ros.pipeline.simulated_dataset import create_simulated_dataset
from bev_odom2_ros.simulation.receiver import simulate_fixes
from bev_odom2_ros.simulation.scenarios import SCENARIOS
from bev_odom2_ros.simulation.sequence import SimulatedSequence
from bev_odom2_ros.visualization.report_page import Section

DATUM = Datum(49.0, 8.4)
OUTAGE_START_S = 11.0
OUTAGE_DURATION_S = 10.0


def execute_demo(options: Namespace) -> None:
    run_options = RunOptions(
        input_name="a simulated street",
        settings=Settings(),
        output_directory=options.output_path,
        overwrite=options.overwrite,
        build_extra_section=partial(_simulate_gnss_outage, options.output_path),
    )
    check_run_outputs(run_options, gnss_results.OUTPUT_FILENAMES)
    print("Running on a simulated street. The first run also compiles, which takes about a minute.", flush=True)
    run_and_print_summary(create_simulated_dataset(SimulatedSequence(SCENARIOS["street"])), run_options)


def _simulate_gnss_outage(output_directory: Path, run: RunResults) -> Section:
    """Fuse `run` with simulated fixes, write those results, and return their section of the report."""
    assert run.ground_truth is not None
    stamps_s = np.asarray(run.ground_truth.stamps_s)
    fixes = simulate_fixes(np.random.default_rng(0), DATUM, stamps_s, run.ground_truth.positions[:, :2])
    events = merge_events(extract_odometry_samples(run), fixes)
    outages = [(OUTAGE_START_S, OUTAGE_DURATION_S)]
    return gnss_results.write_gnss_results(output_directory, GnssInputs(events, GnssSettings()), outages).report_section
