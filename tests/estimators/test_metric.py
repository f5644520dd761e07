from functools import partial

import numpy as np
import pytest
from reference import SMALL_BUDGET, find_misclassified, make_xor_dataset
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA, KernelPCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from evometric import LMNN, EvoKNNClassifier, EvoMetric, MultiMetricLMNN, loo_error
from evometric.data.target import ClassificationTarget
from evometric.exceptions import DataError, ParameterError
from evometric.learning.initialization.cross_fitting import cross_fit_initial_metrics
from evometric.learning.initialization.initial_metrics import InitialMetrics
from evometric.learning.initialization.initializers import get_default_initializers
from evometric.learning.initialization.mixture import MetricMixture
from evometric.learning.metric_form import MetricForm

LEARNERS = {
    "guided": partial(EvoMetric, **SMALL_BUDGET),
    "classic": partial(EvoMetric, preset="classic", **SMALL_BUDGET),
    "islands": partial(EvoMetric, preset="islands", **SMALL_BUDGET),
    "lmnn": LMNN,
    "multi-lmnn": MultiMetricLMNN,
    "ensemble": partial(EvoKNNClassifier, **SMALL_BUDGET),
}
# These presets start from the identity, so they need more than SMALL_BUDGET to improve on it.
# "guided" covers several islands and the reference points.
EDGE_CASE_LEARNERS = LEARNERS | {
    "classic": partial(
        EvoMetric, preset="classic", population_size=16, n_generations=8, n_references=0
    ),
    "islands": partial(
        EvoMetric,
        preset="islands",
        n_islands=1,
        population_size=32,
        n_generations=80,
        n_references=0,
    ),
}


def make_parallel_lines(rng):
    """Each class is a diagonal line, and the gap between them is below the spacing of the rows."""
    y = np.arange(60) % 2
    position = rng.uniform(-1, 1, 60)
    return np.c_[position + 0.02 * y + rng.normal(0, 0.001, 60), 100 * position], y


def add_small_class(X, y, size):
    X[:size, 0] += 0.1
    return X, np.r_[np.full(size, 9), y[size:]]


def add_label_columns(X, y):
    """Standardization alone separates the classes by these columns, whose scale is 1e-6."""
    return np.c_[X, 1e-6 * np.c_[y, y, y, y]], y


EDGE_CASES = {
    "singleton_class": partial(add_small_class, size=1),
    "class_with_exactly_k_neighbors": partial(add_small_class, size=3),
    "constant_and_duplicate_columns": lambda X, y: (np.c_[X, X, np.full(len(X), 0.1)], y),
    "more_columns_than_rows": lambda X, y: (
        np.tile(X, 75) * (1 + 1e-3 * np.sin(np.arange(9000.0)).reshape(60, 150)),
        y,
    ),
    "duplicate_rows": lambda X, y: (np.r_[X, X], np.r_[y, y]),
    "large_offset": lambda X, y: (X + 1e9, y),
    "no_impostors": add_label_columns,
    "string_labels": lambda X, y: (X, np.array(["no", "yes"])[y]),
    "six_rows": lambda X, y: add_label_columns(X[:6], y[:6]),
}


def compute_test_error(estimator, X, y, X_test, y_test):
    """Return the error of a classifier, or of 1-NN after a transformer."""
    if not is_classifier(estimator):
        estimator = make_pipeline(estimator, KNeighborsClassifier(1))
    return 1 - estimator.fit(X, y).score(X_test, y_test)


@pytest.mark.slow
@pytest.mark.parametrize("case", EDGE_CASES)
@pytest.mark.parametrize("learner", EDGE_CASE_LEARNERS)
def test_metric_outperforms_identity_on_edge_cases(learner, case, rng):
    train_data, test_data = (EDGE_CASES[case](*make_parallel_lines(rng)) for _ in range(2))
    assert compute_test_error(KNeighborsClassifier(1), *train_data, *test_data) > 0.3
    assert (
        compute_test_error(EDGE_CASE_LEARNERS[learner](n_neighbors=2), *train_data, *test_data)
        < 0.12
    )


@pytest.mark.parametrize("case", ["one_column", "two_distinct_rows"])
@pytest.mark.parametrize("learner", LEARNERS)
def test_rank_one_data_is_rescaled(learner, case, rng):
    """All metrics find the same neighbors here, so only its scale tells L from the identity."""
    y = np.arange(60) % 2
    X = 1e9 * (np.c_[y + rng.normal(0, 0.1, 60)] if case == "one_column" else np.c_[y, y])
    model = LEARNERS[learner](n_neighbors=2)
    assert compute_test_error(model, X[:40], y[:40], X[40:], y[40:]) == 0
    if hasattr(model, "components_"):
        assert 1e-12 < np.abs(model.components_).max() < 1e-6


@pytest.mark.parametrize("learner", LEARNERS)
def test_identical_rows_give_finite_outputs(learner):
    model = LEARNERS[learner]().fit(np.ones((12, 2)), np.arange(12) % 2)
    compute_outputs = model.predict_proba if hasattr(model, "predict") else model.transform
    assert np.isfinite(compute_outputs(np.zeros((1, 2)))).all()


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    ("value", "y", "error_class", "message"),
    [
        (np.nan, [0, 1] * 3, DataError, "NaN"),
        (np.inf, [0, 1] * 3, DataError, "infinity"),
        (0, [1] * 6, DataError, "one class"),
        (0, [0, 1, 0], ParameterError, "n_neighbors=3 requires more than 3 rows"),
    ],
)
def test_invalid_data_raises_descriptive_error(learner, value, y, error_class, message):
    X = np.arange(2.0 * len(y)).reshape(-1, 2)
    X[0, 0] = value
    with pytest.raises(error_class, match=message):
        LEARNERS[learner](n_neighbors=3).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "clasic"}, "preset='clasic' is not valid.*'classic'"),
        ({"p": 0.5}, "p=0.5"),
        ({"p": 1, "n_components": 2}, "n_components=2 requires a full metric"),
        ({"n_components": 99}, "exceeds the 13 columns"),
        ({"n_elites": 20}, "must be less than population_size"),
        ({"init": [KernelPCA(2, kernel="rbf")]}, "linear transformers"),
    ],
)
def test_invalid_parameter_raises_parameter_error(options, message, wine):
    with pytest.raises(ParameterError, match=message):
        EvoMetric(**options).fit(*wine)


@pytest.mark.parametrize("preset", ["guided", "classic"])
@pytest.mark.parametrize(
    "options",
    [{}, {"diagonal": True}, {"n_components": 2}, {"p": 1}, {"p": 3}],
)
def test_fitted_attributes_match_reference_computation(preset, options, wine):
    (X, y), p = wine, options.get("p", 2)
    metric = EvoMetric(preset=preset, **SMALL_BUDGET, **options).fit(X, y)
    L, Z = metric.components_, metric.transform(X)
    assert L.shape == (options.get("n_components", 13), 13)
    assert np.array_equal(L, np.diag(np.diag(L))) == (p != 2 or "diagonal" in options)
    assert metric.loo_error_ == find_misclassified(X, y, L, 3, p).mean() < 0.1
    n_evaluations = 5 * 3 * 8 if preset == "guided" else 8 + 2 * 7
    assert metric.n_evaluations_ == metric.history_["evaluations"].iloc[-1] == n_evaluations
    expected = cdist(Z[:1], Z[1:2], "minkowski", p=p)[0, 0]
    assert metric.pair_distance([X[:2]])[0] == pytest.approx(expected)
    assert metric.get_metric()(X[0], X[1]) == pytest.approx(expected)
    np.testing.assert_allclose(metric.get_mahalanobis_matrix(), L.T @ L)
    assert np.abs(metric.reference_points_ - Z.mean(axis=0)).max() < 30 * Z.std(axis=0).max()


def test_screened_fit_records_exact_best_errors():
    X, y = make_classification(1200, 8, n_informative=4, random_state=0)
    best_metrics = []
    metric = EvoMetric(preset="classic", n_generations=12, n_references=0)
    metric.fit(X, y, callback=lambda generation: best_metrics.append(generation.best))
    assert list(metric.history_["best"]) == pytest.approx(loo_error(X, y, best_metrics))
    assert metric.loo_error_ < 0.8 * metric.history_["best"][0]
    assert metric.reference_points_ is None


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["guided", "islands", "classic"])
def test_fit_recovers_planted_metric(preset, rng):
    X, y = make_xor_dataset(rng)
    L = EvoMetric(preset=preset, diagonal=preset == "classic").fit(X, y).components_
    weights = (L**2).sum(axis=0)
    assert weights[:2].sum() > 0.9 * weights.sum()
    assert loo_error(*make_xor_dataset(rng), L) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["guided", "islands"])
def test_regression_is_robust_to_heavy_tailed_noise(preset, rng):
    X = rng.normal(size=(400, 6))
    y = np.round(3 * X[:, 0]) + 0.3 * rng.standard_t(2, 400)
    weights = (EvoMetric(preset=preset).fit(X, y).components_ ** 2).sum(axis=0)
    assert weights[0] > 0.8 * weights.sum()


@pytest.mark.parametrize("preset", ["guided", "islands"])
def test_wide_data_uses_low_rank_metric(preset, rng):
    X, y = rng.normal(size=(300, 400)), np.arange(300) % 2
    X[:, :4] += 2 * y[:, None]
    L = EvoMetric(preset=preset, n_generations=10).fit(X[:150], y[:150]).components_
    assert L.shape == (64, 400)
    assert loo_error(X[150:], y[150:], L) < 0.1 < loo_error(X[150:], y[150:], np.eye(400))


def test_cross_fitted_error_stays_at_chance_on_shuffled_labels(rng):
    X, y = rng.normal(size=(400, 25)), rng.permutation(400) % 2
    target = ClassificationTarget.from_labels(y)[0]
    crossfit = cross_fit_initial_metrics(
        X, target, get_default_initializers(target, MetricForm()), MetricForm(), rng
    )
    final_metrics = crossfit.final_metrics
    assert loo_error(X, y, list(final_metrics.symmetric_factors)).min() < 0.3
    for index in range(len(final_metrics.names)):
        is_wrong = [
            find_misclassified(
                X[crossfit.rows],
                y[crossfit.rows],
                fold.initial_metrics.symmetric_factors[index],
                3,
                2,
            )[fold.rows]
            for fold in crossfit.folds
        ]
        assert np.concatenate(is_wrong).mean() == pytest.approx(0.5, abs=0.08)


def test_complexity_is_lower_with_fewer_features_or_components():
    """Feature 2 has weight 0, so dropping it changes no distance."""
    initial_metrics = InitialMetrics(None, ["seed"], np.array([[1.0, 1.0, 0.0]]), None, None)
    all_features, two_features = np.array([[1.0, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, -1]])
    compute_complexity = MetricMixture(1, 3).compute_complexity
    assert compute_complexity(two_features, initial_metrics, np.eye(3)) < compute_complexity(
        all_features, initial_metrics, np.eye(3)
    )
    assert compute_complexity(all_features, initial_metrics, np.eye(2, 3)) < compute_complexity(
        all_features, initial_metrics, np.eye(3)
    )


def test_init_transformers_are_used(rng):
    X = rng.normal(size=(300, 30))
    y = (np.sin(6 * X[:, 7]) > 0).astype(int)  # Oscillates too fast for gradient descent.
    init = [PCA(2), FunctionTransformer(lambda U: U[:, [7]])]
    assert EvoMetric(init=init, n_generations=0).fit(X, y).loo_error_ < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_fit_is_invariant_to_units_labels_and_thread_count(learner, rng, capsys):
    X, y = make_classification(1100, 6, n_informative=4, n_classes=3, random_state=0)
    column_scales, labels = 10 ** rng.uniform(-9, 9, 6), np.array(["b", "c", "a"])
    original_model = LEARNERS[learner](n_jobs=1).fit(X, y)
    rescaled_model = LEARNERS[learner](n_jobs=3).fit((X + 40) * column_scales, labels[y])
    if hasattr(original_model, "predict"):
        assert (
            labels[original_model.predict(X + 0.3)]
            == rescaled_model.predict((X + 40.3) * column_scales)
        ).all()
    else:
        np.testing.assert_allclose(
            original_model.components_, rescaled_model.components_ * column_scales, atol=1e-9
        )
    assert capsys.readouterr() == ("", "")


def test_verbose_prints_objective_name(wine, capsys):
    EvoMetric(**SMALL_BUDGET, verbose=2).fit(*wine)
    assert capsys.readouterr().err.count("smooth leave-one-out error") == 3


def test_outlier_does_not_suppress_its_column(rng):
    X = rng.normal(size=(400, 3))
    y, X[0, 0] = X[:, 0] > 0, 999_999_999
    assert EvoKNNClassifier(**SMALL_BUDGET).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.95
    assert (
        loo_error(X[200:], y[200:], EvoMetric(**SMALL_BUDGET).fit(X[:200], y[:200]).components_)
        < 0.05
    )


def test_duplicates_do_not_vote_for_each_other(rng):
    X, y = np.tile(rng.normal(size=(100, 3)), (2, 1)), np.tile(rng.integers(2, size=100), 2)
    assert EvoKNNClassifier(**SMALL_BUDGET).fit(X, y).history_["best"].min() > 0.3


def test_failed_fit_preserves_previous_state(wine):
    X, y = wine
    model = EvoKNNClassifier(**SMALL_BUDGET).fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match="must be less than population_size"):
        model.set_params(n_elites=9).fit(X[:, :2], np.array(list("abc"))[y])
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    assert list(model.classes_) == [0, 1, 2]
