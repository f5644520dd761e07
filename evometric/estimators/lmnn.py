"""`LMNN` and `MultiMetricLMNN`: the large-margin baselines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy.sparse import issparse

from evometric.arrays import Array
from evometric.data.basis import Basis
from evometric.data.global_scaling import GlobalScaler
from evometric.data.linear_algebra import compute_principal_axes
from evometric.data.scaling import ColumnScaler, Scaler
from evometric.data.target import ClassificationTarget
from evometric.estimators.base import Estimator
from evometric.estimators.docstrings import expand_docstring
from evometric.estimators.knn_predictor import KNNClassifier
from evometric.estimators.linear import LinearMetric
from evometric.estimators.parameters import ImageSide, NonNegative
from evometric.estimators.validation import (
    check_component_count,
    check_sparse,
    make_classification_target,
    select_training_rows,
)
from evometric.exceptions import ParameterError
from evometric.learning.lmnn.fit import MarginFit, fit_class_metrics, fit_lmnn
from evometric.learning.lmnn.model import PerClassMetrics
from evometric.learning.objectives.large_margin import DEFAULT_PUSH_WEIGHT
from evometric.learning.tangent.perturbations import compute_image_tangents, sample_perturbations

MAX_FULL_RANK_COLUMNS = 4096  # L-BFGS stores about twenty copies of the matrix.
N_IMAGE_AXES = 100  # Further principal axes of images are mostly noise, which LMNN would overfit.


@dataclass(repr=False, eq=False)
class _LargeMarginEstimator(Estimator):
    """An estimator that minimizes the LMNN loss."""

    n_neighbors: PositiveInt = 3
    n_components: PositiveInt | None = None
    _: KW_ONLY
    push_weight: Annotated[float, Field(gt=0, le=1)] = DEFAULT_PUSH_WEIGHT
    max_iter: PositiveInt = 100
    tol: NonNegative = 0.01
    standardize: bool = True
    n_jobs: int | None = None

    def _prepare_training_data(
        self, X: Any, y: Any, groups: Any, sample_weight: Any
    ) -> tuple[Array, ClassificationTarget, Array]:
        """Return the rows of positive weight, their target, and the label of each class code."""
        X, y = self._validate_classification_data(X, y)
        check_component_count(self.n_components, X.shape[1])
        target, labels = make_classification_target(y, False, groups, sample_weight)
        X, target = select_training_rows(X, target, self.n_neighbors)
        # A class whose rows all have weight 0 gets no metric, so the class codes are reassigned.
        codes, present_codes = pd.factorize(target.values)
        target = replace(target, values=codes, class_weights=np.ones(len(present_codes)))
        return X, target, labels[present_codes]

    def _fit_global_metric(
        self, U: Array, target: ClassificationTarget, perturbed: Sequence[Array] = ()
    ) -> MarginFit:
        """Fit the LMNN metric for the scaled rows U."""
        n_features = U.shape[1]
        rank = n_features if self.n_components is None else self.n_components
        if rank * n_features > MAX_FULL_RANK_COLUMNS**2:
            raise ParameterError(
                f"A {rank:,} x {n_features:,} metric exceeds the limit of "
                f"{MAX_FULL_RANK_COLUMNS**2:,} entries. Set n_components, for example to 100."
            )
        initial_L = np.eye(n_features) if rank == n_features else compute_principal_axes(U, rank)
        return fit_lmnn(
            U,
            target,
            self.n_neighbors,
            initial_L,
            self.max_iter,
            self.tol,
            perturbed,
            self.push_weight,
        )


@expand_docstring
@dataclass(repr=False, eq=False, kw_only=True)
class LMNN(LinearMetric, _LargeMarginEstimator):
    """Learns a metric by large-margin nearest neighbor (Weinberger and Saul, 2009).

    Parameters
    ----------
    $large_margin_parameters $standardize $n_jobs
    invariances : tuple of (int, int), callable or None, default=None
        Perturbations of a row under which its margin must also hold (after Kumar, Torr and
        Zisserman, 2007). The (height, width) of images selects small shifts, rotation, scale,
        stretch, shear and thickness, and limits the default `n_components` to 100. A function
        maps rows of shape (n, n_features) to tangents of shape (n, n_tangents, n_features), whose
        lengths are the sizes of the perturbations.

    Attributes
    ----------
    $components_
    n_iter_ : int
        Number of L-BFGS iterations.
    converged_ : bool
        Whether `tol` stopped the fit before `max_iter` did.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> LMNN(n_components=2).fit_transform(X, y).shape
    (150, 2)
    """

    invariances: tuple[ImageSide, ImageSide] | Callable[..., Any] | None = None

    _sparse_format = "csr"

    @expand_docstring
    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the metric.

        Parameters
        ----------
        $X
            With `n_components`, X may be sparse. The columns of a sparse X, or of images, are
            assumed to have one unit.
        $class_labels $groups $sample_weight

        $returns_self
        """
        with self._fit_context():
            X, target, _ = self._prepare_training_data(X, y, groups, sample_weight)
            check_sparse(X, is_low_rank=bool(self.n_components) and not self.invariances)
            perturbed_rows = self._perturb_rows(X)
            scaler = self._fit_scaler(X, target)
            scaled_perturbed = [scaler(rows) for rows in perturbed_rows]
            L, self.n_iter_, self.converged_ = self._fit_global_metric(
                scaler(X), target, scaled_perturbed
            )
            self.components_ = scaler.to_input_space(L)
        return self

    def _perturb_rows(self, X: Array) -> list[Array]:
        """Return X shifted along its tangents, in the positive and the negative direction."""
        invariances = self.invariances
        if invariances is None:
            return []
        tangents = invariances if callable(invariances) else compute_image_tangents(invariances, X)
        perturbations = sample_perturbations(X, tangents)
        return [X + perturbations, X - perturbations]

    def _fit_scaler(self, X: Any, target: ClassificationTarget) -> Scaler:
        if issparse(X):
            return GlobalScaler.from_data(X, self.n_components)
        if not isinstance(self.invariances, tuple):
            return ColumnScaler.from_data(X, target, self.standardize)
        pixel_scaler = GlobalScaler.from_data(X, self.n_components)
        n_axes = min(max(N_IMAGE_AXES, self.n_components or 0), X.shape[1])
        return replace(pixel_scaler, basis=Basis(compute_principal_axes(pixel_scaler(X), n_axes)))


@expand_docstring
class MultiMetricLMNN(KNNClassifier, _LargeMarginEstimator):
    """Classifies by kNN, measuring the distance to a row with the metric of that row's class.

    The metrics are initialized with the `LMNN` metric, and trained jointly.

    Parameters
    ----------
    $large_margin_parameters $standardize $n_jobs

    Attributes
    ----------
    $classes_
    components_ : ndarray of shape (n_classes, n_components, n_features)
        The linear map of each class, in the order of `classes_`.
    n_iter_ : int
        Number of L-BFGS iterations of the joint training.
    converged_ : bool
        Whether `tol` stopped the joint training before `max_iter` did.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> MultiMetricLMNN().fit(X, y).components_.shape
    (3, 4, 4)
    """

    model_: PerClassMetrics

    @expand_docstring
    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the metrics, and store the training rows.

        Parameters
        ----------
        $X $class_labels $groups $sample_weight

        $returns_self
        """
        with self._fit_context():
            X, target, self.labels_ = self._prepare_training_data(X, y, groups, sample_weight)
            scaler = ColumnScaler.from_data(X, target, self.standardize)
            U = scaler(X)
            global_L = self._fit_global_metric(U, target).metric
            Ls, self.n_iter_, self.converged_ = fit_class_metrics(
                U, target, self.n_neighbors, global_L, self.max_iter, self.tol, self.push_weight
            )
            self.model_ = PerClassMetrics(Ls, self.n_neighbors, scaler, U, target)
        return self

    @property
    def components_(self) -> Array:
        return self.model_.scaling.to_input_space(self.model_.Ls[np.argsort(self.labels_)])
