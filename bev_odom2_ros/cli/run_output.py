"""Runs the odometer over a dataset and prints the outcome, for `run` and `demo`."""

import cv2

from bev_odom2_ros.cli.console import print_table
from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.datasets.dataset import Dataset
from bev_odom2_ros.formats import results
from bev_odom2_ros.pipeline.offline_run import run_offline
from bev_odom2_ros.pipeline.run_options import RunOptions
from bev_odom2_ros.visualization.metric_labels import format_metrics
from bev_odom2_ros.visualization.recommendations import generate_recommendations


def run_and_print_summary(dataset: Dataset, options: RunOptions) -> None:
    """After partial results, raise their cause, so that the exit code is not 0."""
    cv2.setNumThreads(options.settings.threads)
    run = run_offline(dataset, options)
    print_table(
        {
            "Camera": str(dataset.camera),
            "Mount": str(dataset.mount),
            "Frames": f"{run.summary['frames']}, {run.summary['ms_per_frame']:.1f} ms each",
            **format_metrics(run.summary.get("metrics", {})),
            "Report": str(options.output_directory / results.REPORT_FILENAME),
        }
    )
    for recommendation in generate_recommendations(run):
        print(recommendation)
    if run.is_interrupted:
        raise KeyboardInterrupt
    if run.partial:
        raise RecordingError(run.partial)
