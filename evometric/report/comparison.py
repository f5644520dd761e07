"""Plots that compare methods' final results."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from evometric.exceptions import ParameterError
from evometric.report.style import (
    BLACK,
    PALETTE,
    MultiDatasetResults,
    Results,
    add_legend,
    build_line_styles,
    escape_label,
    label_error_axis,
    prepare_axes,
    select_panel_group,
    select_single_panel,
)
from evometric.study.factors import Panel, format_group_title
from evometric.study.ranking import Ranking
from evometric.study.samples import build_held_out_sample, build_training_sample, combine_samples
from evometric.study.statistics import compute_critical_difference

__all__ = ["plot_final", "plot_ranks", "plot_tradeoff"]


def plot_final(results: Results, ax: Axes | None = None, *, held_out: bool = True) -> Any:
    """Plot every run's final result as a point, and each variant's median as a line.

    Parameters
    ----------
    results : str, Path or DataFrame
        A results directory, or rows from `load_results`, of one dataset.
    ax : Axes, default=None
        The axes to draw on. If None, a new figure is created.
    held_out : bool, default=True
        Whether to plot the held-out result instead of the final fitness.

    Returns
    -------
    ax : Axes
        The axes with the plot.
    """
    panel = select_single_panel(results)
    ax = prepare_axes(ax, panel.title)
    final_values = panel.get_final_results(held_out)
    by_variant = final_values.dropna().groupby(panel.runs["variant"], sort=False)
    line_styles = build_line_styles(panel)
    for position, (variant, errors) in enumerate(by_variant):
        color = line_styles[variant]["color"]
        jitter_offsets = np.linspace(-0.2, 0.2, len(errors) + 2)[1:-1]
        ax.scatter(position + jitter_offsets, errors, s=9, alpha=0.7, color=color, linewidth=0)
        ax.hlines(errors.median(), position - 0.33, position + 0.33, color=color, linewidth=1.6)
    tick_labels = [escape_label(variant, 36) for variant, _ in by_variant]
    ax.set_xticks(
        range(len(tick_labels)), tick_labels, rotation=40, ha="right", rotation_mode="anchor"
    )
    label_error_axis(ax, panel, held_out)
    return ax


def _rank_variants(panels: list[Panel], held_out: bool) -> Ranking:
    build_sample: Any = build_held_out_sample if held_out else build_training_sample
    return Ranking.from_sample(combine_samples(panels, list(map(build_sample, panels))))


def has_ranks(panels: list[Panel], held_out: bool) -> bool:
    """Return whether there are methods to rank. A `problem` has only the default diagram."""
    if len(panels) < 2 or not (held_out or panels[0].study.has_data):
        return False
    return len(_rank_variants(panels, held_out).values) > 1


def plot_ranks(
    results: MultiDatasetResults, ax: Axes | None = None, *, held_out: bool = True
) -> Any:
    """Plot a critical-difference diagram of the methods' mean ranks across datasets.

    A bar joins methods that do not differ significantly by Nemenyi's test. Those that the report's
    answer cannot tell from the best are bold.

    Parameters
    ----------
    results : str, Path or DataFrame
        A results directory, or rows from `load_results`, of several datasets.
    ax : Axes, default=None
        The axes to draw on. If None, a new figure is created.
    held_out : bool, default=True
        Whether to rank the held-out results instead of the final fitness.

    Returns
    -------
    ax : Axes
        The axes with the plot.
    """
    panels = select_panel_group(results)
    if len(panels) < 2:
        raise ParameterError("plot_ranks requires at least 2 datasets, got 1. Add datasets.")
    ranking = _rank_variants(panels, held_out)
    mean_ranks, k = ranking.values, max(2, len(ranking.values))
    critical_difference = compute_critical_difference(k, max(1, len(ranking.sample.scores)))
    ax = prepare_axes(ax)
    bar_count = _draw_cliques(ax, mean_ranks.to_numpy(), critical_difference)
    left_count = (len(mean_ranks) + 1) // 2
    margin = 0.03 * (k - 1)
    for index, (label, rank) in enumerate(mean_ranks.items()):
        is_left = index < left_count
        y = -(bar_count / 2 + 0.8 + (index if is_left else len(mean_ranks) - 1 - index))
        end = 1 - margin if is_left else k + margin
        ax.plot([rank, rank, end], [0, y, y], color=BLACK, linewidth=0.7, clip_on=False)
        ax.annotate(
            f"{escape_label(label, 40)} ({rank:.2f})",
            (end, y),
            (-3 if is_left else 3, 0),
            textcoords="offset points",
            ha="right" if is_left else "left",
            va="center",
            weight="bold" if label in ranking.best else "normal",
        )
    ax.set(xlim=(1 - margin, k + margin), ylim=(-(bar_count / 2 + left_count + 0.3), 0), yticks=[])
    ax.set_xticks(range(1, k + 1, 1 + k // 25))
    name = panels[0].study.held_out_name if held_out else "fitness"
    ax.set_xlabel(escape_label(f"mean rank of the {name}"))
    ax.xaxis.set(ticks_position="top", label_position="top")
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set(visible=True, bounds=(1, k))
    summary = f"{escape_label(format_group_title(panels))}, CD = {critical_difference:.2f}"
    ax.text(0.5, 0, summary, transform=ax.transAxes, ha="center", va="top", size="small")
    return ax


def _draw_cliques(ax: Any, mean_ranks: Any, critical_difference: float) -> int:
    """Join each maximal run of ranks within `critical_difference`, and return their number."""
    bar_count = last_joined_index = 0
    for index, rank in enumerate(mean_ranks):
        last_index = int(np.searchsorted(mean_ranks, rank + critical_difference)) - 1
        if last_index > max(index, last_joined_index):
            bar_count += 1
            x_range = (rank - 0.04, mean_ranks[last_index] + 0.04)
            ax.hlines(-bar_count / 2, *x_range, color=BLACK, linewidth=2.5)
            last_joined_index = last_index
    return bar_count


def has_tradeoff(panel: Panel) -> bool:
    return any("search_weight" in variant.values for variant in panel.variants.values())


def plot_tradeoff(results: Results, ax: Axes | None = None) -> Any:
    """Plot held-out error against search cost, with a point for each `search_weight`.

    Parameters
    ----------
    results : str, Path or DataFrame
        A results directory, or rows from `load_results`, of one dataset.
    ax : Axes, default=None
        The axes to draw on. If None, a new figure is created.

    Returns
    -------
    ax : Axes
        The axes with the plot.
    """
    panel = select_single_panel(results)
    if not has_tradeoff(panel):
        raise ParameterError(
            "plot_tradeoff requires several values of search_weight, but results has at most one. "
            "Sweep `search_weight` in the config."
        )
    ax = prepare_axes(ax, panel.title)
    runs = panel.runs.dropna(subset="search_cost")
    series_names = runs["variant"].str.replace(r" ?search_weight=\S+", "", regex=True).str.strip()
    markers = cycle("s^Dv")
    for name, series_runs in runs.groupby(
        series_names.where(series_names != "", runs["method"]), sort=False
    ):
        is_evolved = series_runs["measure"].notna().all()
        by_weight = series_runs.groupby("search_weight")[
            ["search_cost", panel.study.held_out_column]
        ]
        means_by_weight = by_weight.mean()
        ax.errorbar(
            *means_by_weight.to_numpy().T,
            by_weight.sem()[panel.study.held_out_column].fillna(0),
            fmt="o-" if is_evolved else next(markers),
            color=build_line_styles(panel)[series_runs["variant"].iloc[0]]["color"],
            elinewidth=0.8,
            capsize=2,
            label=escape_label(name),
        )
        for index, (weight, point) in enumerate(means_by_weight.iterrows() if is_evolved else ()):
            # Alternating sides keep the labels of close points apart.
            offset, alignment = ((-4, -10), "right") if index % 2 else ((4, 4), "left")
            ax.annotate(
                f"{weight:g}", point, offset, textcoords="offset points", size="small", ha=alignment
            )
    ax.set_xlabel("held-out search cost")
    ax.margins(0.15)
    label_error_axis(ax, panel, held_out=True)
    return add_legend(ax)


def plot_importance(importance: pd.DataFrame, ax: Axes | None = None) -> Any:
    """Plot a table model's most important columns, with their range across folds."""
    ax = prepare_axes(ax, "What the learned distance weighs")
    top_columns = importance.head(30)[::-1]
    bar_positions = range(len(top_columns))
    ax.barh(bar_positions, 100 * top_columns["importance"], color=PALETTE[1])
    fold_ranges = 100 * top_columns[["lowest", "highest"]].to_numpy().T
    ax.hlines(bar_positions, *fold_ranges, color=BLACK, label="range across folds")
    ax.legend(frameon=False, loc="lower right")
    ax.set_yticks(bar_positions, [escape_label(name, 40) for name in top_columns["column"]])
    ax.set_xlabel("share of the distance, %")
    ax.margins(y=0.02)
    return ax
