"""Baseline metrics for studies, other than LMNN."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from pydantic import PositiveInt
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from evometric.data.scaling import ColumnScaler
from evometric.data.task import Task
from evometric.estimators.linear import LinearMetric
from evometric.estimators.parameters import Count, MinkowskiOrder, NonNegative
from evometric.estimators.validation import check_component_count, make_target
from evometric.exceptions import DataError
from evometric.learning.cosine.cosine_map import CosineMap

MAX_NCA_ROWS = 20_000  # NCA allocates a matrix of all pairs.


class Standardized(LinearMetric):  # Model files store the class name in this spelling.
    """The Minkowski distance on standardized or raw columns, from which every learner starts."""

    n_jobs = 1

    def __init__(
        self, p: MinkowskiOrder = 2.0, task: Task | None = None, standardize: bool = True
    ) -> None:
        self.p = p
        self.task = task
        self.standardize = standardize

    def fit(self, X: Any, y: Any) -> Self:
        with self._fit_context():
            X, y = self._validate_training_data(X, y)
            if self.standardize:
                scaler = ColumnScaler.from_data(X, make_target(y, self.task))
                self.components_ = scaler.to_input_space(np.ones(X.shape[1]))
            else:
                self.components_ = np.eye(X.shape[1])
        return self


class Cosine(LinearMetric):
    """The cosine distance, as the Euclidean distance between L2-normalized rows."""

    n_jobs = 1

    def __init__(self) -> None: ...

    def fit(self, X: Any, y: Any) -> Self:
        with self._fit_context():
            X, y = self._validate_training_data(X, y)
            self._set_fitted_map(CosineMap(np.zeros(X.shape[1]), np.eye(X.shape[1])))
        return self


class NCA(LinearMetric):
    """scikit-learn's neighborhood components analysis, by default on standardized columns."""

    n_jobs = 1

    def __init__(
        self,
        n_components: PositiveInt | None = None,
        max_iter: PositiveInt = 50,
        tol: NonNegative = 1e-5,
        random_state: Count = 0,
        standardize: bool = True,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.standardize = standardize

    def fit(self, X: Any, y: Any) -> Self:
        with self._fit_context():
            X, y = self._validate_classification_data(X, y)
            if len(X) > MAX_NCA_ROWS:
                raise DataError(
                    f"NCA supports at most {MAX_NCA_ROWS:,} rows, got {len(X):,}. Remove it from "
                    "`baselines`."
                )
            check_component_count(self.n_components, X.shape[1])
            scaler = ColumnScaler.from_data(X, make_target(y, "classification"), self.standardize)
            nca = NeighborhoodComponentsAnalysis(
                self.n_components,
                max_iter=self.max_iter,
                tol=self.tol,
                random_state=self.random_state,
            ).fit(scaler(X), y)
            # scikit-learn's n_iter_ also counts the initial evaluation of the loss.
            self.converged_ = bool(nca.n_iter_ - 1 < self.max_iter)
            self.components_ = scaler.to_input_space(nca.components_)
        return self
