"""Formats accuracy results as Markdown. A column that is not per estimator describes the first one, usually `fused`."""

from collections.abc import Sequence

import numpy as np

from bev_odom2_ros.benchmarks.accuracy import AccuracyResult
from bev_odom2_ros.benchmarks.accuracy_cases import SIMULATED_GROUPS, AccuracyCase, CaseGroup
from bev_odom2_ros.utils.arrays import Array

Measurements = Sequence[tuple[AccuracyCase, dict[str, AccuracyResult]]]  # the results are keyed by estimator

_ERROR_TABLE_GROUPS = {
    "Real roads": (CaseGroup.ROADS, CaseGroup.ROAD_VARIATIONS),
    "Ground robots": (CaseGroup.ROBOTS,),
    "Ground robots, with wheel odometry": (CaseGroup.WHEELS,),
    "Another project's simulator": (CaseGroup.DUCKIETOWN,),
    "Simulated, outdoors": (CaseGroup.OUTDOORS,),
    "Simulated, indoors": (CaseGroup.INDOORS,),
    "Simulated, hard cases": (CaseGroup.HARD,),
    "Simulated, randomized scenes and cameras": (CaseGroup.RANDOMIZED,),
}


def format_accuracy_tables(measurements: Measurements) -> str:
    def select_groups(*groups: CaseGroup) -> Measurements:
        return [(case, results) for case, results in measurements if case.group in groups]

    tables = []
    for title, groups in _ERROR_TABLE_GROUPS.items():
        if selected := select_groups(*groups):
            tables.append(_format_error_table(title, selected))
    if selected := select_groups(CaseGroup.SPECIAL):
        tables.append(_format_final_pose_table(selected))
    tables.append(_format_integrity_table(measurements))
    if selected := select_groups(CaseGroup.ROADS):
        tables.append(_format_interval_table(selected))
    return "\n".join(tables)


def _format_error_table(title: str, measurements: Measurements) -> str:
    estimators = _get_estimators(measurements)
    rows = []
    for case, results in measurements:
        metrics = results[estimators[0]].metrics
        segments = f"{metrics.segments_m[0]:g} to {metrics.segments_m[-1]:g}" if metrics.segments_m else ""
        errors = [
            f"{_format_value(result.metrics.rte_percent)} / {_format_value(result.metrics.rre_deg_per_100m)}"
            for result in results.values()
        ]
        lateral_error = _format_value(metrics.lateral_10s_m)
        rows.append([_format_name(case), segments, *errors, lateral_error, f"{metrics.final_yaw_error_deg:.1f}"])
    if all(case.group in SIMULATED_GROUPS for case, _ in measurements):
        rte_percents = [[result.metrics.rte_percent for result in results.values()] for _, results in measurements]
        rows.append(["Mean RTE", "", *map(_format_value, np.array(rte_percents, float).mean(axis=0)), "", ""])
    return _format_table(title, ["Sequence", "Segments, m", *estimators, "Lateral, m", "Final yaw, °"], rows)


def _format_final_pose_table(measurements: Measurements) -> str:
    def format_cell(result: AccuracyResult) -> str:
        return f"{100 * result.final_position_error_m:.2f} cm, {result.metrics.final_yaw_error_deg:.3f}°"

    rows = [[_format_name(case), *map(format_cell, results.values())] for case, results in measurements]
    return _format_table("Simulated, error of the last pose", ["Sequence", *_get_estimators(measurements)], rows)


def _format_integrity_table(measurements: Measurements) -> str:
    """Violations are counted only in the simulator, because they need an exact ground truth."""
    estimator = _get_estimators(measurements)[0]
    rows = []
    for case, results in measurements:
        result = results[estimator]
        rows.append(
            [
                case.name,
                _format_value(result.consistency.pose_coverage_percent, decimals=0),
                _format_value(result.consistency.sharpness),
                str(result.consistency.violation_count) if case.group in SIMULATED_GROUPS else "",
                f"{result.degraded_percent:.0f}",
                f"{result.lost_percent:.0f}",
            ]
        )
    header = ["Sequence", "Pose coverage, %", "Sharpness", "Violations", "Degraded, %", "Lost, %"]
    return _format_table(f"Integrity of `{estimator}`", header, rows)


def _format_interval_table(measurements: Measurements) -> str:
    def format_percentages(is_inside: Array) -> str:
        return ", ".join(f"{100 * fraction:.0f}" for fraction in is_inside.mean(axis=0))

    def format_row(name: str, results: Sequence[AccuracyResult]) -> list[str]:
        steps_inside = np.vstack([result.steps_inside for result in results])
        windows_inside = np.vstack([result.windows_inside for result in results])
        return [name, format_percentages(steps_inside), format_percentages(windows_inside)]

    estimator = _get_estimators(measurements)[0]
    results_by_name = {case.name: results[estimator] for case, results in measurements}
    rows = [format_row(name, [result]) for name, result in results_by_name.items()]
    for label, prefix in (("All KITTI sequences", "KITTI"), ("All", "")):
        pooled = [result for name, result in results_by_name.items() if name.startswith(prefix)]
        if len(pooled) > 1:
            rows.append(format_row(label, pooled))
    header = ["Sequence", "Per step: dx, dy, dyaw", "Over 10 s: x, y, yaw"]
    return _format_table(f"Ground truth inside the 95 % interval of `{estimator}`, in %", header, rows)


def _get_estimators(measurements: Measurements) -> list[str]:
    _, results = measurements[0]
    return list(results)


def _format_name(case: AccuracyCase) -> str:
    return f"`{case.name}`: {case.description}" if case.description else case.name


def _format_value(value: float | None, decimals: int = 2) -> str:
    return "n/a" if value is None else f"{value:.{decimals}f}"


def _format_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    header_line, *row_lines = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([f"### {title}", "", header_line, "|---" * len(header) + "|", *row_lines, ""])
