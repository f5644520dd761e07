import numpy as np
import pandas as pd
import pytest

from evometric import EvoMetric, loo_error
from evometric.data.groups import compute_groups, group_duplicates
from evometric.data.splits import assign_folds
from evometric.data.target import ClassificationTarget


def count_groups(X):
    return len(np.unique(compute_groups(X)))


def make_duplicated_noise(rng, n_duplicates):
    """Return rows whose labels can be predicted only from their duplicates."""
    X, y = rng.normal(size=(100, 3)), rng.integers(2, size=100)
    return np.tile(X, (n_duplicates, 1)), np.tile(y, n_duplicates)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_duplicates_are_grouped_unless_frequent_by_chance(container, rng):
    assert count_groups(container(np.tile(rng.normal(size=(20, 4)), (10, 1)))) == 20
    assert count_groups(container(rng.integers(2, size=(200, 3)))) == 200


@pytest.mark.parametrize(("n_duplicates", "expected"), [(4, 10), (5, 50)])
def test_up_to_four_duplicates_are_grouped_despite_chance(n_duplicates, expected):
    assert count_groups(np.repeat(np.arange(10.0), n_duplicates)[:, None]) == expected


@pytest.mark.parametrize(("n_duplicates", "expected"), [(10, 31), (11, 40)])
def test_duplicates_above_quarter_of_rows_are_ungrouped(n_duplicates, expected, rng):
    X = rng.normal(size=(40, 10))
    X[:n_duplicates] = 0
    assert count_groups(X) == expected


def test_duplicates_include_missing_values_and_strings():
    frame = pd.DataFrame({"size": [np.nan, 1, 2, 3] * 2, "color": ["red", None, "red", "red"] * 2})
    assert list(compute_groups(frame)) == [0, 1, 2, 3] * 2


def test_user_groups_take_precedence_over_duplicates():
    X = np.array([0.0, 0, 1, 1, 2, 3, 4, 5])[:, None]
    groups = compute_groups(X, np.array([0, 1, 2, 3, 0, 1, 4, 5]))
    assert list(pd.factorize(groups)[0]) == [0, 1, 2, 2, 0, 1, 3, 4]


def test_duplicates_are_assigned_to_same_fold(rng):
    X = np.tile(rng.normal(size=(50, 2)), (3, 1))
    target, _ = ClassificationTarget.from_labels(np.arange(150) % 2)
    folds = assign_folds(group_duplicates(X, target), 5, rng).reshape(3, 50)
    assert (folds == folds[0]).all()
    assert list(np.bincount(folds[0])) == [10] * 5


@pytest.mark.parametrize("n_duplicates", [3, 6])
@pytest.mark.parametrize("preset", ["classic", "islands", "guided"])
def test_duplicates_vote_in_loo_error_but_not_in_fitness(preset, n_duplicates, rng):
    X, y = make_duplicated_noise(rng, n_duplicates)
    metric = EvoMetric(preset=preset, population_size=8, n_generations=2, n_references=0).fit(X, y)
    assert metric.history_["best"].min() > 0.25
    assert metric.loo_error_ == loo_error(X, y, metric.components_) == 0


@pytest.mark.parametrize("preset", ["classic", "islands"])
def test_chance_duplicates_vote_in_fitness(preset, rng):
    X = rng.integers(2, size=(400, 4))
    y = X.sum(axis=1) % 2  # Under parity, the nearest distinct rows are all of the other class.
    metric = EvoMetric(preset=preset, population_size=8, n_generations=2, n_references=0).fit(X, y)
    assert metric.history_["best"].iloc[0] < 0.1
