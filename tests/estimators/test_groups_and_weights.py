import numpy as np
import pytest
import sklearn
from reference import SMALL_BUDGET
from scipy.spatial.distance import cdist
from sklearn.metrics import recall_score
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from evometric import (
    LMNN,
    EvoKNNClassifier,
    EvoKNNRegressor,
    EvoMetric,
    MultiMetricLMNN,
    load,
    loo_error,
    save,
)
from evometric.neighbors.search import find_nearest_excluding_self

METRIC_FACTORIES = {
    "guided": lambda: EvoMetric(n_generations=20, n_references=0),
    "islands": lambda: EvoMetric(preset="islands", n_generations=60, n_references=0),
    "classic": lambda: EvoMetric(preset="classic", diagonal=True, n_references=0),
    "lmnn": LMNN,
}


def make_grouped_data(rng, n_groups=60, group_size=8):
    """Column 0 is weakly correlated with the class. The other columns only identify the group."""
    groups = np.repeat(np.arange(n_groups), group_size)
    y = groups % 2
    group_features = rng.normal(size=(n_groups, 4))[groups] + 0.05 * rng.normal(size=(len(y), 4))
    return np.c_[2 * y + rng.normal(size=len(y)), group_features], y, groups


def compute_column_importances(model, X):
    weights = (model.components_**2).sum(axis=0) * X.var(axis=0)
    return weights / weights.sum()


def test_loo_error_excludes_group_and_weights_rows(rng):
    X, y, groups = make_grouped_data(rng)
    weights = rng.uniform(0.1, 3, len(y))
    distances = np.where(groups[:, None] == groups, np.inf, cdist(X, X))
    is_misclassified = (y[np.argsort(distances, axis=1)[:, :3]].mean(axis=1) > 0.5) != y
    group_labels = np.array([f"group {group_id}" for group_id in groups])
    error = loo_error(X, y, np.eye(5), groups=group_labels, sample_weight=weights)
    assert error == pytest.approx(np.average(is_misclassified, weights=weights))


def test_neighbor_search_finds_duplicates_outside_large_group():
    Z = np.repeat(np.arange(12.0), 100)[:, None]
    distances, _ = find_nearest_excluding_self(Z, 3, groups=np.arange(1200) // 50)
    assert not distances.any()


@pytest.mark.slow
@pytest.mark.parametrize("metric_name", METRIC_FACTORIES)
def test_groups_make_metric_ignore_group_features(metric_name, rng):
    X, y, groups = make_grouped_data(rng)
    ungrouped_importance, grouped_importance = (
        compute_column_importances(METRIC_FACTORIES[metric_name]().fit(X, y, g), X)[0]
        for g in (None, groups)
    )
    assert grouped_importance > 3 * ungrouped_importance


def test_groups_improve_ensemble_accuracy_on_unseen_groups(rng):
    (X, y, groups), (Q, y_true, _) = make_grouped_data(rng), make_grouped_data(rng, 600, 1)
    ungrouped_model, grouped_model = (
        EvoKNNClassifier(**SMALL_BUDGET).fit(X, y, g) for g in (None, groups)
    )
    assert grouped_model.score(Q, y_true) > ungrouped_model.score(Q, y_true) + 0.05


@pytest.mark.parametrize("n_groups", [2, 3])
@pytest.mark.parametrize("cls", [EvoMetric, EvoKNNClassifier, EvoKNNRegressor])
def test_fit_supports_few_large_groups(cls, n_groups, rng):
    X = rng.normal(size=(200, 3))
    y = (X[:, 0] > 0).astype(int)
    model = cls(**SMALL_BUDGET).fit(X, y, np.minimum(np.arange(200) // 20, n_groups - 1))
    Q = rng.normal(size=(500, 3))
    assert (1 - model.loo_error_ if cls is EvoMetric else model.score(Q, Q[:, 0] > 0)) > 0.75


def test_metadata_routing_passes_groups_to_each_fold(rng):
    X, y, groups = make_grouped_data(rng)
    with sklearn.config_context(enable_metadata_routing=True):
        metric = EvoMetric(**SMALL_BUDGET).set_fit_request(groups=True)
        pipeline = make_pipeline(metric, KNeighborsClassifier())
        cv_results = cross_validate(
            pipeline, X, y, cv=GroupKFold(3), params={"groups": groups}, return_estimator=True
        )
    assert all(
        compute_column_importances(fitted_pipeline[0], X)[0] > 0.4
        for fitted_pipeline in cv_results["estimator"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("metric_name", METRIC_FACTORIES)
def test_metric_prioritizes_highly_weighted_rows(metric_name, rng):
    """The class depends on column 0 where column 2 is 1, and on column 1 elsewhere."""
    X = np.c_[rng.normal(size=(500, 2)), np.arange(500) % 2]
    y = np.where(X[:, 2], X[:, 0], X[:, 1]) > 0
    for column, has_high_weight in enumerate([X[:, 2] == 1, X[:, 2] == 0]):
        importances = compute_column_importances(
            METRIC_FACTORIES[metric_name]().fit(
                X, y, sample_weight=np.where(has_high_weight, 50, 1)
            ),
            X,
        )
        assert importances[column] > 1.5 * importances[1 - column]


@pytest.mark.slow
@pytest.mark.parametrize("cls", [EvoKNNClassifier, MultiMetricLMNN])
def test_sample_weight_affects_votes_after_save_and_load(cls, rng, tmp_path):
    y = (rng.random(2400) < 0.1).astype(int)
    X = rng.normal(size=(2400, 3)) + 0.8 * y[:, None]
    unweighted_model = cls().fit(X[:600], y[:600])
    save(cls().fit(X[:600], y[:600], sample_weight=1 + 9 * y[:600]), tmp_path / "model")
    unweighted_recall, weighted_recall = (
        recall_score(y[600:], model.predict(X[600:]))
        for model in (unweighted_model, load(tmp_path / "model"))
    )
    assert weighted_recall > unweighted_recall + 0.2


@pytest.mark.slow
@pytest.mark.parametrize("cls", [EvoKNNClassifier, EvoKNNRegressor])
def test_zero_weight_row_is_ignored_but_keeps_its_id(cls, wine):
    X, y = wine
    has_weight = np.arange(len(y)) % 3 != 1
    weighted_model = cls(**SMALL_BUDGET).fit(X, y, sample_weight=has_weight)
    subset_model = cls(**SMALL_BUDGET).fit(X[has_weight], y[has_weight])
    np.testing.assert_allclose(weighted_model.predict(X), subset_model.predict(X), atol=1e-6)
    weighted_ids, reduced_ids = (
        model.voters(X)[0][:, 0] for model in (weighted_model, subset_model)
    )
    np.testing.assert_array_equal(weighted_ids, np.flatnonzero(has_weight)[reduced_ids])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "but X has 178 rows"),
        ({"groups": np.zeros(178)}, "only 0 are outside the largest group"),
        ({"sample_weight": -np.ones(178)}, "must not be negative"),
        ({"sample_weight": np.arange(178) < 9}, "only one class"),
    ],
)
def test_invalid_groups_and_weights_raise_descriptive_errors(options, message, wine):
    with pytest.raises(ValueError, match=message):
        EvoMetric().fit(*wine, **options)
