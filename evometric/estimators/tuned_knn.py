"""The tuned kNN baseline: Euclidean distance on standardized columns, with k chosen by error."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from evometric.arrays import Array
from evometric.data.groups import group_duplicates
from evometric.data.scaling import ColumnScaler
from evometric.data.target import Target
from evometric.data.task import Task
from evometric.estimators.validation import make_target
from evometric.learning.objectives.leave_one_out import LeaveOneOut
from evometric.neighbors.search import build_batch_layout, find_nearest

CANDIDATE_K_VALUES = (1, 3, 5, 9, 15, 25, 41, 65)
MAX_QUERIES = 3000  # Sample size of the leave-one-out error that selects k.


def _tune_knn(
    X: Array, target: Target, standardize: bool = True
) -> tuple[ColumnScaler, Array, int]:
    """Return the scaler, the scaled rows, and the k with the lowest leave-one-out error."""
    scaler = ColumnScaler.from_data(X, target, standardize)
    U = scaler(X)
    queries = target.sample(MAX_QUERIES, np.random.default_rng(0))
    max_k = CANDIDATE_K_VALUES[-1]
    leave_one_out = LeaveOneOut(U, group_duplicates(U, target), max_k, rows=queries)
    neighbors = leave_one_out.find_neighbors(np.ones(U.shape[1]), max_k)
    query_target = target.take(queries)
    errors = {
        k: query_target.compute_error(target.compute_weighted_vote(neighbors[:, :k]))
        for k in CANDIDATE_K_VALUES
        if k <= neighbors.shape[1]
    }
    return scaler, U, min(errors, key=errors.__getitem__)


def predict_tuned_knn(X: Array, target: Target, Q: Array) -> Array:
    """Return the tuned kNN's outputs for the queries Q, with the weights of `target`."""
    scaler, U, k = _tune_knn(X, target)
    _, neighbors = find_nearest(build_batch_layout(U, len(Q), k=k), scaler(Q), k)
    return target.compute_weighted_vote(neighbors)


class TunedKNN(BaseEstimator):
    """The tuned kNN as a study's baseline. scikit-learn predicts, so its tie-breaking applies."""

    def __init__(self, task: Task = "classification", standardize: bool = True) -> None:
        self.task = task
        self.standardize = standardize

    def fit(self, X: Array, y: Array, groups: Array | None = None) -> Self:
        self.scaler_, U, k = _tune_knn(
            X, make_target(y, self.task, groups=groups), self.standardize
        )
        estimator_class = KNeighborsRegressor if self.task == "regression" else KNeighborsClassifier
        self.knn_ = estimator_class(k).fit(U, y)
        return self

    def predict(self, X: Array) -> Array:
        return np.asarray(self.knn_.predict(self.scaler_(X)))

    def predict_proba(self, X: Array) -> Array:
        return np.asarray(self.knn_.predict_proba(self.scaler_(X)))
