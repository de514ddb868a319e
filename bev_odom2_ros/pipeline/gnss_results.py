"""Runs the GNSS fusion on a recording, and writes fused.csv, bridge.json and a report section."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import dropwhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from bev_odom2_ros.core.errors import RecordingError
from bev_odom2_ros.core.types import NS_PER_S, Fix
from bev_odom2_ros.formats import results
from bev_odom2_ros.formats.stamps import format_stamp
from bev_odom2_ros.geometry.geodesy import Datum
from bev_odom2_ros.gnss.fix_validator import RejectionReason
from bev_odom2_ros.gnss.fusion import GnssFusion
from bev_odom2_ros.gnss.types import GnssEstimate, Mode
from bev_odom2_ros.pipeline import gnss_replay
from bev_odom2_ros.pipeline.gnss_inputs import GnssInputs
from bev_odom2_ros.pipeline.gnss_replay import Event, Outage, OutageScore
from bev_odom2_ros.visualization.outage_plot import render_outage_plot
from bev_odom2_ros.visualization.report_page import Figure, Image, Section, Table

FUSED_FILENAME, SUMMARY_FILENAME, REPORT_FILENAME = OUTPUT_FILENAMES = "fused.csv", "bridge.json", "bridge.html"


@dataclass(frozen=True)
class GnssReplayResult:
    summary_rows: dict[str, str]
    report_section: Section


# The keys of `rejections` in bridge.json.
_KEY_BY_REJECTION_REASON = {
    RejectionReason.NO_FIX: "no_fix",
    RejectionReason.SIGMA_ABOVE_LIMIT: "sigma_above_limit",
    RejectionReason.INFLATED_COVARIANCE: "inflated_covariance",
    RejectionReason.FROZEN_POSITION: "frozen_position",
    RejectionReason.STAMP_AHEAD: "stamp_ahead",
    RejectionReason.STAMP_BEHIND: "stamp_behind",
    RejectionReason.OUTLIER: "outlier",
}


def _create_fusion(inputs: GnssInputs) -> GnssFusion:
    settings = inputs.settings
    if settings.fix_time_offset is not None:  # the events already include it
        settings = replace(settings, fix_time_offset=0.0)
    return GnssFusion(settings)


def _count_fixes(inputs: GnssInputs) -> int:
    return inputs.excluded_fix_count + sum(isinstance(event, Fix) for event in inputs.events)


def _resolve_outages(events: Sequence[Event], outages_s: Sequence[tuple[float, float]]) -> list[Outage]:
    """Convert (start, duration) pairs. A start counts from the first event if it fits, and is a stamp otherwise."""
    first_ns = events[0].stamp_ns
    last_ns = events[-1].stamp_ns
    outages = []
    for start_s, duration_s in outages_s:
        start_ns = round(start_s * NS_PER_S)
        if first_ns + start_ns <= last_ns:
            start_ns += first_ns
        if not first_ns <= start_ns <= last_ns:
            raise RecordingError(
                f"an outage at {start_s:g} s is outside the recording's {(last_ns - first_ns) / NS_PER_S:.0f} s"
            )
        outages.append(Outage(start_ns, start_ns + round(duration_s * NS_PER_S)))
    return outages


def _write_fused_csv(path: Path, estimates: Sequence[GnssEstimate]) -> None:
    with path.open("w") as file:
        file.write("stamp,latitude,longitude,yaw,sigma,mode\n")
        for estimate in estimates:
            position = "{:.9f},{:.9f}".format(*estimate.compute_coordinates())
            stamp = format_stamp(estimate.stamp_ns)
            file.write(f"{stamp},{position},{estimate.pose[2]:.6f},{estimate.sigma_m:.4f},{estimate.mode.value}\n")


def _serialize_summary(
    inputs: GnssInputs, fusion: GnssFusion, datum: Datum, scores: Sequence[OutageScore]
) -> dict[str, object]:
    """Return the content of bridge.json. The keys are a stored format; the settings' names are node parameters."""
    yaw_bias_per_m, yaw_bias_per_s, _ = fusion.filters.yaw_biases.tolist()
    return {
        "format_version": results.FORMAT_VERSION,
        "datum": {"latitude": datum.latitude, "longitude": datum.longitude, "altitude": datum.altitude},
        "fixes_used": fusion.used_fix_count,
        "fixes_rejected": fusion.rejection_counts.total(),
        "fixes_read": _count_fixes(inputs),
        "lines_dropped": inputs.dropped_line_count,
        "rejections": {key: fusion.rejection_counts[reason] for reason, key in _KEY_BY_REJECTION_REASON.items()},
        "partial": inputs.partial,
        "time_offset_s": inputs.time_offset_s + fusion.time_offset_s,
        "scale": fusion.scale,
        "yaw_bias_rad_per_m": yaw_bias_per_m,
        "yaw_bias_rad_per_s": yaw_bias_per_s,
        "outages": [
            {
                "start_s": score.start_s,
                "seconds": score.duration_s,
                "error_m": score.error_m,
                "lateral_m": score.lateral_error_m,
                "lateral_bound_m": score.lateral_bound_m,
                "held_velocity_error_m": score.constant_velocity_error_m,
            }
            for score in scores
        ],
        "settings": {field.name: getattr(inputs.settings, field.name) for field in fields(inputs.settings)},
    }


def _render_plot(
    datum: Datum, events: Sequence[Event], estimates: Sequence[GnssEstimate], outages: Sequence[Outage]
) -> bytes:
    fixes = gnss_replay.select_valid_fixes(events)
    fix_positions = np.array([datum.to_plane(fix.latitude, fix.longitude) for fix in fixes])
    is_held_out = np.array([any(outage.contains_stamp(fix.stamp_ns) for outage in outages) for fix in fixes])
    return render_outage_plot(
        times_s=np.array([estimate.stamp_ns - events[0].stamp_ns for estimate in estimates]) / NS_PER_S,
        positions=np.array([estimate.pose[:2] for estimate in estimates]),
        bounds_m=np.array([estimate.lateral_bound_m for estimate in estimates]),
        modes=np.array([estimate.mode.value for estimate in estimates]),
        fix_positions=fix_positions[~is_held_out],
        held_out_positions=fix_positions[is_held_out],
    )


def _build_summary_rows(inputs: GnssInputs, fusion: GnssFusion, scores: Sequence[OutageScore]) -> dict[str, str]:
    fix_count = _count_fixes(inputs)
    rejected_count = fusion.rejection_counts.total()
    counts = f"{fix_count} read, {fusion.used_fix_count} used, {rejected_count} rejected"
    if unused_count := fix_count - fusion.used_fix_count - rejected_count:
        counts += f", {unused_count} held out, repeated or outside the recording"
    rows = {"Fixes": counts}
    if rejected_count:
        rows["Rejections"] = "; ".join(f"{count}: {reason.value}" for reason, count in fusion.rejection_counts.items())
    if inputs.dropped_line_count:
        rows["Damaged lines dropped"] = str(inputs.dropped_line_count)
    if inputs.partial:
        rows["Incomplete input"] = inputs.partial
    antenna = f"{fusion.lever_arm.real:.2f} m forward, {fusion.lever_arm.imag:.2f} m left"
    rows["Antenna"] = antenna if inputs.settings.has_antenna_offset else "assumed at the base; see --antenna"
    rows["Time offset of the fixes"] = f"{inputs.time_offset_s + fusion.time_offset_s:+.2f} s"
    rows["Scale (true / odometry)"] = f"{fusion.scale:.3f}"
    for score in scores:
        rows[f"Outage of {score.duration_s:g} s at {score.start_s:g} s"] = (
            f"error {score.error_m:.2f} m against the held-out fix, {score.lateral_error_m:.2f} m lateral "
            f"(constant velocity: {score.constant_velocity_error_m:.1f} m)"
        )
    return rows


def write_gnss_results(
    output_directory: Path, inputs: GnssInputs, outages_s: Sequence[tuple[float, float]]
) -> GnssReplayResult:
    """`outages_s` are the (start, duration) pairs whose fixes are held out. Only poses with a heading are written."""
    events = inputs.events
    fusion = _create_fusion(inputs)
    outages = _resolve_outages(events, outages_s)
    progress = tqdm(events, unit="message", disable=None, leave=False, delay=1)
    estimates = [item for item in gnss_replay.replay_events(fusion, progress, outages) if item.mode is not Mode.WAITING]
    estimates = list(dropwhile(lambda estimate: estimate.mode is Mode.EXPIRED, estimates))
    if not estimates or fusion.datum is None:
        cause = (
            "the odometry and the fixes must agree over about 10 standard deviations of the fixes; or give --heading"
        )
        if fusion.rejection_counts.total() > fusion.used_fix_count:
            cause = max(fusion.rejection_counts, key=fusion.rejection_counts.__getitem__).value
        raise RecordingError(f"the heading is unobservable: {cause}")
    scores = [score for outage in outages if (score := gnss_replay.score_outage(fusion, events, estimates, outage))]
    output_directory.mkdir(parents=True, exist_ok=True)
    _write_fused_csv(output_directory / FUSED_FILENAME, estimates)
    summary = _serialize_summary(inputs, fusion, fusion.datum, scores)
    (output_directory / SUMMARY_FILENAME).write_text(json.dumps(summary, indent=2) + "\n")
    rows = _build_summary_rows(inputs, fusion, scores)
    figure = Figure([Image(_render_plot(fusion.datum, events, estimates, outages), "the fused trajectory")])
    return GnssReplayResult(rows, Section("GNSS bridge", tables=[Table((), list(rows.items()))], figures=[figure]))


def _format_percentiles(errors_m: Sequence[float]) -> str:
    median, high, maximum = np.percentile(errors_m, [50, 95, 100])
    return f"median {median:.2f} m, 95th percentile {high:.2f} m, maximum {maximum:.2f} m"


def summarize_outage_sweep(inputs: GnssInputs, duration_s: float) -> dict[str, str]:
    events = inputs.events
    fusion = _create_fusion(inputs)
    runs = tqdm(gnss_replay.sweep_outages(fusion, events, duration_s), unit="outage", disable=None, leave=False)
    scores = [
        score for outage, estimates in runs if (score := gnss_replay.score_outage(fusion, events, estimates, outage))
    ]
    if not scores:
        raise RecordingError(f"the recording is too short for an outage of {duration_s:g} s after the heading is known")
    coverage = np.mean([score.lateral_error_m <= score.lateral_bound_m for score in scores])
    return {
        f"Outages of {duration_s:g} s": str(len(scores)),
        "Lateral error": _format_percentiles([score.lateral_error_m for score in scores]),
        "Error": _format_percentiles([score.error_m for score in scores]),
        "Error at constant velocity": _format_percentiles([score.constant_velocity_error_m for score in scores]),
        "Held-out fix inside the bound": f"{coverage:.0%}",
    }
