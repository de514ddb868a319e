"""The labels and formats of the main metrics, shared by the terminal and the report."""

from collections.abc import Mapping
from typing import Any

_METRIC_FORMATS = (
    ("length_m", "True path length", "{:.1f} m"),
    ("rte_percent", "Translation error (RTE)", "{:.2f} %"),
    ("rre_deg_per_100m", "Rotation error (RRE)", "{:.2f} deg/100 m"),
    ("final_yaw_error_deg", "Final yaw error", "{:.1f} deg"),
    ("lateral_10s_m", "Lateral error after 10 s", "{:.2f} m"),
    ("ate_m", "ATE, not aligned", "{:.2f} m"),
    ("ate_rigid_m", "ATE, rigid alignment", "{:.2f} m"),
    ("ate_scaled_m", "ATE, aligned with scale", "{:.2f} m"),
    ("scale", "Estimated / true distance", "{:.3f}"),
)


def format_metrics(metrics: Mapping[str, Any]) -> dict[str, str]:
    """Return a text by label for each of the serialised `metrics` that has a value."""
    rows = {
        label: template.format(metrics[key]) for key, label, template in _METRIC_FORMATS if metrics.get(key) is not None
    }
    if segments_m := metrics.get("segments_m"):
        rows["Segments"] = ", ".join(f"{length_m:g}" for length_m in segments_m) + " m"
    return rows
