import pytest
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.neighbors import KNeighborsRegressor

from evometric.data.target import RegressionTarget
from evometric.estimators.tuned_knn import CANDIDATE_K_VALUES, predict_tuned_knn


@pytest.mark.slow
@pytest.mark.parametrize("signal", [0, 3])
@pytest.mark.parametrize("n_rows", [12, 24, 50])
def test_tuned_knn_matches_grid_search(n_rows, signal, rng):
    X, Q = rng.normal(size=(n_rows, 3)), rng.normal(size=(9, 3))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = signal * X[:, 0] + rng.normal(size=n_rows)
    parameter_grid = {"n_neighbors": [k for k in CANDIDATE_K_VALUES if k < n_rows]}
    grid_search = GridSearchCV(
        KNeighborsRegressor(), parameter_grid, scoring="neg_mean_squared_error", cv=LeaveOneOut()
    )
    expected = grid_search.fit(X, y).predict(Q)
    assert predict_tuned_knn(X, RegressionTarget.from_values(y), Q)[:, 0] == pytest.approx(expected)
