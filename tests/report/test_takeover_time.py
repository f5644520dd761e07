import numpy as np
import pytest
from scipy import stats

from evometric import run_experiment
from evometric.report.style import select_panels
from evometric.report.summary import build_pressure_table

POPULATION_SIZE = 12


def compute_expected_takeover_time(tournament_size):
    """Solve the Markov chain of the best individual's copy count, where 0 is reset to 1."""
    copy_counts = np.arange(1, POPULATION_SIZE)
    win_probabilities = 1 - (1 - copy_counts / POPULATION_SIZE) ** tournament_size
    transition_matrix = stats.binom.pmf(
        np.arange(POPULATION_SIZE), POPULATION_SIZE, win_probabilities[:, None]
    )
    transition_matrix[:, 1] += transition_matrix[:, 0]
    return np.linalg.solve(
        np.eye(POPULATION_SIZE - 1) - transition_matrix[:, 1:], np.ones(POPULATION_SIZE - 1)
    )[0]


def select_worst(errors, n_parents, rng):
    return np.full(n_parents, errors.argmax())


def test_takeover_time_matches_markov_chain_with_one_seed(tmp_path, disable_figures):
    selection = [{"tournament": {"size": [2, 3]}}, select_worst]
    config = {
        "data": "iris",
        "preset": "classic",
        "population_size": POPULATION_SIZE,
        "n_generations": 1,
    }
    config |= {"selection": selection, "baselines": [], "seeds": 1, "n_jobs": 1}
    results = run_experiment(config | {"output": tmp_path})
    expected = [compute_expected_takeover_time(tournament_size) for tournament_size in (2, 3)]
    assert list(results["takeover_time"][:2]) == pytest.approx(expected, rel=0.05)
    takeover_cells = build_pressure_table(*select_panels(results))["takeover time, generations"]
    assert takeover_cells[0].endswith("± 0.1")
    assert takeover_cells[2] == "not reached"
