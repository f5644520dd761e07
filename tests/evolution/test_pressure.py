import numpy as np
import pytest

from evometric import SUS, Rank, Tournament, Truncation
from evometric.evolution.pressure import simulate_selection_pressure
from evometric.evolution.selection import RandomSelection

N = 256
QUANTILES = np.arange(1, N + 1) / N


def compute_expected_loss(probabilities):
    """Motoki's (2002) loss of diversity, for N independent draws."""
    return np.mean((1 - probabilities) ** N)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (Tournament(2), compute_expected_loss(QUANTILES**2 - (QUANTILES - 1 / N) ** 2)),
        (Tournament(5), compute_expected_loss(QUANTILES**5 - (QUANTILES - 1 / N) ** 5)),
        (Rank(1.5), compute_expected_loss(np.linspace(0.5, 1.5, N) / N)),
        (Truncation(0.25), 0.75),
        (SUS("none"), 0.02 / 0.8 / np.sqrt(2 * np.pi)),
        (RandomSelection(), 1 / np.e),
    ],
)
def test_loss_of_diversity_matches_closed_form(selector, expected, rng, monkeypatch):
    monkeypatch.setattr("evometric.evolution.pressure.MAX_GENERATIONS", 2)
    loss = simulate_selection_pressure(selector, N, rng)["loss_of_diversity"]
    assert loss == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("selector", "expected", "tolerance"),
    [
        *((Tournament(t), np.log(N * np.log(N)) / np.log(t), 0.2) for t in (2, 4)),
        (Truncation(0.5), 8, 0),
        (Truncation(0.25), 4, 0),
    ],
)
def test_takeover_time_matches_closed_form(selector, expected, tolerance, rng):
    """Goldberg and Deb's formula ignores drift, which slows a finite population a little."""
    takeover_time = simulate_selection_pressure(selector, N, rng)["takeover_time"]
    assert takeover_time == pytest.approx(expected, rel=tolerance)
