"""Scaling for columns that share a unit, such as pixels, word counts or embeddings.

Per-column standardization would amplify the columns with low variance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from evometric.arrays import Array
from evometric.data.basis import Basis
from evometric.data.linear_algebra import to_matrix
from evometric.data.scaling import MIN_STD
from evometric.exceptions import DataError


def normalize_rows(X: Any) -> Any:
    """Scale dense or sparse rows to unit length. A zero row is unchanged."""
    if issparse(X):
        from sklearn.preprocessing import normalize

        return normalize(normalize(X, "max"))
    # Dividing by the largest entry first keeps every square from overflowing.
    X = X / np.maximum(np.abs(X).max(axis=-1, keepdims=True), np.finfo(float).tiny)
    norms = np.linalg.norm(X, axis=-1, keepdims=True)
    return X / np.where(norms > 0, norms, 1)


@dataclass(frozen=True)
class GlobalScaler:
    """An `AffineScaler` with one factor for all columns.

    Attributes
    ----------
    center : ndarray of shape (n_features,)
        The mean of the raw rows.
    factor : float
        The scale that gives the features a mean variance of 1.
    basis : Basis
        Orthonormal axes that project sparse rows to dense features.
    """

    center: Array
    factor: float
    basis: Basis

    @classmethod
    def from_data(cls, X: Any, rank: int | None) -> "GlobalScaler":
        """`rank` is that of the metric to be learned."""
        max_abs = float(abs(X).max()) or 1.0
        if max_abs < MIN_STD:
            raise DataError(
                f"The largest absolute value in X is {max_abs:g}, below {MIN_STD:g}, so the "
                "weights would overflow. Multiply X by a large constant."
            )
        X_normalized = X / max_abs
        basis = Basis.from_rows(X_normalized, rank)
        std = np.sqrt(basis.project(X_normalized).var(axis=0).mean()) or 1.0
        return cls(
            np.asarray(X_normalized.mean(axis=0)).ravel() * max_abs, 1 / max_abs / std, basis
        )

    def __call__(self, X: Any) -> Array:
        return self.basis.project(X * self.factor) - self.basis.project(self.center * self.factor)

    def to_input_space(self, L: Array) -> Array:
        """Convert an L for the features, or its diagonal, to a matrix for raw rows."""
        return self.basis.expand(to_matrix(L) * self.factor)

    def to_scaled_space(self, L: Array) -> Array:
        """Convert a matrix for raw rows to one for the features, up to its scale."""
        return self.basis.project(L)
