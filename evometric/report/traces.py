"""Draws one query's trace through an index, as `study/query_trace.py` records it."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from scipy.spatial.distance import cdist

from evometric.arrays import Array
from evometric.report.style import BLACK, GRAY, PALETTE

Trace = dict[str, Array]

GRID_SIZE = 320  # Pixels along each side of the shaded partitions.
VIEW_MARGIN = 0.08  # As a fraction of the data's extent.
MAX_KEY_LINES = 40
MAX_OUTLINED_RINGS = 12
_QUERY_STYLE = {"marker": "X", "s": 50, "color": "#E8000B", "edgecolor": "white", "zorder": 6}


def draw_partitions(ax: Any, trace: Trace) -> None:
    """Draw the rows and the reference points. A trace from an older study has no query."""
    rows, colors = trace["rows"], _get_colors(trace)
    visible_points = np.vstack([rows, trace.get("query", rows[0])])
    center = (visible_points.min(axis=0) + visible_points.max(axis=0)) / 2
    extents = np.ptp(visible_points, axis=0)
    # The view has the proportions of the axes, so that the figure's layout does not depend on it.
    aspect = np.array([1.25, 1.0])
    half_sides = aspect * (0.5 + VIEW_MARGIN) * ((extents / aspect).max() or 1.0)
    _draw_rows(ax, trace, rows)
    _draw_references(ax, trace["references"], colors, center, half_sides)
    is_exact = trace.get("column_count") == 2
    if "query" in trace:
        ax.scatter(*trace["query"], label="query", linewidth=0.6, **_QUERY_STYLE)
        if is_exact or trace["p"] == 2:  # The projection of a Euclidean ball is a disk.
            circle = trace["query"] + trace["radius"] * _make_unit_circle(trace["p"])
            ax.plot(*circle.T, color=_QUERY_STYLE["color"], linewidth=1.2, label="its radius")
    if is_exact:
        _draw_rings(ax, trace, center, half_sides)
    xlim, ylim = zip(center - half_sides, center + half_sides, strict=True)
    axis_name = "column" if is_exact else "principal axis"
    ax.set(xlim=xlim, ylim=ylim, xticks=[], yticks=[], aspect="equal")
    ax.set(xlabel=f"{axis_name} 1", ylabel=f"{axis_name} 2")
    ax.spines[:].set(visible=True, color="#cccccc")


def draw_keys(ax: Any, trace: Trace) -> None:
    """Draw each partition's keys on a line, shifted so that all of the query's rings coincide."""
    partitions, is_entered, radius = trace["partitions"], trace["is_entered"], trace["radius"]
    partition_order = np.lexsort((trace["query_keys"], ~is_entered))
    partition_order = partition_order[np.isin(partition_order, partitions)]
    lines = np.zeros(len(is_entered))
    lines[partition_order] = np.arange(len(partition_order))
    offsets = trace["keys"] - trace["query_keys"][partitions]
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(offsets))
    _draw_rows(ax, trace, np.column_stack([offsets, lines[partitions] + jitter]))
    entered_count = int(is_entered[partition_order].sum())
    band = ([-radius, radius], -0.5, entered_count - 0.5)
    ax.fill_between(*band, color=BLACK, alpha=0.1, linewidth=0, zorder=0, label="the query's rings")
    line_count = min(len(partition_order), max(MAX_KEY_LINES, entered_count))
    ax.set(
        ylim=(line_count - 0.25, -0.75),
        yticks=[],
        xlabel="row's key − query's key",
        ylabel="partition",
    )


def _get_colors(trace: Trace) -> Array:
    """Return each partition's RGBA color."""
    return np.resize(to_rgba_array(PALETTE), (len(trace["references"]), 4))


def _draw_rows(ax: Any, trace: Trace, points: Array) -> None:
    colors = _get_colors(trace)[trace["partitions"]]
    if "query" not in trace:
        ax.scatter(*points.T, c=colors, s=10, alpha=0.7, linewidth=0)
        return
    is_read = trace["is_read"]
    colors[~is_read, 3] = 0.35
    ax.scatter(*points.T, c=colors, s=np.where(is_read, 11, 5), linewidth=0.4 * is_read, ec=BLACK)
    neighbors = points[trace["is_neighbor"]]
    neighbor_style = {"s": 30, "facecolor": "none", "edgecolor": _QUERY_STYLE["color"], "zorder": 5}
    # Empty lines give the legend a neutral color.
    ax.plot([], [], "o", color=GRAY, markersize=2.5, alpha=0.5, label="skipped row")
    ax.plot([], [], "o", color=GRAY, markersize=4, mec=BLACK, mew=0.5, label="row that is read")
    ax.scatter(*neighbors.T, linewidth=0.9, label="nearest neighbour", **neighbor_style)


def _draw_references(
    ax: Any, references: Array, colors: Array, center: Array, half_sides: Array
) -> None:
    """Draw each point as a star or, if it is outside the view, as a diamond on the border."""
    offsets = references - center
    excess = np.maximum(1, np.abs(offsets / half_sides).max(axis=1))
    points = center + offsets / excess[:, None]
    for is_shown, marker, size, label in (
        (excess == 1, "*", 130, "reference point"),
        (excess > 1, "D", 36, "the same, beyond the view"),
    ):
        style = {"marker": marker, "edgecolor": BLACK, "linewidth": 0.6, "zorder": 4}
        if is_shown.any():
            ax.scatter(*points[is_shown].T, c=colors[is_shown], s=size, clip_on=False, **style)
        ax.plot([], [], marker, color="white", mec=BLACK, mew=0.6, ms=size**0.5, label=label)


def _draw_rings(ax: Any, trace: Trace, center: Array, half_sides: Array) -> None:
    """Shade each partition, and more strongly its part within the query's ring."""
    x, y = np.linspace(center - half_sides, center + half_sides, GRID_SIZE).T
    scale = half_sides.max()  # Keeps the powers of a large p finite.
    references = trace["references"] / scale
    partitions, keys = np.empty((GRID_SIZE, GRID_SIZE), int), np.empty((GRID_SIZE, GRID_SIZE))
    for i, line in enumerate(np.stack(np.meshgrid(x, y), axis=-1) / scale):
        distances = cdist(line, references, "minkowski", p=float(trace["p"]))
        partitions[i], keys[i] = distances.argmin(axis=1), scale * distances.min(axis=1)
    is_in_ring = np.abs(keys - trace["query_keys"][partitions]) <= trace["radius"]
    pixels = _get_colors(trace)[partitions]
    pixels[..., 3] = np.where(is_in_ring & trace["is_entered"][partitions], 0.5, 0.08)
    for axis in (0, 1):
        pixels[np.diff(partitions, axis=axis, prepend=partitions.take([0], axis)) != 0] = 0.6
    ax.imshow(pixels, origin="lower", extent=(x[0], x[-1], y[0], y[-1]), zorder=0)
    unit_circle, radius = _make_unit_circle(trace["p"]), trace["radius"]
    for j in np.flatnonzero(trace["is_entered"])[:MAX_OUTLINED_RINGS]:
        for key in (max(0, trace["query_keys"][j] - radius), trace["query_keys"][j] + radius):
            circle = trace["references"][j] + key * unit_circle
            ax.plot(*circle.T, color=BLACK, alpha=0.6, linewidth=0.6, zorder=0.5)
    ax.fill([], [], color=GRAY, alpha=0.5, label="its ring in a partition")


def _make_unit_circle(p: Array) -> Array:
    angles = np.linspace(0, 2 * np.pi, 721)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(directions / np.linalg.norm(directions, float(p), axis=1, keepdims=True))
