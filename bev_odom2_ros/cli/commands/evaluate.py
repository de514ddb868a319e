"""`bev-odom2 eval`: evaluates a trajectory against the ground truth."""

import json
import logging
from argparse import Namespace
from pathlib import Path

from bev_odom2_ros.cli.console import print_table
from bev_odom2_ros.core.settings import Settings
from bev_odom2_ros.datasets.trajectory_source import load_trajectory
from bev_odom2_ros.evaluation.metrics import check_length_units, evaluate_trajectory, serialize_metrics
from bev_odom2_ros.formats import results, topics
from bev_odom2_ros.formats.output_files import is_generated_file
from bev_odom2_ros.formats.stamps import read_times
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.visualization.metric_labels import format_metrics

_logger = logging.getLogger(__name__)


def execute_eval(options: Namespace) -> None:
    estimate, estimate_partial = _load_source(options.estimate, topics.ODOMETRY_TOPIC, options)
    ground_truth, ground_truth_partial = _load_source(options.ground_truth, topics.GROUND_TRUTH_TOPIC, options)
    if options.times:
        stamps_s = read_times(options.times)
        estimate = estimate.with_stamps(stamps_s)
        ground_truth = ground_truth.with_stamps(stamps_s)
    metrics = evaluate_trajectory(estimate, ground_truth, options.segments, options.planar)
    check_length_units(metrics)
    partial = estimate_partial or ground_truth_partial
    if partial:
        _logger.warning("these metrics are partial: %s", partial)
    entries = serialize_metrics(metrics)
    if options.json:
        print(json.dumps(entries | {"partial": partial}, indent=2))
    else:
        print_table({"Poses": f"{metrics.pose_count} of {len(estimate)}", **format_metrics(entries)})


def _load_source(source: str, default_topic: str, options: Namespace) -> tuple[Trajectory, str]:
    """Return the trajectory, and why it is incomplete, if it is."""
    path = Path(source)
    if path.name == results.TRAJECTORY_FILENAME and is_generated_file(path):
        path = path.parent
    if (path / results.TRAJECTORY_FILENAME).is_file():
        if is_generated_file(path / results.SUMMARY_FILENAME):
            return results.read_run_trajectory(path)
        source = str(path / results.TRAJECTORY_FILENAME)
    base_frames = (options.base_frame, Settings.ground_frame)
    trajectory, is_truncated = load_trajectory(source, default_topic, options.planar, base_frames)
    return trajectory, f"{source} is truncated" if is_truncated else ""
