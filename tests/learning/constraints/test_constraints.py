import numpy as np
import pandas as pd
import pytest
from reference import SMALL_BUDGET, compute_numerical_gradient
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from evometric import PairMetric, TripletMetric, load, load_run, loo_error, run_experiment, save
from evometric.learning.constraints.initializers import infer_classes
from evometric.learning.constraints.links import Links
from evometric.learning.constraints.sampling import sample_pairs, sample_triplets
from evometric.learning.constraints.threshold import find_best_threshold
from evometric.learning.objectives.constraint_ranking import compute_smooth_error


def make_noisy_classes(rng, n=2000):
    """Return four classes that differ in two of ten columns with very different scales."""
    y = np.arange(n) % 4
    X = rng.normal(size=(n, 10))
    X[:, :2] += 4 * np.column_stack([y % 2, y // 2])
    return X * np.geomspace(1e-3, 1e3, 10), y


@pytest.mark.parametrize("are_triplets", [True, False])
def test_smooth_error_gradient_matches_finite_differences(are_triplets, rng):
    links = Links(np.zeros((30, 2), int), np.arange(30) < 15, are_triplets)
    squared_distances = rng.uniform(0.1, 3, 30)
    expected = compute_numerical_gradient(
        lambda x: compute_smooth_error(x, links)[0], squared_distances, 1e-6
    )
    np.testing.assert_allclose(
        compute_smooth_error(squared_distances, links)[1], expected, atol=1e-7
    )


def test_best_threshold_maximizes_accuracy(rng):
    for _ in range(50):
        distances, is_match = rng.integers(1, 9, 12) / 2, rng.random(12) < 0.5
        accuracies = [np.mean((distances <= t) == is_match) for t in np.arange(0, 5, 0.25)]
        threshold = find_best_threshold(distances, is_match)
        assert np.mean((distances <= threshold) == is_match) == max(accuracies)


def test_sampled_constraints_match_labels(rng):
    y = np.array(list("abacbbad"))
    anchors, positives, negatives = sample_triplets(y, 500, rng).T
    assert (y[anchors] == y[positives]).all()
    assert (anchors != positives).all()
    assert (y[anchors] != y[negatives]).all()
    assert set(negatives) == set(range(8))
    pair_indices, signs = sample_pairs(y, 100, rng)
    assert list(y[pair_indices[:, 0]] == y[pair_indices[:, 1]]) == list(signs == 1)


def test_infer_classes_excludes_component_with_far_link():
    near_edges = [(i, i + 1) for i in (*range(9), *range(10, 19), 20)]
    links = Links(np.array([*near_edges, (0, 10), (11, 15)]), np.arange(21) < 19, False)
    assert list(infer_classes(22, links) >= 0) == [True] * 10 + [False] * 12


@pytest.mark.parametrize("mislabeled_fraction", [0, 0.15])
def test_pair_metric_learns_metric_and_threshold(mislabeled_fraction, rng):
    X, y = make_noisy_classes(rng)
    pair_indices, signs = sample_pairs(y[:1000], 600, rng)
    metric = PairMetric().fit(
        X[pair_indices], np.where(rng.random(600) < mislabeled_fraction, -signs, signs)
    )
    X, y = X[1000:], y[1000:]
    learned_error, baseline_error = loo_error(
        X, y, [metric.components_, np.diag(1 / X.std(axis=0))]
    )
    assert learned_error < 0.6 * baseline_error
    pair_indices, signs = sample_pairs(y, 1000, rng)
    distances = np.linalg.norm(np.subtract(*metric.transform(X)[pair_indices.T]), axis=1)
    np.testing.assert_allclose(metric.pair_score(X[pair_indices]), -distances)
    np.testing.assert_allclose(metric.decision_function(X[pair_indices]), -distances)
    assert metric.score(X[pair_indices], signs) == pytest.approx(roc_auc_score(signs, -distances))
    accuracy = np.mean(metric.predict(X[pair_indices]) == signs)
    calibrated_accuracy = np.mean(
        metric.calibrate_threshold(X[pair_indices], signs).predict(X[pair_indices]) == signs
    )
    assert 0.75 < calibrated_accuracy - 0.03 < accuracy <= calibrated_accuracy
    assert (metric.set_threshold(0).predict(X[pair_indices]) == -1).all()


def test_triplet_metric_learns_latent_distance_without_classes(rng):
    triplets = rng.normal(size=(1500, 3, 8))
    latent_triplets = triplets @ rng.normal(size=(8, 2))
    first_distances, second_distances = np.linalg.norm(
        latent_triplets[:, 1:] - latent_triplets[:, :1], axis=2
    ).T
    triplets[first_distances > second_distances] = triplets[first_distances > second_distances][
        :, [0, 2, 1]
    ]
    metric = TripletMetric(n_components=2).fit(triplets[:1000])
    assert metric.score(triplets[1000:]) > 0.85
    swapped_triplets = triplets[:, [0, 2, 1]]
    assert (metric.predict(swapped_triplets) == -metric.predict(triplets)).all()


def test_preprocessor_ids_give_same_metric_as_rows(wine, tmp_path, rng):
    X, y = wine
    pair_indices, signs = sample_pairs(y, 200, rng)
    expected = PairMetric(**SMALL_BUDGET, n_jobs=1).fit(X[pair_indices], signs)
    for preprocessor in (X, lambda ids: X[ids]):
        metric = PairMetric(preprocessor=preprocessor, **SMALL_BUDGET).fit(pair_indices, signs)
        np.testing.assert_array_equal(
            metric.pair_distance(pair_indices), expected.pair_distance(X[pair_indices])
        )
        np.testing.assert_array_equal(metric.transform([3, 4]), expected.transform(X[3:5]))
    save(metric, tmp_path / "pairs.evo")
    with pytest.raises(ValueError, match="Set it again"):
        load(tmp_path / "pairs.evo").predict(pair_indices)
    with pytest.raises(ValueError, match="non-default index"):
        PairMetric(preprocessor=pd.DataFrame(X)[::-1]).fit(pair_indices, signs)
    with pytest.raises(ValueError, match="from 0 to 177"):
        PairMetric(preprocessor=X).fit(pair_indices - 1, signs)
    assert (
        cross_val_score(PairMetric(preprocessor=X, **SMALL_BUDGET), pair_indices, signs, cv=2).min()
        > 0.9
    )


@pytest.mark.parametrize(
    ("shape", "signs", "message"),
    [
        ((4, 3, 2), [1, -1, 1, -1], r"shape \(n, 2, n_features\)"),
        ((4, 2), [1, -1, 1, -1], r"shape \(n, 2, n_features\)"),
        ((4, 2, 3), [1, -1], "one sign for each"),
        ((4, 2, 3), [1, 0, 1, 0], "np.where"),
        ((4, 2, 3), ["a", "b", "a", "b"], "must be 1 where"),
        ((4, 2, 3), [1, 1, 1, 1], "All the pairs match"),
        ((4, 2, 3), [-1, -1, -1, -1], "All the pairs differ"),
    ],
)
def test_pair_metric_rejects_invalid_pairs(shape, signs, message, rng):
    with pytest.raises(ValueError, match=message):
        PairMetric().fit(rng.normal(size=shape), signs)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3, 40])
@pytest.mark.parametrize("d", [1, 4])
def test_metric_is_finite_with_contradictions_and_duplicates(n, d, rng):
    pairs = rng.normal(size=(n, 2, d))
    contradictory_pairs = np.vstack([pairs, pairs]), np.repeat([1, -1], n)
    for metric in (
        PairMetric().fit(*contradictory_pairs),
        PairMetric().fit(contradictory_pairs[0][:, [0, 0]], contradictory_pairs[1]),
        TripletMetric().fit(pairs[:, [0, 1, 1]]),
    ):
        assert np.isfinite(metric.components_).all()
        assert n == 1 or (metric.pair_distance(pairs) > 0).all()  # A single row has no variance.


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["pairs", "triplets"])
def test_constraint_study_compares_selection_strategies(estimator, tmp_path, disable_figures):
    strategies = ["roulette", "sus", "tournament", "rank", "truncation"]
    config = {"data": "wine", "estimator": estimator, "n_constraints": 150, "selection": strategies}
    results = run_experiment(config | SMALL_BUDGET | {"seeds": 1, "output": tmp_path, "n_jobs": 1})
    assert list(results["method"]) == [*strategies, "euclidean", "lmnn"]
    assert (results["test_error"] < 0.12).all()
    models = [load_run(tmp_path, method=name).model for name in strategies]
    assert len({model.components_.tobytes() for model in models}) > 1


def test_threshold_can_reject_identical_rows(tmp_path, rng):
    pairs = rng.normal(size=(40, 2, 3))
    metric = PairMetric(**SMALL_BUDGET).fit(pairs, np.tile([1, -1], 20))
    pairs[:39, 1] = pairs[:39, 0]
    save(metric.calibrate_threshold(pairs, np.r_[[-1] * 39, 1]), tmp_path / "model")
    assert (load(tmp_path / "model").predict(pairs) == -1).all()


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_saved_metric_holds_no_preprocessor_rows(convert, tmp_path, rng):
    X, ids = rng.normal(size=(5000, 3)), rng.integers(5000, size=(40, 2))
    metric = PairMetric(preprocessor=convert(X), **SMALL_BUDGET).fit(ids, np.tile([1, -1], 20))
    save(metric, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < X.nbytes / 10
    loaded_metric = load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"set_params\(preprocessor="):
        loaded_metric.predict(ids)
    np.testing.assert_array_equal(
        loaded_metric.set_params(preprocessor=X).predict(ids), metric.predict(ids)
    )
