"""Plots a fused trajectory and its lateral bound."""

from matplotlib.figure import Figure

from bev_odom2_ros.utils.arrays import Array
from bev_odom2_ros.visualization.plots import encode_figure

MODE_COLOURS = {"gnss": "#2563eb", "dead_reckoning": "#f59e0b", "recovering": "#10b981", "expired": "#dc2626"}


def render_outage_plot(
    times_s: Array, positions: Array, bounds_m: Array, modes: Array, fix_positions: Array, held_out_positions: Array
) -> bytes:
    """Return a PNG of the `positions` (n, 2) and their lateral bounds, coloured by mode, over the fixes (m, 2)."""
    figure = Figure(figsize=(9, 7))
    map_axes, bound_axes = figure.subplots(2, gridspec_kw={"height_ratios": (5, 2)})
    for points, marker, label in ((fix_positions, ".", "fixes"), (held_out_positions, "x", "held-out fixes")):
        if len(points):
            map_axes.plot(*points.T, marker, color="#6b7280", markersize=4, alpha=0.6, label=label)
    for mode, colour in MODE_COLOURS.items():
        if (mask := modes == mode).any():
            map_axes.plot(*positions[mask].T, ".", color=colour, markersize=3, label=mode)
            bound_axes.plot(times_s[mask], bounds_m[mask], ".", color=colour, markersize=3)
    map_axes.set(xlabel="east (m)", ylabel="north (m)")
    map_axes.set_aspect("equal", "datalim")
    bound_axes.set(xlabel="time (s)", ylabel="95 % lateral bound (m)", ylim=(0, None))
    return encode_figure(figure)
