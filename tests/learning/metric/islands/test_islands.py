import numpy as np
import pandas as pd
import pytest
from reference import make_xor_dataset
from scipy.linalg import sqrtm
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from evometric import EvoMetric
from evometric.data.linear_algebra import average_metrics, compress_rows
from evometric.study.checkpoint import deserialize_state, serialize_state


def make_island_metric(**options):
    return EvoMetric(**{"preset": "islands", "n_references": 0, **options})


def make_oblique_data(rng, n=400):
    """The class depends on one direction, which is not axis-aligned and has the lowest variance."""
    latent_features = rng.normal(size=(n, 8))
    rotation = np.linalg.qr(np.random.default_rng(5).normal(size=(8, 8))).Q
    return latent_features * np.r_[0.3, np.ones(7)] @ rotation, latent_features[:, 0] > 0


def compute_test_error(L, train, test):
    knn = KNeighborsClassifier(3).fit(train[0] @ L.T, train[1])
    return 1 - knn.score(test[0] @ L.T, test[1])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_components": 2}])
def test_evolution_improves_test_error_over_first_generation(options, rng):
    train_data, test_data = make_oblique_data(rng), make_oblique_data(rng, 2000)
    generations = []
    metric = make_island_metric(**options).fit(*train_data, callback=generations.append)
    assert compute_test_error(generations[0].best, train_data, test_data) > 0.25
    assert compute_test_error(metric.components_, train_data, test_data) < 0.06
    np.testing.assert_array_equal(generations[-1].best, metric.components_)


def test_default_evolution_improves_test_error_over_initial_metric(rng):
    """The classes form a checkerboard on two oblique directions, which initializers fit poorly."""

    def make_checkerboard(n):
        X, _ = make_oblique_data(rng, n)
        return X, np.sin(3 * (X[:, 0] + X[:, 1])) * (X[:, 2] - X[:, 3]) > 0

    train_data, test_data = make_checkerboard(1000), make_checkerboard(3000)
    generations = []
    metric = EvoMetric(n_references=0).fit(*train_data, callback=generations.append)
    initial_error = compute_test_error(generations[0].best, train_data, test_data)
    assert compute_test_error(metric.components_, train_data, test_data) < 0.8 * initial_error


@pytest.mark.slow
def test_low_rank_metric_has_lower_test_error_than_lda():
    X, y = load_digits(return_X_y=True)
    train_data, test_data = (X[::2], y[::2]), (X[1::2], y[1::2])
    lda_components = LinearDiscriminantAnalysis().fit(*train_data).scalings_[:, :2].T
    L = EvoMetric(n_components=2, n_references=0).fit(*train_data).components_
    assert compute_test_error(L, train_data, test_data) < 0.85 * compute_test_error(
        lda_components, train_data, test_data
    )


def test_average_metrics_equals_mean_of_square_roots(rng):
    Ls = [rng.normal(size=(5, 5)) for _ in range(3)]
    mean_square_root = np.mean([sqrtm(L.T @ L) for L in Ls], axis=0)
    average_metric = average_metrics(Ls)
    np.testing.assert_allclose(
        average_metric.T @ average_metric, mean_square_root @ mean_square_root, atol=1e-9
    )


@pytest.mark.slow
def test_tournament_selection_outperforms_random_selection(rng):
    train_data, test_data = make_xor_dataset(rng), make_xor_dataset(rng)
    tournament_error, random_error = (
        compute_test_error(
            make_island_metric(selection=name).fit(*train_data).components_, train_data, test_data
        )
        for name in ("tournament", "random")
    )
    assert tournament_error < 0.6 * random_error


@pytest.mark.parametrize("options", [{"diagonal": True}, {"p": 1}, {"p": 3}])
def test_metric_weights_informative_features(options, rng):
    weights = (
        make_island_metric(n_generations=40, **options)
        .fit(*make_xor_dataset(rng))
        .components_.diagonal()
        ** 2
    )
    assert weights[:2].sum() > 0.9 * weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["guided", "islands"])
def test_validation_error_stays_at_chance_on_random_labels(preset, rng):
    X, y = rng.normal(size=(300, 20)), rng.permutation(300) % 2
    metric = make_island_metric(preset=preset).fit(X, y)
    first_row, last_row = metric.history_.iloc[0], metric.history_.iloc[-1]
    assert last_row["best"] < 0.8 * first_row["best"]
    assert last_row["validation"] == pytest.approx(0.5, abs=0.1)  # 3 standard deviations.


def test_validation_error_decreases_on_informative_data(rng):
    validation_errors = make_island_metric().fit(*make_oblique_data(rng)).history_["validation"]
    assert validation_errors.iloc[-1] < 0.15 < 0.25 < validation_errors.iloc[0]


@pytest.mark.slow
def test_balanced_increases_weight_of_minority_class_feature(rng):
    X = rng.normal(size=(900, 6))
    y = np.where(X[:, 2] > 1.8, 2, X[:, 0] * X[:, 1] > 0)
    weights = [
        (make_island_metric(balanced=is_balanced, diagonal=True).fit(X, y).components_ ** 2).sum(
            axis=0
        )
        for is_balanced in (False, True)
    ]
    unbalanced_fraction, balanced_fraction = (w[2] / w.sum() for w in weights)
    assert balanced_fraction > 1.5 * unbalanced_fraction


def test_resumed_run_equals_uninterrupted_run(rng):
    X, y = make_oblique_data(rng, 2400)  # Enough rows to trigger subsampling.
    checkpoints = []
    interrupted_metric = make_island_metric(n_generations=13, population_size=8)
    interrupted_metric.fit(
        X, y, callback=lambda generation: checkpoints.append(serialize_state(generation.state))
    )
    resumed_metric = make_island_metric(n_generations=25, population_size=8).fit(
        X, y, resume=deserialize_state(checkpoints[-1])
    )
    uninterrupted_metric = make_island_metric(n_generations=25, population_size=8).fit(X, y)
    pd.testing.assert_frame_equal(resumed_metric.history_, uninterrupted_metric.history_)
    np.testing.assert_array_equal(resumed_metric.components_, uninterrupted_metric.components_)


@pytest.mark.parametrize(
    ("options", "column", "value"),
    [
        ({"max_evaluations": 317}, "evaluations", 317),
        ({"max_evaluations": 43}, "evaluations", 43),
        ({"max_time": 0}, "generation", 0),
        ({"tol": 0.01, "mutation_strength": 0}, "converged", 1),
    ],
)
def test_stopping_rule_ends_run_at_limit(options, column, value, wine):
    metric = make_island_metric(**options).fit(*wine)
    assert metric.stopped_by_ == next(iter(options))
    assert metric.history_[column].iloc[-1] == value


@pytest.mark.slow
def test_elitism_lowers_error_under_random_selection(rng):
    train_data, test_data = make_xor_dataset(rng), make_xor_dataset(rng)
    error_with_elites, error_without_elites = (
        compute_test_error(
            make_island_metric(selection="random", n_elites=n).fit(*train_data).components_,
            train_data,
            test_data,
        )
        for n in (4, 0)
    )
    assert error_with_elites < 0.6 * error_without_elites


def test_early_stopping_counts_generations_since_best_fitness(wine):
    metric = make_island_metric(patience=5).fit(*wine)
    assert metric.stopped_by_ == "patience"
    assert metric.history_["fitness"].idxmin() == len(metric.history_) - 6


@pytest.mark.parametrize("n_islands", [1, 7])
def test_population_size_applies_per_island(n_islands, wine):
    metric = make_island_metric(n_islands=n_islands, population_size=6, n_generations=2).fit(*wine)
    assert metric.n_evaluations_ == n_islands * 3 * 6


def test_islands_reject_budget_below_island_count(wine):
    with pytest.raises(ValueError, match="at least n_islands=5"):
        EvoMetric(preset="islands", max_evaluations=3, population_size=2).fit(*wine)


def test_compressed_rows_keep_their_covariance(rng):
    U = 5 + rng.normal(size=(100, 4)) @ rng.normal(size=(4, 4))
    assert len(compress_rows(U)) == 8
    np.testing.assert_allclose(np.cov(compress_rows(U).T, ddof=0), np.cov(U.T, ddof=0))
