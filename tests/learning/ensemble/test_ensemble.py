import numpy as np
import pytest
from reference import SMALL_BUDGET, make_xor_dataset
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier

from evometric import EvoKNNClassifier, EvoKNNRegressor, EvoMetric


def test_ensemble_outperforms_euclidean_and_returns_probabilities(rng):
    (X, y), (Q, y_test) = make_xor_dataset(rng), make_xor_dataset(rng)
    model = EvoKNNClassifier().fit(X, y)
    assert model.score(Q, y_test) > 0.93 > KNeighborsClassifier().fit(X, y).score(Q, y_test) + 0.15
    probabilities = model.predict_proba(Q)
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("max_members", [1, 3])
def test_ensemble_respects_max_members_and_fixed_k_and_p(max_members, wine):
    ensemble = EvoKNNClassifier(7, p=1.5, max_members=max_members, **SMALL_BUDGET).fit(*wine).model_
    assert 1 <= len(ensemble.members) <= max_members
    assert ensemble.weights.sum() == pytest.approx(1)
    assert {(member.k, member.p, member.L.ndim) for member in ensemble.members} == {(7, 1.5, 1)}


def test_ensemble_learns_threshold_in_skewed_column(rng):
    X = rng.lognormal(0, 4, (800, 4))
    y = (X[:, 0] > 0.5) & (X[:, 1] < 3)
    assert EvoKNNClassifier(**SMALL_BUDGET).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.96


@pytest.mark.slow
def test_balanced_option_improves_balanced_accuracy(rng):
    y = (rng.random(3000) < 0.07).astype(int)
    X = rng.normal(size=(3000, 3)) + 0.9 * y[:, None]
    unbalanced_score, balanced_score = (
        balanced_accuracy_score(
            y[800:], EvoKNNClassifier(balanced=is_balanced).fit(X[:800], y[:800]).predict(X[800:])
        )
        for is_balanced in (False, True)
    )
    assert balanced_score > unbalanced_score + 0.08


def test_regressor_outperforms_forest_on_rescaled_smooth_target():
    X, y = make_friedman1(800, noise=0.5, random_state=0)
    y = 1e9 + 1e-3 * y
    forest = RandomForestRegressor(50, random_state=0).fit(X[:400], y[:400] - 1e9)
    regressor = EvoKNNRegressor(**SMALL_BUDGET).fit(X[:400], y[:400])
    assert regressor.score(X[400:], y[400:]) > forest.score(X[400:], y[400:] - 1e9) + 0.05


def test_regressor_predicts_constant_target(rng):
    X = rng.normal(size=(30, 2))
    assert EvoKNNRegressor(**SMALL_BUDGET).fit(X, np.full(30, 4.0)).predict(X) == pytest.approx(4)


def test_small_population_includes_custom_initializer(rng):
    X, y = make_xor_dataset(rng, 200, 4)
    island_metric = EvoMetric(preset="islands", n_references=0, **SMALL_BUDGET)
    generations = []
    model = EvoKNNClassifier(init=island_metric, population_size=2, n_generations=0)
    model.fit(X, y, callback=generations.append)
    mixture_weights = generations[0].population.genomes[0, :8]
    assert list(np.flatnonzero(mixture_weights)) == [5]  # Index 5 follows the five defaults.
