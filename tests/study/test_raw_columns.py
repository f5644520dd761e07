"""The config key `standardize`, and the results column `converged`."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier

from evometric import LMNN, EvoMetric, MultiMetricLMNN, load, load_results, load_run, save
from evometric.data.scaling import ColumnScaler
from evometric.exceptions import ParameterError
from evometric.experiment import plan_experiment
from evometric.study.trial import execute_run

pytestmark = pytest.mark.usefixtures("shorten_pressure_simulation")

CONFIG = {
    "data": "wine",
    "standardize": False,
    "seeds": 1,
    "n_generations": 0,
    "population_size": 4,
}


def test_baselines_equal_scikit_learn_on_raw_columns(wine, store_runs, tmp_path):
    # With one neighbor there are no tied votes.
    baselines = [
        "euclidean",
        "tuned_knn",
        KNeighborsClassifier(1),
        {"euclidean": {"standardize": True}},
    ]
    options = {"baselines": baselines, "n_neighbors": 1, "preset": "classic", "n_references": 0}
    directory = store_runs(plan_experiment(CONFIG | options | {"output": tmp_path}))
    errors = load_results(directory).set_index("method")["test_error"]
    run = load_run(directory, method="tuned_knn")  # It is refitted.
    (X, y), train, test = wine, run.train, run.test
    expected_error = 1 - KNeighborsClassifier(1).fit(X[train], y[train]).score(X[test], y[test])
    assert errors.iloc[[1, 3]].tolist() == pytest.approx([expected_error] * 2)
    assert errors.iloc[4] < expected_error - 0.1
    knn = KNeighborsClassifier(run.model.knn_.n_neighbors).fit(X[train], run.data.y)
    np.testing.assert_array_equal(run.model.predict(X[test]), knn.predict(X[test]))
    assert errors["tuned_knn"] == pytest.approx(1 - knn.score(X[test], run.data.y_test))
    np.testing.assert_array_equal(load_run(directory, method="euclidean").model.transform(X), X)


@pytest.mark.parametrize(
    "options",
    [
        {
            "baselines": ["lmnn", "nca", "multi_lmnn", LMNN(2)],
            "preset": "classic",
            "n_references": 0,
        },
        {"estimator": "committee"},
        {"estimator": "pareto"},
        {"estimator": "pairs", "n_constraints": 50},
    ],
    ids=["metric", "committee", "pareto", "pairs"],
)
def test_every_method_scales_rows_by_one_factor(options, monkeypatch):
    scale_rows, distance_ratios = ColumnScaler.__call__, []

    def record_ratios(scaler, X):
        U = scale_rows(scaler, X)
        distance_ratios.append(pdist(U[:5]) / pdist(X[:5]))
        return U

    monkeypatch.setattr(ColumnScaler, "__call__", record_ratios)
    plan = plan_experiment(CONFIG | {"data": "iris", "baselines": []} | options)
    for run in plan.runs:
        distance_ratios.clear()
        execute_run(run, plan.datasets["iris"], None, 60, 1)
        assert distance_ratios
        for ratios in distance_ratios:
            np.testing.assert_allclose(ratios, ratios[0], rtol=1e-12)


@pytest.mark.parametrize("preset", ["classic", "islands"])
def test_evolution_starts_from_raw_distance(preset, rng):
    y = np.arange(100) % 2
    X = np.column_stack([y + rng.normal(0, 0.1, 100), rng.normal(0, 1e6, 100)])
    metric = EvoMetric(preset=preset, diagonal=True, n_generations=0, n_references=0)
    assert metric.fit(X, y).loo_error_ < 0.05
    assert metric.set_params(standardize=False).fit(X, y).loo_error_ > 0.3


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_raw_scaler_keeps_outliers_and_small_columns(unit, rng):
    X = rng.normal(size=(50, 3)) * [1, 1e-9, 1e3]
    X[0, 0] = 1e7
    U = ColumnScaler.from_data(X * unit, None, standardize=False)(X * unit)
    ratios = np.ptp(U, axis=0) / np.ptp(X, axis=0)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-12)
    assert 0.5 <= U.var(axis=0).mean() <= 2


def test_stored_scaler_stays_raw(wine, tmp_path):
    model = MultiMetricLMNN(max_iter=2, standardize=False).fit(*wine)
    save(model, tmp_path / "model.evo")
    np.testing.assert_array_equal(
        load(tmp_path / "model.evo").model_.scaling(wine[0]), model.model_.rows
    )


def test_index_gets_raw_rows(wine, store_runs, tmp_path):
    options = {"estimator": "index", "init": "kmeans", "baselines": [], "output": tmp_path}
    run = load_run(store_runs(plan_experiment(CONFIG | options)))
    np.testing.assert_array_equal(run.data.X, wine[0][run.train])
    distances, _ = run.model.kneighbors(wine[0][run.train], 1)
    np.testing.assert_allclose(distances, 0, atol=1e-9)


def test_only_false_changes_run_keys():
    def get_keys(**options):
        return {run.key for run in plan_experiment({"data": "iris", "seeds": 1, **options}).runs}

    assert get_keys() == get_keys(standardize=True, rope=0.05)
    assert get_keys().isdisjoint(get_keys(standardize=False))


def test_standardize_is_rejected_for_unlabeled_vectors(wine, tmp_path):
    np.save(tmp_path / "vectors.npy", wine[0])
    with pytest.raises(ParameterError, match="`standardize` does not apply to unlabeled vectors"):
        plan_experiment(CONFIG | {"data": tmp_path / "vectors.npy", "estimator": "index"})


def test_results_record_baseline_convergence():
    baselines = ["euclidean", {"lmnn": {"push_weight": 0.3}}, {"lmnn": {"max_iter": 2}}]
    plan = plan_experiment({"data": "iris", "seeds": 1, "baselines": baselines, "n_references": 0})
    records = [execute_run(run, plan.datasets["iris"], None, 60, 1).record for run in plan.runs[1:]]
    assert [record["measures"].get("converged") for record in records] == [None, True, False]
