import numpy as np
import pytest
from reference import SMALL_BUDGET, make_xor_dataset
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from evometric import EvoKNNClassifier, EvoKNNRegressor, load, save


def make_heteroscedastic_data(rng, n):
    """Return regression data whose noise is five times as large where column 1 is positive."""
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + X[:, 1] + np.where(X[:, 1] > 0, 1, 0.2) * rng.normal(size=n)


@pytest.mark.slow
def test_probabilities_approach_optimal_log_loss(rng):
    X = rng.normal(size=(5000, 5))
    true_probabilities = expit(2 * X[:, 0] - 2)
    y = rng.random(5000) < true_probabilities
    probabilities = EvoKNNClassifier().fit(X[:1000], y[:1000]).predict_proba(X[1000:])[:, 1]
    assert log_loss(y[1000:], probabilities) < 1.05 * log_loss(y[1000:], true_probabilities[1000:])


@pytest.mark.slow
def test_probabilities_equal_class_priors_on_noise(rng):
    X, y = rng.normal(size=(600, 8)), rng.permutation(600) < 120
    probabilities = EvoKNNClassifier().fit(X, y).predict_proba(rng.normal(size=(300, 8)))[:, 1]
    assert np.abs(probabilities - 0.2).mean() < 0.05


def test_probabilities_exclude_zero_and_one(rng):
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 2)) + 100 * y[:, None]
    probabilities = EvoKNNClassifier(**SMALL_BUDGET).fit(X, y).predict_proba(X)
    assert 1e-3 < probabilities.min() < 0.95 < probabilities.max() < 0.999


@pytest.mark.slow
@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_have_nominal_coverage_and_widen_with_noise(coverage, rng, tmp_path):
    (X, y), (Q, y_test) = make_heteroscedastic_data(rng, 1000), make_heteroscedastic_data(rng, 3000)
    save(EvoKNNRegressor(**SMALL_BUDGET).fit(X, y), tmp_path / "model")
    lower_bounds, upper_bounds = load(tmp_path / "model").predict_interval(Q, coverage).T
    assert np.mean((lower_bounds <= y_test) & (y_test <= upper_bounds)) == pytest.approx(
        coverage, abs=0.04
    )
    assert (upper_bounds - lower_bounds)[Q[:, 1] > 0.5].mean() > 1.5 * (
        upper_bounds - lower_bounds
    )[Q[:, 1] < -0.5].mean()


@pytest.mark.parametrize(("coverage", "message"), [(90, "less than 1"), (0.99, "at most 0.9677")])
def test_predict_interval_rejects_unattainable_coverage(coverage, message, rng):
    X, y = make_heteroscedastic_data(rng, 30)
    with pytest.raises(ValueError, match=message):
        EvoKNNRegressor(**SMALL_BUDGET).fit(X, y).predict_interval(X, coverage)


def test_neighbor_weights_reproduce_regression_prediction(rng):
    (X, y), (Q, _) = make_heteroscedastic_data(rng, 300), make_heteroscedastic_data(rng, 50)
    model = EvoKNNRegressor(**SMALL_BUDGET).fit(X, y)
    ids, weights = model.voters(Q)
    np.testing.assert_allclose((y[ids] * weights).sum(axis=1), model.predict(Q), atol=1e-4)
    for row_ids, row_weights in zip(ids, weights, strict=True):
        valid_ids = row_ids[row_ids >= 0]
        assert len(set(valid_ids)) == len(valid_ids)
        assert (np.diff(row_weights[: len(valid_ids)]) <= 0).all()


def test_class_probability_is_monotonic_in_neighbor_weight(rng):
    (X, y), (Q, _) = make_xor_dataset(rng), make_xor_dataset(rng)
    model = EvoKNNClassifier(**SMALL_BUDGET).fit(X, y)
    ids, weights = model.voters(Q)
    votes = (weights * (y[ids] == model.classes_[1])).sum(axis=1)
    assert weights.sum(axis=1) == pytest.approx(1)
    assert np.diff(model.predict_proba(Q)[np.argsort(votes), 1]).min() > -1e-5


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"distance": "tangent", "image_shape": (8, 8)}])
def test_added_rows_can_introduce_new_class(options, tmp_path):
    X, y = load_digits(return_X_y=True)
    X, y, Q, y_test = X[:600], y[:600], X[600:900], y[600:900]
    model = EvoKNNClassifier(**SMALL_BUDGET, **options).fit(X[y != 4], y[y != 4])
    save(model.add(X[y == 4], y[y == 4]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert list(model.classes_) == list(range(10))
    assert np.mean(model.predict(Q[y_test == 4]) == 4) > 0.7
    assert model.voters(X[y == 4][:1])[0][0, 0] == np.count_nonzero(y != 4)


def test_added_rows_extend_regressor_range(rng):
    X = rng.uniform(0, 10, (400, 2))
    y, is_initial = 3 * X[:, 0], X[:, 0] < 5
    model = EvoKNNRegressor(**SMALL_BUDGET).fit(X[is_initial], y[is_initial])
    assert model.add(X[~is_initial], y[~is_initial]).predict([[8, 5]]) == pytest.approx(24, abs=1.5)


def test_add_rejects_labels_of_different_type(wine):
    X, y = wine
    model = EvoKNNClassifier(**SMALL_BUDGET).fit(X, y)
    with pytest.raises(ValueError, match="Convert y"):
        model.add(X[:2], ["0", "1"])
    assert list(model.classes_) == [0, 1, 2]


@pytest.mark.slow
def test_intervals_cover_with_few_training_rows():
    coverages = []
    for seed in range(102, 160, 3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(360, 8))
        y = X[:, 0] + 0.5 * X[:, 1] + rng.normal(size=360)
        lower_bounds, upper_bounds = (
            EvoKNNRegressor(n_jobs=1).fit(X[:60], y[:60]).predict_interval(X[60:]).T
        )
        coverages.append(np.mean((lower_bounds <= y[60:]) & (y[60:] <= upper_bounds)))
    assert 0.88 <= np.mean(coverages) <= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("label", [0, 2])
@pytest.mark.parametrize("seed", range(4))
def test_added_cluster_is_predicted_when_fitted_classes_overlap(label, seed, tmp_path):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(300, 4)), (rng.random(300) < 0.7).astype(int)
    cluster_rows = rng.normal(9, 1, (80, 4))
    model = EvoKNNClassifier(**SMALL_BUDGET).fit(X, y)
    initial_probabilities = model.predict_proba(X)
    save(model.add(cluster_rows[:40], [label] * 40), tmp_path / "model")
    model = load(tmp_path / "model")
    assert np.mean(model.predict(cluster_rows[40:]) == label) > 0.9
    assert np.abs(model.predict_proba(X)[:, :2] - initial_probabilities).mean() < 0.05
