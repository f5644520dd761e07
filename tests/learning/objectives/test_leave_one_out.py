import numpy as np
import pandas as pd
import pytest
from reference import find_misclassified
from sklearn.metrics import balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from evometric import loo_error


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e6, 1), (0, 1e20), (0, 1e-20)])
@pytest.mark.parametrize("k", [1, 2, 3, 40])
def test_loo_error_matches_float64_brute_force(shift, scale, k, rng):
    X, y = rng.normal(size=(1100, 5)) * scale + shift, rng.integers(4, size=1100)
    Ls = rng.normal(size=(2, 3, 5))
    assert list(loo_error(X, y, Ls, k)) == [find_misclassified(X, y, L, k).mean() for L in Ls]


@pytest.mark.parametrize("p", [1, 2])
def test_loo_error_tie_breaking_is_independent_of_label_names(p, rng):
    X, y = rng.integers(3, size=(300, 3)).astype(float), rng.integers(3, size=300)
    expected = find_misclassified(X, y, np.eye(3), 4, p).mean()
    for labels in (y, np.array(["z", "a", "m"])[y]):
        assert loo_error(X, labels, np.eye(3), 4, p=p) == expected


def test_loo_error_excludes_query_by_index_not_by_zero_distance():
    X = np.repeat(np.arange(10.0), 2)[:, None]
    assert loo_error(X, np.repeat(np.arange(10), 2), [[1.0]], 1) == 0


def test_loo_error_is_mean_squared_error_for_float_target(rng):
    X, y = rng.normal(size=(200, 3)), rng.normal(size=200)
    y_pred = KNeighborsRegressor(3).fit(X, y).predict(None)
    assert loo_error(X, y, np.eye(3)) == pytest.approx(np.mean((y_pred - y) ** 2))


def test_balanced_loo_error_matches_balanced_accuracy(rng):
    X, y = rng.normal(size=(300, 2)), (rng.random(300) < 0.2).astype(int)
    y_pred = KNeighborsClassifier(3).fit(X, y).predict(None)
    assert loo_error(X, y, np.eye(2), balanced=True) == pytest.approx(
        1 - balanced_accuracy_score(y, y_pred)
    )


def test_loo_error_treats_nullable_integers_as_classes(wine):
    X, y = wine
    assert loo_error(X, pd.Series(7 * y, dtype="Int64"), np.eye(13)) == loo_error(X, y, np.eye(13))
