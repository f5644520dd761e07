"""The initial metrics: the results of all initializers on one set of rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.linear_algebra import (
    compute_feature_weights,
    compute_matrix_power,
    compute_principal_axes,
    project,
)
from evometric.data.target import Target
from evometric.kernels import threads
from evometric.learning.initialization.initializers import Initializer, fit_initializer
from evometric.learning.initialization.warp import Warp, fit_thresholds, fit_warp
from evometric.learning.metric_form import MetricForm

MIN_FIT_ROWS = 3  # With fewer rows, every initial metric is the identity.
# Each warp also returns feature weights, which form one more initial metric.
WARP_FITTERS = {"warp weights": fit_warp, "threshold weights": fit_thresholds}


@dataclass(frozen=True)
class InitialMetrics:
    """Fitted metrics on a common set of features.

    Attributes
    ----------
    basis : projects wide rows onto their features. If None, the features are the columns.
    names : the name of each metric.
    matrices : each metric's M, or M's diagonal, scaled to give the rows a variance of 1.
    covariance_root : the square root of the features' covariance; None for diagonal metrics.
    warps : one `Warp` per entry of WARP_FITTERS if `fit_warps` was set, and otherwise empty.
    """

    basis: Array | None
    names: list[str]
    matrices: Array
    covariance_root: Array | None
    warps: list[Warp]

    @classmethod
    def fit(
        cls,
        U: Array,
        target: Target,
        initializers: Mapping[str, Initializer],
        form: MetricForm,
        fit_warps: bool,
    ) -> "InitialMetrics":
        n_features = form.get_feature_count(U.shape[1])
        basis = (
            None if n_features == U.shape[1] else compute_informative_axes(U, target, n_features)
        )
        features = project(U, basis)
        if form.diagonal:
            covariance = features.var(axis=0)
        else:
            covariance = np.atleast_2d(np.cov(features.T, ddof=0))

        def fit_matrix(initializer: Initializer) -> Array:
            L = (
                fit_initializer(initializer, features, target, basis)
                if len(U) >= MIN_FIT_ROWS
                else np.ones(n_features)
            )
            return _to_normalized_matrix(L, covariance)

        metric_matrices = dict(
            zip(initializers, threads.parallel_map(fit_matrix, initializers.values()), strict=True)
        )
        covariance_root = None
        if not form.diagonal:
            covariance_root = compute_matrix_power(covariance + 1e-3 * np.eye(n_features), 0.5)
        warps = []
        for name, fit_curves in WARP_FITTERS.items() if fit_warps else ():
            warp, weights = fit_curves(features, target)
            warps.append(warp)
            metric_matrices[name] = _to_normalized_matrix(weights, covariance)
        return cls(
            basis,
            list(metric_matrices),
            np.array(list(metric_matrices.values())),
            covariance_root,
            warps,
        )

    @property
    def diagonals(self) -> Array:
        """The diagonal of each M, with the shape (metrics, features)."""
        return self.matrices if self.matrices.ndim == 2 else self.matrices.diagonal(0, 1, 2)

    @cached_property
    def symmetric_factors(self) -> list[Array]:
        """The symmetric L of each metric, or its diagonal."""
        return [np.sqrt(M) if M.ndim == 1 else compute_matrix_power(M, 0.5) for M in self.matrices]

    def compute_mean_metric(self, weights: Array | None = None) -> Array:
        """Return the weighted mean of `symmetric_factors`, as an L for the features."""
        return np.asarray(np.average(self.symmetric_factors, axis=0, weights=weights))

    def extract_features(self, U: Array) -> Array:
        return project(U, self.basis)

    def apply_warps(self, features: Array) -> list[Array]:
        return [warp(features) for warp in self.warps]


def _to_normalized_matrix(L: Array, covariance: Array) -> Array:
    """Return M, scaled to unit variance. A degenerate L is replaced by the identity.

    If `covariance` is only a diagonal, so is M.
    """
    for candidate_metric in (L, np.ones(len(covariance))):
        if covariance.ndim == 1:
            M = compute_feature_weights(candidate_metric)
        else:
            M = (
                np.diag(candidate_metric**2)
                if candidate_metric.ndim == 1
                else candidate_metric.T @ candidate_metric
            )
        total_variance = (M * covariance).sum()
        if 1e-100 < total_variance < np.inf:
            return np.asarray(M / total_variance)
    return np.asarray(M)


def compute_informative_axes(U: Array, target: Target, n_axes: int) -> Array:
    """Return principal axes, after weighting each column by the std of its class means."""
    weights = target.compute_class_means(U).std(axis=0) + 1e-9
    basis = compute_principal_axes(U * weights, n_axes) * weights
    rms_std = np.sqrt((U @ basis.T).var(axis=0).mean())
    return np.asarray(basis / (rms_std or 1.0))
