"""The report's plots, as PNG data. Where there are several runs, the ground truth and the states are the first's."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bev_odom2_ros.core.step_table import StepTable
from bev_odom2_ros.core.types import NS_PER_S, State
from bev_odom2_ros.evaluation import consistency, metrics
from bev_odom2_ros.evaluation.association import associate_trajectories
from bev_odom2_ros.evaluation.scale import compute_scale_curve
from bev_odom2_ros.formats.results import RunResults
from bev_odom2_ros.geometry import se2
from bev_odom2_ros.geometry.trajectory import Trajectory
from bev_odom2_ros.utils.arrays import Array

GROUND_TRUTH_STYLE: dict[str, Any] = {"color": "#111827", "linestyle": "--", "linewidth": 1.1, "label": "ground truth"}
_WHEEL_STYLE: dict[str, Any] = {"color": "#9333ea", "linewidth": 1.2, "linestyle": "-.", "label": "wheels alone"}
_STATE_COLOURS = {
    State.TRACKING: "#16a34a",
    State.STATIONARY: "#6b7280",
    State.DEGRADED: "#f59e0b",
    State.LOST: "#dc2626",
}
_FIGURE_WIDTH_INCHES = 9


def encode_figure(figure: Figure) -> bytes:
    """Apply the report's style to `figure`, and return it as PNG data."""
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        handles, _ = axes.get_legend_handles_labels()
        if handles:
            axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.tight_layout()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def render_trajectory_plot(runs: Sequence[RunResults]) -> bytes:
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 5))
    axes = figure.subplots()
    for run in runs:
        _plot_positions(axes, _align_to_ground_truth(run.trajectory, run), linewidth=2, label=_format_label(run, runs))
    if wheel_run := _find_wheel_run(runs):
        assert wheel_run.wheel_trajectory is not None
        _plot_positions(axes, _align_to_ground_truth(wheel_run.wheel_trajectory, wheel_run), **_WHEEL_STYLE)
    if runs[0].ground_truth:
        _plot_positions(axes, metrics.transform_to_first_pose(runs[0].ground_truth), **GROUND_TRUTH_STYLE)
    axes.plot([0], [0], "o", color=GROUND_TRUTH_STYLE["color"], label="start")
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", "datalim")
    return encode_figure(figure)


def render_velocity_plot(runs: Sequence[RunResults]) -> bytes:
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 4.2))
    speed_axes, yaw_rate_axes = figure.subplots(2, sharex=True)
    for run in runs:
        times_s = _compute_times_s(run, run.steps.stamps_ns / NS_PER_S)
        vx, vy, yaw_rates = run.steps.motions.T / run.steps.intervals_s
        speed_axes.plot(times_s, np.hypot(vx, vy), linewidth=1.3, label=_format_label(run, runs))
        yaw_rate_axes.plot(times_s, np.degrees(yaw_rates), linewidth=1.3)
    ground_truth = runs[0].ground_truth
    if ground_truth and ground_truth.stamps_s is not None:
        times_s = _compute_times_s(runs[0], ground_truth.stamps_s[1:])
        intervals_s = np.diff(ground_truth.stamps_s)
        _, _, yaws = ground_truth.planar_poses.T
        style = GROUND_TRUTH_STYLE | {"linewidth": 0.8, "zorder": 1.9, "alpha": 0.7}
        speed_axes.plot(times_s, np.diff(metrics.compute_path_lengths(ground_truth)) / intervals_s, **style)
        yaw_rate_axes.plot(times_s, np.degrees(np.diff(np.unwrap(yaws))) / intervals_s, **style | {"label": None})
    speed_axes.set(ylabel="speed (m/s)", ylim=(0, None))
    yaw_rate_axes.set(xlabel="time (s)", ylabel="yaw rate (deg/s)")
    return encode_figure(figure)


def render_timeline_plot(runs: Sequence[RunResults]) -> bytes:
    """Plot the states, the sigma of the speed, and the pose's 3-sigma bounds with its errors."""
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 7))
    state_axes, speed_axes, position_axes, yaw_axes = figure.subplots(
        4, sharex=True, gridspec_kw={"height_ratios": [2, 3, 3, 3]}
    )
    _plot_states(state_axes, runs[0].steps)
    for index, run in enumerate(runs):
        steps, colour = run.steps, f"C{index}"
        times_s = _compute_times_s(run, steps.stamps_ns / NS_PER_S)
        speed_sigmas = np.sqrt(steps.variances[:, :2].sum(axis=1)) / steps.intervals_s
        speed_axes.semilogy(times_s, speed_sigmas, color=colour, linewidth=1, label=_format_label(run, runs))
        bound_style: dict[str, Any] = {"color": colour, "alpha": 0.2, "linewidth": 0}
        sigma_count = consistency.POSE_COVERAGE_SIGMAS
        bound_label = f"{sigma_count:g} sigma" if index == 0 else None
        position_axes.fill_between(times_s, sigma_count * steps.position_sigmas, label=bound_label, **bound_style)
        yaw_axes.fill_between(times_s, sigma_count * np.degrees(steps.yaw_sigmas), **bound_style)
        if run.ground_truth:
            error_label = "error" if index == 0 else None
            _plot_pose_errors(position_axes, yaw_axes, run, run.trajectory, color=colour, label=error_label)
    wheel_run = _find_wheel_run(runs)
    if wheel_run and wheel_run.wheel_trajectory and "wheel_metrics" in wheel_run.summary:
        _plot_pose_errors(position_axes, yaw_axes, wheel_run, wheel_run.wheel_trajectory, **_WHEEL_STYLE)
    speed_axes.set(ylabel="speed sigma (m/s)")
    position_axes.set(ylabel="position (m)", ylim=(0, None))
    yaw_axes.set(xlabel="time (s)", ylabel="yaw (deg)", ylim=(0, None))
    return encode_figure(figure)


def render_scale_plot(runs: Sequence[RunResults]) -> bytes:
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, 2.4))
    axes = figure.subplots()
    for index, run in enumerate(runs):
        if run.ground_truth:
            distances_m, ratios = compute_scale_curve(*metrics.align_trajectories(run.trajectory, run.ground_truth))
            axes.plot(distances_m, 100 * (ratios - 1), ".-", color=f"C{index}", label=_format_label(run, runs))
    axes.axhline(0, **GROUND_TRUTH_STYLE)
    axes.set(xlabel="true path length (m)", ylabel="scale error (%)")
    return encode_figure(figure)


def _format_label(run: RunResults, runs: Sequence[RunResults]) -> str:
    """Matplotlib parses dollar signs as mathematics, omits labels with a leading underscore, and needs valid UTF-8."""
    if len(runs) == 1:
        return "estimate"
    return " " + run.name.encode(errors="replace").decode().replace("$", r"\$")


def _find_wheel_run(runs: Sequence[RunResults]) -> RunResults | None:
    """Return the first run that has a wheel trajectory."""
    return next((run for run in runs if run.wheel_trajectory), None)


def _align_to_ground_truth(trajectory: Trajectory, run: RunResults) -> Trajectory:
    """Express `trajectory`, which is in the run's odometry frame, relative to the first pose that has ground truth."""
    if run.ground_truth is None:
        return trajectory
    estimate, _ = associate_trajectories(run.trajectory, run.ground_truth)
    poses = se2.compute_relative_pose(estimate.planar_poses[0], trajectory.planar_poses)
    return Trajectory.from_planar(poses, trajectory.stamps_s)


def _compute_times_s(run: RunResults, stamps_s: Array) -> Array:
    return np.asarray(stamps_s - run.steps.previous_stamps_ns[0] / NS_PER_S)


def _plot_positions(axes: Axes, trajectory: Trajectory, **style: Any) -> None:
    x, y, _ = trajectory.positions.T
    axes.plot(x, y, **style)


def _plot_pose_errors(position_axes: Axes, yaw_axes: Axes, run: RunResults, estimate: Trajectory, **style: Any) -> None:
    assert run.ground_truth is not None
    estimate, ground_truth = metrics.align_trajectories(estimate, run.ground_truth)
    times_s = _compute_times_s(run, np.asarray(estimate.stamps_s))
    position_errors_m, yaw_errors = consistency.compute_pose_errors(estimate, ground_truth)
    position_axes.plot(times_s, position_errors_m, **style)
    style.pop("label")
    yaw_axes.plot(times_s, np.degrees(yaw_errors), **style)


def _plot_states(axes: Axes, steps: StepTable) -> None:
    """Draw one row per state. The bars have outlines, so that a single step of a long run stays visible."""
    start_times_s = (steps.previous_stamps_ns - steps.previous_stamps_ns[0]) / NS_PER_S
    end_times_s = (steps.stamps_ns - steps.previous_stamps_ns[0]) / NS_PER_S
    rows = {state.value: (steps.states == state.value, colour) for state, colour in _STATE_COLOURS.items()}
    if steps.has_slip.any():
        rows["wheel slip"] = steps.has_slip, _WHEEL_STYLE["color"]
    for row, (is_active, colour) in enumerate(rows.values()):
        transitions = np.flatnonzero(np.diff(is_active, prepend=False, append=False))
        starts_s = start_times_s[transitions[::2]]
        durations_s = end_times_s[transitions[1::2] - 1] - starts_s
        axes.broken_barh(list(zip(starts_s, durations_s, strict=True)), (row - 0.35, 0.7), color=colour, linewidth=0.6)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
