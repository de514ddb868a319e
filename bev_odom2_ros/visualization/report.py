"""The sections of the report on one run, or on several runs in columns."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from bev_odom2_ros.core.types import NS_PER_S
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.visualization import plots
from bev_odom2_ros.visualization.flow_image import render_flow_image
from bev_odom2_ros.visualization.metric_labels import format_metrics
from bev_odom2_ros.visualization.recommendations import generate_recommendations
from bev_odom2_ros.visualization.report_page import Figure, Image, Section, Table
from bev_odom2_ros.visualization.worst_frames import FrameSnapshot

AVAILABILITY_COLUMN_COUNT = 4
JPEG_QUALITY = 85


def build_run_sections(
    runs: Sequence[RunResults], snapshots: Sequence[FrameSnapshot] = (), extra_sections: Sequence[Section] = ()
) -> list[Section]:
    """`snapshots` belong to the first run. `extra_sections` come last, before the settings."""
    has_ground_truth = any(run.ground_truth for run in runs)
    alignment_note = "Only the first poses are aligned; nothing is scaled." if has_ground_truth else ""
    sections = [
        _build_overview_section(runs),
        _build_plot_section("Trajectory", alignment_note, plots.render_trajectory_plot(runs)),
        _build_plot_section(
            "State and uncertainty",
            "Each step's state and speed sigma. Below them, the pose's 3-sigma bounds, which should contain its error.",
            plots.render_timeline_plot(runs),
        ),
        _build_plot_section("Velocity", "", plots.render_velocity_plot(runs)),
    ]
    if has_ground_truth:
        description = "The error of the path length, per segment. A wrong camera height shifts the entire curve."
        sections.append(_build_plot_section("Scale", description, plots.render_scale_plot(runs)))
    if any(_get_outages(run) for run in runs):
        sections.append(_build_availability_section(runs))
    sections += [_build_sensor_section(run, len(runs)) for run in runs if run.summary.get("sensors")]
    if snapshots:
        sections.append(_build_snapshot_section(snapshots, runs[0].steps.previous_stamps_ns[0]))
    return [*sections, *extra_sections, *map(_build_settings_section, runs)]


def _build_plot_section(title: str, description: str, png_data: bytes) -> Section:
    return Section(title, description, figures=[Figure([Image(png_data, title.lower())])])


def _build_overview_section(runs: Sequence[RunResults]) -> Section:
    names = [run.name for run in runs]
    columns = [_format_overview(run) for run in runs]
    for run in runs:
        if "wheel_metrics" in run.summary:
            names.append(f"{run.name}, wheels alone" if len(runs) > 1 else "Wheels alone")
            columns.append(format_metrics(run.summary["wheel_metrics"]))
    labels = dict.fromkeys(label for column in sorted(columns, key=len, reverse=True) for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    warnings = [
        f"{run.name}: {text}" if len(runs) > 1 else text for run in runs for text in generate_recommendations(run)
    ]
    return Section("", tables=[Table(["", *names], rows)], warnings=warnings)


def _format_overview(run: RunResults) -> dict[str, str]:
    summary, steps = run.summary, run.steps
    duration_s = (steps.stamps_ns[-1] - steps.previous_stamps_ns[0]) / NS_PER_S
    dx, dy, _ = steps.motions.T
    rows = {
        "Frames": f"{len(run.trajectory)} in {duration_s:.1f} s",
        "Estimated path length": f"{np.hypot(dx, dy).sum():.1f} m",
        **format_metrics(summary.get("metrics", {})),
    }
    if percentages := summary.get("inside_95_percent"):
        texts = (f"{axis} {percentage:.0f} %" for axis, percentage in percentages.items())
        rows["Steps inside their 95 % interval"] = ", ".join(texts)
    if summary.get("pose_coverage_percent") is not None:
        rows["Poses within 3 sigma"] = f"{summary['pose_coverage_percent']:.0f} %"
        rows["Median position error / sigma"] = f"{summary['sharpness']:.2f}"
    rows["States"] = ", ".join(f"{count} {state}" for state, count in Counter(steps.states).most_common())
    if "readout_time_s" in summary:
        rows |= _format_camera_calibration(summary)
    if "ms_per_frame" in summary:
        rows["Time per frame"] = f"{summary['ms_per_frame']:.1f} ms"
    return rows


def _format_camera_calibration(summary: Mapping[str, Any]) -> dict[str, str]:
    tilt_deg, lens = summary["tilt_correction_deg"], summary["lens_correction"]
    angles_deg = {**tilt_deg, "yaw": summary["yaw_correction_deg"]}
    return {
        "Readout time": f"{1000 * summary['readout_time_s']:.1f} ± {1000 * summary['readout_time_sigma_s']:.1f} ms",
        "Online mount correction": ", ".join(f"{name} {angle:+.1f}°" for name, angle in angles_deg.items()),
        "Online lens correction": f"focal length {100 * lens['focal']:+.1f} %, radial {lens['radial']:+.3f}",
    }


def _get_outages(run: RunResults) -> Sequence[Mapping[str, Any]]:
    return list(run.summary.get("metrics", {}).get("outages", ()))


def _build_availability_section(runs: Sequence[RunResults]) -> Section:
    """Show the smallest thresholds that all runs have: centimetres indoors, lane widths on a road."""
    threshold_sets = [set(outage["available_percent"]) for run in runs for outage in _get_outages(run)]
    thresholds_m = sorted(set.intersection(*threshold_sets), key=float)[:AVAILABILITY_COLUMN_COUNT]
    header = ["Run", "Outage", "Median", *(f"within {threshold_m} m" for threshold_m in thresholds_m)]
    rows = [
        [
            run.name,
            f"{outage['seconds']} s",
            f"{outage['median_lateral_m']:.2f} m",
            *(f"{outage['available_percent'][threshold_m]:.0f} %" for threshold_m in thresholds_m),
        ]
        for run in runs
        for outage in _get_outages(run)
    ]
    columns = slice(0 if len(runs) > 1 else 1, None)
    description = "The lateral error after an outage on odometry alone, started from the true pose at every frame."
    return Section("Availability", description, tables=[Table(header[columns], [row[columns] for row in rows])])


def _build_sensor_section(run: RunResults, run_count: int) -> Section:
    rows = [
        [name, f"{estimate['value']:.4f}", f"{estimate['sigma']:.4f}"]
        for name, estimate in run.summary["sensors"]["calibration"].items()
    ]
    title = f"Wheels and gyro of {run.name}" if run_count > 1 else "Wheels and gyro"
    description = "Calibrated online, at the end of the run. A scale is the true value divided by the reported one."
    return Section(title, description, tables=[Table(["Parameter", "Value", "Sigma"], rows)])


def _build_snapshot_section(snapshots: Sequence[FrameSnapshot], start_ns: int) -> Section:
    description = (
        "The frames with the worst state and the largest speed sigma. "
        "Arrows show the ground's motion; bright cells have the largest weights."
    )
    figures = [_build_snapshot_figure(snapshot, start_ns) for snapshot in snapshots]
    return Section("Worst frames", description, figures=figures)


def _build_snapshot_figure(snapshot: FrameSnapshot, start_ns: int) -> Figure:
    step = snapshot.step
    images = [_encode_image(snapshot.image, "camera frame")]
    if step.details.bev_flow is not None and step.details.bev_weights is not None:
        flow_image = render_flow_image(step.details.bev_flow, step.details.bev_weights)
        images.append(_encode_image(flow_image, "bird's-eye-view flow"))
    time_s = (step.stamp_ns - start_ns) / NS_PER_S
    speed = np.hypot(*step.motion[:2]) / step.interval_s
    caption = f"{time_s:.1f} s: {step.state.value}, {speed:.2f} ± {snapshot.speed_sigma:.2f} m/s"
    return Figure(images, f"{caption} ({step.reason})" if step.reason else caption)


def _encode_image(image: Array, alt_text: str) -> Image:
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    _, data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return Image(data.tobytes(), alt_text, "image/jpeg")


def _build_settings_section(run: RunResults) -> Section:
    entries = {key: value for key, value in run.summary.items() if not key.endswith("metrics")}
    return Section(f"Settings of {run.name}", collapsed_text=json.dumps(entries, indent=2, ensure_ascii=False))
