"""Recommendations to the user, given only where a run's data shows their cause."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from bev_odom2_ros.core.types import InputState, State
from bev_odom2_ros.evaluation.metrics import align_trajectories
from bev_odom2_ros.evaluation.scale import estimate_scale
from bev_odom2_ros.formats.results import RunResults

SCALE_TOLERANCE = 0.03
TILT_TOLERANCE_DEG = 1.5
SIGNIFICANCE_SIGMAS = 2.0  # a correction is recommended only if it exceeds this multiple of its sigma
MIN_DEGRADED_FRACTION = 0.05
MIN_UNUSED_SENSOR_FRACTION = 0.2
MIN_FRAME_RATE_HZ = 4.0


def generate_recommendations(run: RunResults) -> list[str]:
    return [
        *_check_completeness(run),
        *_check_scale(run),
        *_check_tilt(run),
        *_check_tracking(run),
        *_check_sensors(run),
    ]


def _check_completeness(run: RunResults) -> Iterator[str]:
    if run.partial:
        yield f"These results are partial: {run.partial}."
    if skipped_count := run.summary.get("skipped"):
        yield f"{skipped_count} frames were skipped. The first: {run.summary['first_skipped']}."
    if jump_count := run.summary.get("time_jumps"):
        yield f"Backward jumps of the clock: {jump_count}. Later stamps were shifted, so that they keep increasing."


def _check_scale(run: RunResults) -> Iterator[str]:
    if run.ground_truth is None:
        return
    scale = estimate_scale(*align_trajectories(run.trajectory, run.ground_truth))
    if scale is None or abs(scale.ratio - 1) <= SCALE_TOLERANCE:
        return
    finding = f"The scale is {abs(scale.ratio - 1):.0%} {'high' if scale.ratio > 1 else 'low'}"
    if abs(np.log(scale.ratio)) > SIGNIFICANCE_SIGMAS * scale.relative_sigma:
        height_m = run.summary["mount"]["height_m"] / scale.ratio
        yield (
            f"{finding}: check the camera's height. "
            f"{height_m:.3f} ± {height_m * scale.relative_sigma:.3f} m would fit this ground truth."
        )
    else:
        yield (
            f"{finding}, but its standard deviation along the path is {scale.relative_sigma:.0%}, "
            "so this run does not show that the camera's height is wrong."
        )


def _check_tilt(run: RunResults) -> Iterator[str]:
    if warning := run.summary.get("mount_warning"):
        yield f"The mount is incomplete: {warning}."
    for name, estimate in run.summary.get("tilt_estimate_deg", {}).items():
        given_deg = run.summary["mount"][f"{name}_deg"]
        if abs(estimate["value"] - given_deg) > max(TILT_TOLERANCE_DEG, SIGNIFICANCE_SIGMAS * estimate["sigma"]):
            yield (
                f"The camera's {name} is estimated at {estimate['value']:.1f} ± {estimate['sigma']:.1f} degrees, "
                f"not {given_deg:.1f}: check it. The correct --{name} improves the first metres."
            )


def _check_tracking(run: RunResults) -> Iterator[str]:
    steps = run.steps
    for (state, reason), count in Counter(zip(steps.states, steps.reasons, strict=True)).most_common():
        if reason and (state == State.LOST.value or count > MIN_DEGRADED_FRACTION * len(steps)):
            yield f"{count} of {len(steps)} steps were {state}: {reason}."
    rate_hz = 1 / np.median(steps.intervals_s)
    if rate_hz < MIN_FRAME_RATE_HZ:
        yield f"The frame rate is {rate_hz:.1f} Hz. A higher rate is more accurate."


def _check_sensors(run: RunResults) -> Iterator[str]:
    sensors = run.summary.get("sensors") or {}
    frame_count = len(run.trajectory)
    for setting, key in (("wheel_odometry", "wheel_states"), ("imu", "gyro_states")):
        source = run.summary.get("settings", {}).get(setting)
        if not source:
            continue
        counts = Counter(sensors.get(key, {}))
        inconsistent_count = counts[InputState.INCONSISTENT.value]
        silent_count = frame_count - counts[InputState.ACTIVE.value] - inconsistent_count
        if silent_count > MIN_UNUSED_SENSOR_FRACTION * frame_count:
            yield f"{source} has no valid samples for {silent_count} of {frame_count} frames: check its stamps."
        if inconsistent_count > MIN_UNUSED_SENSOR_FRACTION * frame_count:
            yield (
                f"{source} contradicted the camera, and was ignored, in {inconsistent_count} of {frame_count} frames: "
                "check its axes and units."
            )
    if slip_count := int(run.steps.has_slip.sum()):
        yield f"The wheels slipped, or the robot was stuck or pushed, in {slip_count} of {len(run.steps)} steps."
