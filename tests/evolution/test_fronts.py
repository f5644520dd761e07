import numpy as np
import pytest
from deap import tools

from evometric.evolution.deap_adapter import Individual, to_deap_fitness
from evometric.evolution.fronts import compute_crowded_ranks, compute_hypervolume


def test_crowded_ranks_match_deap_nsga2(rng):
    points = rng.random((60, 3))
    individuals = [
        Individual([index], to_deap_fitness(point)) for index, point in enumerate(points)
    ]
    expected = {index for (index,) in tools.selNSGA2(individuals, 37)}
    assert set(np.argsort(compute_crowded_ranks(points), kind="stable")[:37]) == expected


def test_crowded_ranks_put_duplicates_and_nan_last():
    ranks = compute_crowded_ranks(np.array([[0, 0], [0, 0], [np.nan, 1], [1, 1]]))
    assert list(np.argsort(ranks)) == [0, 3, 2, 1]


def test_hypervolume_equals_dominated_area():
    points = np.array([[0.2, 0.6], [0.5, 0.1], [0.6, 0.7], [1.5, 0]])
    assert compute_hypervolume(points) == pytest.approx(0.3 * 0.4 + 0.5 * 0.9)
