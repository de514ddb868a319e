"""`bev-odom2 report`: writes one report that compares runs."""

from argparse import Namespace

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.evaluation.summary import summarize_accuracy
from bev_odom2_ros.formats.output_files import check_output_files, is_report
from bev_odom2_ros.formats.results import read_results
from bev_odom2_ros.visualization.report import build_run_sections
from bev_odom2_ros.visualization.report_page import write_report


def execute_report(options: Namespace) -> None:
    path = options.output_path
    if path.is_dir():
        raise RecordingError(f"{path} is a directory: give --out the name of an HTML file")
    if path.exists() and not is_report(path):
        raise RecordingError(f"{path} is not a report, so even --overwrite does not replace it: choose another --out")
    check_output_files(path.parent, [path.name], options.overwrite)
    runs = [read_results(directory) for directory in options.run_directories]
    for run in runs:
        if run.ground_truth:  # stored metrics may be of another release, and all columns need the same definitions
            run.summary.update(summarize_accuracy(run.steps, run.trajectory, run.ground_truth))
    write_report(path, "Odometry of " + ", ".join(run.name for run in runs), build_run_sections(runs))
    print(f"Wrote {path}")
