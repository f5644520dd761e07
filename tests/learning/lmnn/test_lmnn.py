import warnings

import numpy as np
import pytest
from reference import compute_numerical_gradient
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis

from evometric import LMNN, MultiMetricLMNN, load, loo_error, save
from evometric.estimators.baselines import NCA
from evometric.exceptions import ParameterError
from evometric.learning.objectives import large_margin
from evometric.learning.objectives.large_margin import LargeMarginLoss, find_target_neighbors


def compute_exact_loss(Ls, U, y, target_neighbors, metric_indices, weights, push_weight=0.5):
    """Return the LMNN loss by brute force over all triplets."""
    D = np.choose(metric_indices[None, :], [cdist(U @ L.T, U @ L.T, "sqeuclidean") for L in Ls])
    target_distances = np.take_along_axis(D, target_neighbors, 1)
    hinge_losses = (
        np.maximum(0, 1 + target_distances[:, :, None] - D[:, None, :])
        * (y[:, None] != y)[:, None, :]
    )
    pull, push = target_distances.sum(axis=1), hinge_losses.sum(axis=(1, 2))
    return 2 * weights @ ((1 - push_weight) * pull + push_weight * push) / len(U)


@pytest.mark.parametrize(("n_metrics", "push_weight"), [(1, 0.5), (3, 0.5), (1, 0.1), (3, 0.7)])
def test_lmnn_loss_and_gradient_match_brute_force(n_metrics, push_weight, rng):
    U, y, Ls = rng.normal(size=(60, 4)), np.arange(60) % 3, rng.normal(size=(n_metrics, 2, 4))
    loss_arguments = (
        U,
        y,
        find_target_neighbors(U, y, 2),
        y % n_metrics,
        rng.uniform(0.2, 2, 60),
        push_weight,
    )
    margin_loss = LargeMarginLoss(*loss_arguments)
    for _ in range(4):
        margin_loss.extend_working_set(Ls)
    loss, gradient = margin_loss(Ls)
    assert loss == pytest.approx(compute_exact_loss(Ls, *loss_arguments), rel=1e-5)
    np.testing.assert_allclose(
        gradient,
        compute_numerical_gradient(lambda x: compute_exact_loss(x, *loss_arguments), Ls, 1e-7),
        atol=2e-3,
    )


def test_subsampled_working_set_approximates_exact_loss(monkeypatch, rng):
    monkeypatch.setattr(large_margin, "MIN_PAIRS_TO_SUBSAMPLE", 1)
    monkeypatch.setattr(large_margin, "PAIRS_PER_ENTRY", 2000)
    U, y, Ls = rng.normal(size=(900, 4)), np.arange(900) % 30, np.eye(4)[None]
    loss_arguments = (U, y, find_target_neighbors(U, y, 3), 0 * y, np.ones(900))
    margin_loss = LargeMarginLoss(*loss_arguments)
    for _ in range(8):
        margin_loss.extend_working_set(Ls)
    assert len(margin_loss.working_set) < 40_000
    assert np.count_nonzero(margin_loss.search.sampling_weights) < 300
    assert margin_loss(Ls)[0] == pytest.approx(compute_exact_loss(Ls, *loss_arguments), rel=0.25)


def test_pruning_distant_impostors_preserves_loss(monkeypatch, rng):
    monkeypatch.setattr(large_margin, "MIN_PAIRS_TO_SUBSAMPLE", 1)
    U, y, Ls = rng.normal(size=(60, 4)), np.arange(60) % 3, np.eye(4)[None]
    loss_arguments = (U, y, find_target_neighbors(U, y, 2), 0 * y, np.ones(60))
    margin_loss = LargeMarginLoss(*loss_arguments)
    for _ in range(4):
        margin_loss.extend_working_set(Ls / 100)
    assert len(margin_loss.working_set) == 60 * 40
    margin_loss.extend_working_set(Ls)
    assert len(margin_loss.working_set) < 60 * 20
    assert margin_loss(Ls)[0] == pytest.approx(compute_exact_loss(Ls, *loss_arguments), rel=1e-5)


def test_lmnn_reaches_linear_program_optimum(rng):
    """The loss is convex in M, and in the plane M is a sum of projections onto directions."""
    y = np.arange(24) % 2
    U = rng.normal(size=(24, 2)) + np.outer(y, [1.5, 1])
    U = (U - U.mean(axis=0)) / U.std(axis=0)
    target_neighbors, angles = (
        find_target_neighbors(U, y, 2),
        np.linspace(0, np.pi, 180, endpoint=False),
    )
    squared_projections = ((U[:, None] - U) @ [np.cos(angles), np.sin(angles)]) ** 2
    pairs = [(i, j) for i in range(24) for j in target_neighbors[i]]
    triplet_constraints = np.array(
        [
            squared_projections[i, j] - squared_projections[i, m]
            for i, j in pairs
            for m in np.flatnonzero(y != y[i])
        ]
    )
    objective_coefficients = np.r_[
        sum(squared_projections[pair] for pair in pairs), np.ones(len(triplet_constraints))
    ]
    optimal_loss = linprog(
        objective_coefficients,
        np.hstack([triplet_constraints, -np.eye(len(triplet_constraints))]),
        -np.ones(len(triplet_constraints)),
    ).fun
    L = LMNN(2, tol=1e-6, max_iter=500).fit(U, y).components_
    assert 24 * compute_exact_loss(
        [L], U, y, target_neighbors, 0 * y, np.ones(24)
    ) == pytest.approx(optimal_loss, rel=2e-3)


def test_lmnn_learns_low_rank_metric(wine):
    X, y = wine
    L = LMNN(n_components=2).fit(X, y).components_
    assert L.shape == (2, 13)
    assert loo_error(X, y, L) < 0.02


def test_per_class_metrics_outperform_single_metric(rng):
    y = np.arange(900) % 3
    X = rng.normal(size=(900, 9)) * np.where(np.arange(9) // 3 == y[:, None], 0.15, 1)
    Z = LMNN().fit(X[:300], y[:300]).transform(X)
    single_metric_accuracy = KNeighborsClassifier(3).fit(Z[:300], y[:300]).score(Z[300:], y[300:])
    assert (
        MultiMetricLMNN().fit(X[:300], y[:300]).score(X[300:], y[300:])
        > single_metric_accuracy + 0.03
    )


@pytest.mark.parametrize("estimator_class", [LMNN, MultiMetricLMNN])
@pytest.mark.parametrize("n_duplicates", [4, 12])
def test_lmnn_learns_from_duplicated_rows(estimator_class, n_duplicates, rng):
    X = rng.normal(size=(150, 8))
    y = (X[:, 0] + X[:, 1] > 0).astype(int)
    L = (
        estimator_class()
        .fit(np.repeat(X, n_duplicates, axis=0), np.repeat(y, n_duplicates))
        .components_
    )
    weights = (L.reshape(-1, 8) ** 2).sum(axis=0)
    assert weights[:2].mean() > 2 * weights[2:].mean()


def test_lmnn_invariances_reduce_error_under_drift(rng):
    """The test rows drift along the direction that best separates the training classes."""
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 4)) + np.outer(y, [6, 4, 0, 0])
    drift = np.array([8.0, 0, 0, 0])
    Q = X[200:] + rng.normal(size=(200, 1)) * drift

    def compute_test_error(lmnn):
        knn = KNeighborsClassifier(3).fit(lmnn.fit_transform(X[:200], y[:200]), y[:200])
        return 1 - knn.score(lmnn.transform(Q), y[200:])

    invariant_lmnn = LMNN(invariances=lambda rows: np.tile(drift, (len(rows), 1, 1)))
    assert compute_test_error(invariant_lmnn) < 0.08 < 0.2 < compute_test_error(LMNN())


def test_image_lmnn_is_scale_invariant_and_low_rank(rng):
    X, y = load_digits(return_X_y=True)
    X = np.pad(X.reshape(-1, 8, 8), ((0, 0), (2, 2), (2, 2))).reshape(-1, 144)
    L, L_scaled = (
        LMNN(invariances=(12, 12)).fit(X[:300] * n, y[:300]).components_ for n in (1, 64)
    )
    assert L.shape == (100, 144)
    np.testing.assert_allclose(L, L_scaled * 64)
    L_baseline = LMNN().fit(X[:300], y[:300]).components_
    assert loo_error(X[300:], y[300:], L) < loo_error(X[300:], y[300:], L_baseline)


@pytest.mark.parametrize(
    ("invariances", "message"),
    [
        ((4, 4), "16 pixels, but X has 13"),
        (lambda rows: rows[:, :2], r"shape \(178, n_tangents, 13\)"),
        (lambda rows: rows * np.nan, "finite"),
        (lambda rows: "text", "numeric array"),
        ("shift", "invariances='shift' is not valid"),
    ],
)
def test_lmnn_rejects_invalid_invariances(invariances, message, wine):
    with pytest.raises(ValueError, match=message):
        LMNN(invariances=invariances).fit(*wine)


@pytest.mark.parametrize("estimator_class", [LMNN, MultiMetricLMNN])
def test_fit_minimizes_loss_of_its_push_weight(estimator_class, rng):
    y = np.arange(90) % 3
    X = rng.normal(size=(90, 3)) + 2 * np.eye(3)[y]
    push_weights = (0.05, 0.5, 0.95)
    losses = []
    for push_weight in push_weights:
        options = {"push_weight": push_weight, "tol": 1e-4, "standardize": False}
        Ls = estimator_class(**options).fit(X, y).components_.reshape(-1, 3, 3)
        # MultiMetricLMNN selects its target neighbors under the global metric.
        Z = X if estimator_class is LMNN else LMNN(**options).fit_transform(X, y)
        distances = np.where((y[:, None] == y) & ~np.eye(90, dtype=bool), cdist(Z, Z), np.inf)
        arguments = (X, y, distances.argsort()[:, :3], y % len(Ls), np.ones(90))
        losses.append([compute_exact_loss(Ls, *arguments, weight) for weight in push_weights])
    assert np.argmin(losses, axis=0).tolist() == [0, 1, 2]


@pytest.mark.parametrize("push_weight", [0, 1.5, np.nan])
def test_push_weight_out_of_range_is_rejected(push_weight, wine):
    with pytest.raises(ParameterError, match="push_weight"):
        LMNN(push_weight=push_weight).fit(*wine)


@pytest.mark.parametrize("estimator_class", [LMNN, MultiMetricLMNN, NCA])
@pytest.mark.parametrize(("max_iter", "expected"), [(2, False), (500, True)])
def test_converged_is_reported_and_stored(estimator_class, max_iter, expected, tmp_path):
    model = estimator_class(max_iter=max_iter).fit(*load_iris(return_X_y=True))
    save(model, tmp_path / "model.evo")
    assert model.converged_ is load(tmp_path / "model.evo").converged_ is expected


def test_nca_converged_agrees_with_scikit_learn_at_iteration_limit():
    X, y = (array[::3] for array in load_iris(return_X_y=True))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    n_iter = NeighborhoodComponentsAnalysis(tol=0.01).fit(X, y).n_iter_
    outcomes = set()
    for max_iter in range(n_iter - 2, n_iter + 2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            NeighborhoodComponentsAnalysis(max_iter=max_iter, tol=0.01, verbose=1).fit(X, y)
        expected = not any(warning.category is ConvergenceWarning for warning in caught)
        assert NCA(max_iter=max_iter, tol=0.01, standardize=False).fit(X, y).converged_ is expected
        outcomes.add(expected)
    assert outcomes == {False, True}
