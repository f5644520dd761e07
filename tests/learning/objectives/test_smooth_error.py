import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evometric.data.linear_algebra import to_matrix
from evometric.data.target import ClassificationTarget, RegressionTarget
from evometric.kernels.threads import limit_threads
from evometric.learning.metric.islands.neighborhoods import Neighborhoods


def compute_reference_error(X, target, L, p, power):
    """The manual's formula in float64, with all other rows as candidate neighbors."""
    squared_distances = cdist(X @ L.T, X @ L.T, "minkowski", p=p) ** 2
    losses = []
    for i, y in enumerate(target.values):
        D, neighbor_values = np.delete(squared_distances[i], i), np.delete(target.values, i)
        residuals = (
            neighbor_values != y
            if isinstance(target, ClassificationTarget)
            else (neighbor_values - y) / target.values.std()
        )
        losses.append(np.average(residuals, weights=(D + 0.3 * D.mean()) ** -power) ** 2)
    return np.average(losses, weights=target.weights)


@pytest.mark.parametrize("form", ["full", "low-rank", "diagonal", "manhattan", "regression"])
def test_simd_smooth_error_matches_formula(form, rng):
    X = rng.normal(size=(30, 6))
    target = (
        RegressionTarget.from_values(X[:, 0] + 9)
        if form == "regression"
        else ClassificationTarget.from_labels(X[:, 0] > 0.5, True)[0]
    )
    shape = {"low-rank": (2, 6), "diagonal": (6,), "manhattan": (6,)}.get(form, (6, 6))
    Ls = rng.normal(size=(37, *shape))
    p = 1 if form == "manhattan" else 2
    rows = np.arange(30)
    neighborhoods = Neighborhoods(X, target, rows, rows, rows, Ls[0], manhattan=p == 1)
    dense_matrices = [np.diag(L) if L.ndim == 1 else L for L in Ls]
    expected = [
        compute_reference_error(X, target, L, p, neighborhoods.power) for L in dense_matrices
    ]
    assert neighborhoods.estimate_errors(Ls, rng) == pytest.approx(expected, rel=1e-3)


def test_sampled_smooth_error_is_unbiased(rng, monkeypatch):
    X = rng.normal(size=(1200, 3))
    target = ClassificationTarget.from_labels(X[:, 0] + 0.3 * rng.normal(size=1200) > 0)[0]
    rows, Ls = np.arange(1200), np.ones((1, 3))
    neighborhoods = Neighborhoods(X, target, rows, rows, rows, Ls[0], False)
    sampled_errors = [neighborhoods.estimate_errors(Ls, rng)[0] for _ in range(100)]
    monkeypatch.setattr("evometric.learning.metric.islands.neighborhoods.SAMPLE_SIZE", 1200)
    exact_error = Neighborhoods(X, target, rows, rows, rows, Ls[0], False).estimate_errors(Ls, rng)[
        0
    ]
    assert np.std(sampled_errors) > 0
    assert np.mean(sampled_errors) == pytest.approx(exact_error, rel=0.03)


@pytest.mark.parametrize("shape", [(30, 30), (22, 30), (7, 30), (30,)])
def test_split_and_triangular_scoring_matches_formula_on_any_thread_count(shape, rng, monkeypatch):
    monkeypatch.setattr("evometric.learning.objectives.smooth_error.MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr("evometric.learning.objectives.smooth_error.WORK_PER_TASK", 5000)
    X = rng.normal(size=(30, 30))
    target = ClassificationTarget.from_labels(X[:, 0] > 0)[0]
    # The metrics differ in their scale, and some of their columns are 0 or nearly so.
    Ls = rng.normal(size=(37, *shape)) * rng.choice([0, 1e-4, 1, 1], 30)
    Ls = (Ls.T * 10 ** rng.uniform(-3, 3, 37)).T
    rows = np.arange(30)
    neighborhoods = Neighborhoods(X, target, rows, rows, rows, Ls[0], False)
    expected = [
        compute_reference_error(X, target, to_matrix(L), 2, neighborhoods.power) for L in Ls
    ]
    errors = neighborhoods.estimate_errors(Ls, rng)
    assert errors == pytest.approx(expected, rel=1e-3)
    with limit_threads(3):
        np.testing.assert_array_equal(neighborhoods.estimate_errors(Ls, rng), errors)
