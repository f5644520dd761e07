import numpy as np
import pytest
from reference import SMALL_BUDGET, find_misclassified
from scipy.linalg import fractional_matrix_power as power
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from evometric import (
    EvoKNNClassifier,
    EvoKNNRegressor,
    EvoMetric,
    IDistanceIndex,
    load_run,
    retrieval_scores,
    run_experiment,
)
from evometric.data.target import ClassificationTarget
from evometric.learning.cosine.correction import (
    MAX_STRETCH,
    MAX_WHITENING,
    Correction,
    ScatterStatistics,
)


def make_embeddings(rng, n_classes=30, class_size=12, d=140):
    """Return classes with a large common offset and six high-variance noise directions."""
    y = np.tile(np.arange(n_classes), class_size)
    X = 0.5 * rng.normal(size=(n_classes, d))[y] + rng.normal(size=(len(y), d)) + 1
    return normalize(X + rng.normal(size=(len(y), 6)) @ rng.normal(size=(6, d)) / 2), y


def compute_map_at_r(Z, y):
    return retrieval_scores(Z, y, distance="cosine")["map_at_r"]


def test_correction_matches_closed_form(rng):
    X, y = rng.normal(size=(200, 5)), np.arange(200) % 8
    class_means = np.array([X[y == label].mean(axis=0) for label in range(8)])
    W, B = np.cov((X - class_means[y]).T), np.cov(class_means.T)
    whitening_weight, stretch = MAX_WHITENING * 0.5, (1 + MAX_STRETCH) ** 0.4 - 1
    whitening_matrix = power(
        (1 - whitening_weight) * np.eye(5) + whitening_weight * W * 5 / W.trace(), -0.5
    )
    between_scatter_power = power(whitening_matrix @ B @ whitening_matrix, 0.7)
    expected = (
        power(np.eye(5) + stretch * between_scatter_power * 5 / between_scatter_power.trace(), 0.5)
        @ whitening_matrix
    )
    center, L = ScatterStatistics.from_data(
        X, ClassificationTarget.from_labels(y)[0]
    ).build_cosine_map(Correction(0.9, 0.5, 0.4, 0.7))
    np.testing.assert_allclose(L, expected, atol=1e-9)
    np.testing.assert_allclose(center, 0.9 * X.mean(axis=0))


def test_correction_outperforms_cosine_on_unseen_rows_and_classes(rng):
    X, y = make_embeddings(rng)
    is_train = (y < 20) & (np.arange(len(y)) < 210)
    metric = EvoMetric(distance="cosine").fit(X[is_train], y[is_train])
    assert metric.components_.shape == (140, 140)
    for is_query in (~is_train & (y < 20), y >= 20):
        rows, labels = X[is_query], y[is_query]
        assert compute_map_at_r(metric.transform(rows), labels) > 1.5 * compute_map_at_r(
            rows, labels
        )


@pytest.mark.parametrize(("n_classes", "class_size"), [(2, 2), (3, 3), (10, 1)])
@pytest.mark.filterwarnings("ignore:No held-out row")
def test_correction_is_identity_with_few_labels(n_classes, class_size, rng):
    X, y = (
        rng.normal(size=(n_classes * class_size, 50)) + 1,
        np.arange(n_classes * class_size) % n_classes,
    )
    Q = rng.normal(size=(9, 50))
    Z = EvoMetric(distance="cosine", task="classification").fit(X, y).transform(Q)
    np.testing.assert_allclose(Z @ Z.T, cosine_similarity(Q), atol=1e-12)


def test_cosine_transform_matches_formula_and_index(rng):
    X, y = make_embeddings(rng, 10, 10, 30)
    X *= rng.uniform(1e-3, 1e3, (len(X), 1))
    metric = EvoMetric(n_components=8, distance="cosine", **SMALL_BUDGET).fit(X, y)
    Z = metric.transform(X)
    assert metric.center_.any()
    np.testing.assert_allclose(Z, normalize((normalize(X) - metric.center_) @ metric.components_.T))
    knn = KNeighborsClassifier(3).fit(Z, y)
    distances, ids = IDistanceIndex(metric.reference_points_).fit(Z).kneighbors(None, 3)
    np.testing.assert_array_equal(ids, knn.kneighbors()[1])
    pairs = np.stack([X, X[ids[:, 0]]], axis=1)
    np.testing.assert_allclose(metric.pair_distance(pairs), distances[:, 0])
    assert metric.get_metric()(*pairs[0]) == pytest.approx(distances[0, 0])


def test_cosine_fit_is_independent_of_n_jobs_and_refit_resets_center(rng):
    X, y = make_embeddings(rng, 10, 12, 40)
    serial_metric, parallel_metric = (
        EvoMetric(distance="cosine", n_jobs=n, **SMALL_BUDGET).fit(X, y) for n in (1, 2)
    )
    np.testing.assert_array_equal(serial_metric.components_, parallel_metric.components_)
    assert serial_metric.set_params(distance="learned").fit(X, y).center_ is None


def test_retrieval_scoring_works_without_cosine(wine):
    X, y = wine
    Z = EvoMetric(scoring="map_at_r").fit(X[::2], y[::2]).transform(X[1::2])
    baseline_score = retrieval_scores(X[1::2] / X[::2].std(axis=0), y[1::2])["map_at_r"]
    assert retrieval_scores(Z, y[1::2])["map_at_r"] > baseline_score + 0.1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"p": 1}, "or p"), ({"init": "lda"}, "init"), ({"scoring": "f1_macro"}, "map_at_r")],
)
def test_cosine_rejects_unsupported_parameters(parameters, message, wine):
    with pytest.raises(ValueError, match=message):
        EvoMetric(distance="cosine", **parameters).fit(*wine)


def test_cosine_ensemble_outperforms_knn_and_is_scale_invariant(rng):
    X, y = make_embeddings(rng, 10, 30, 60)
    ensemble = EvoKNNClassifier(distance="cosine", **SMALL_BUDGET).fit(X[:150], y[:150])
    baseline_model = KNeighborsClassifier(metric="cosine").fit(X[:150], y[:150])
    assert ensemble.score(X[150:], y[150:]) > baseline_model.score(X[150:], y[150:]) + 0.1
    np.testing.assert_allclose(ensemble.predict_proba(7 * X), ensemble.predict_proba(X))
    y_numeric = X @ rng.normal(size=60)
    regressor = EvoKNNRegressor(distance="cosine", **SMALL_BUDGET).fit(X[:150], y_numeric[:150])
    assert regressor.score(X[150:], y_numeric[150:]) > 0.7


def test_study_scores_retrieval_on_held_out_classes(tmp_path, disable_figures, rng):
    X, y = make_embeddings(rng, 12, 8, 20)
    np.savez(tmp_path / "vectors.npz", X=X, y=y)
    config = {"data": tmp_path / "vectors.npz", "distance": "cosine", "split": "classes"}
    config |= {"scoring": "map_at_r", "scores": "precision_at_k", "task": "classification"}
    results = run_experiment(
        config | SMALL_BUDGET | {"seeds": 1, "output": tmp_path / "out", "n_jobs": 1}
    )
    assert list(results["method"]) == ["tournament", "cosine", "lmnn"]
    for row in results.itertuples():
        run = load_run(tmp_path / "out", method=row.method)
        assert not set(y[run.train]) & set(y[run.test])
        scores = retrieval_scores(run.model.transform(run.data.X_test), y[run.test])
        assert row.score_map_at_r == pytest.approx(scores["map_at_r"])
        assert row.score_precision_at_k == pytest.approx(scores["precision_at_k"])
        assert row.test_loss == pytest.approx(1 - scores["map_at_r"])
        Z = run.model.transform(run.data.X_test)
        assert row.test_error == pytest.approx(
            find_misclassified(Z, y[run.test], np.eye(20)).mean()
        )


def test_zero_rows_do_not_affect_retrieval(rng):
    y = np.arange(200) % 10
    X = 0.7 * rng.normal(size=(10, 64))[y] + rng.normal(size=(200, 64))
    X_padded, labels = np.vstack([X, np.zeros((3, 64))]), [*y, 10, 11, 12]
    identity_metric = EvoMetric(distance="cosine").fit(X[:4], [0, 0, 1, 1])
    for Z in (X_padded, identity_metric.transform(X_padded)):
        assert compute_map_at_r(Z, labels) == pytest.approx(compute_map_at_r(X, y), abs=0.01)


def test_study_separates_retrieval_objectives_and_rejects_multiclass_groups(
    tmp_path, disable_figures, rng
):
    X, y = make_embeddings(rng, 12, 8, 20)
    np.savez(tmp_path / "vectors.npz", X=X, y=y, person=np.arange(len(y)) // 12)
    config = {"distance": "cosine", "split": "classes", "task": "classification", "seeds": 1}
    config |= {"scoring": ["map_at_r", "precision_at_k"], "scores": "roc_auc_ovr", "baselines": []}
    config |= SMALL_BUDGET | {"output": tmp_path / "out", "n_jobs": 1}
    data_config = {"path": tmp_path / "vectors.npz"}
    with pytest.raises(ValueError, match="A value of person in vectors has several classes"):
        run_experiment(config | {"data": data_config | {"groups": "person"}})
    results = run_experiment(config | {"data": data_config | {"drop": "person"}})
    assert results["measure"].nunique() == 2
    assert results["score_roc_auc_ovr"].between(0, 1).all()
