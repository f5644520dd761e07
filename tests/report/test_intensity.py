"""The report's note on differing intensities, and the plots of intensity and lineage."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from evometric import load_results, run_experiment
from evometric.report.convergence import plot_ancestor_fraction, plot_fittest_offspring
from evometric.report.intensity import plot_by_intensity

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("disable_figures", "shorten_pressure_simulation"),
]
CONFIG = {
    "data": "wine",
    "preset": "classic",
    "population_size": 40,
    "n_generations": 4,
    "n_references": 0,
    "baselines": [],
    "seeds": 2,
    "n_jobs": 1,
}


@pytest.mark.parametrize(
    ("options", "has_note"),
    [
        ({"selection": ["rank", "truncation"]}, True),
        (
            {"selection": ["sus", "truncation", "lexicase"], "selection_intensity": [0.3, 0.9]},
            False,
        ),
        ({"selection": {"tournament": {"size": [2, 8]}}, "baselines": "random"}, False),
    ],
)
def test_note_appears_only_if_compared_strategies_differ(options, has_note, tmp_path):
    reports = []
    run_experiment(CONFIG | options | {"output": tmp_path}, on_report=reports.append)
    terminal_text = " ".join(reports[0].notes)
    for text in (terminal_text, (tmp_path / "report.html").read_text()):
        assert ("may reflect intensity" in text) == has_note
        assert ("set `selection_intensity`" in text) == has_note


def test_plots_show_means_of_stored_runs(tmp_path):
    config = {"selection": ["sus", "truncation", "random"], "selection_intensity": [0.6, 0.3]}
    results = run_experiment(CONFIG | config | {"output": tmp_path})
    ax = plot_by_intensity(results, Figure().subplots(), held_out=True)
    points = {line.get_label(): line.get_xydata() for line in ax.get_legend_handles_labels()[0]}
    assert {label: len(xy) for label, xy in points.items()} == {
        "sus": 2,
        "truncation": 2,
        "random": 1,
    }
    by_intensity = results[results["method"] == "sus"].groupby("selection_intensity")
    np.testing.assert_allclose(points["sus"], by_intensity[["intensity", "test_error"]].mean())
    history = load_results(tmp_path, "history").query("method == 'random' and generation == 4")
    for plot, column in [
        (plot_ancestor_fraction, "ancestor_fraction"),
        (plot_fittest_offspring, "fittest_offspring"),
    ]:
        line = plot(results, Figure().subplots()).lines[-1]
        assert line.get_ydata()[-1] == pytest.approx(history[column].mean())
