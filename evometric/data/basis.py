"""An orthonormal basis that stores only the columns on which it is nonzero."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from evometric.arrays import Array

N_SPARSE_AXES = 256  # Basis size for sparse rows, unless the rank of the metric is larger.


@dataclass(frozen=True)
class Basis:
    """Maps rows to coordinates and back. The default, without `axes`, is the identity.

    Attributes
    ----------
    axes : ndarray of shape (n_axes, n_masked_columns), default=None
        The basis vectors, restricted to `column_mask`.
    column_mask : ndarray of shape (n_features,), default=None
        True for the columns that `axes` covers. None means all columns.
    """

    axes: Array | None = None
    column_mask: Array | None = None

    @classmethod
    def from_rows(cls, X: Any, rank: int | None) -> "Basis":
        """Return the leading singular vectors of a CSR matrix, or the identity for a dense X."""
        if not issparse(X):
            return cls()
        # Hashed features leave most columns empty. The SVD needs at least one.
        column_mask = np.zeros(X.shape[1], bool)
        column_mask[X.indices if X.nnz else 0] = True
        X_compact = X[:, column_mask]
        n_axes = min(max(N_SPARSE_AXES, rank or 0), X.shape[1])
        from sklearn.utils.extmath import randomized_svd

        axes = randomized_svd(X_compact, min(n_axes, *X_compact.shape), random_state=0)[2]
        return cls(np.pad(axes, ((0, n_axes - len(axes)), (0, 0))), column_mask)

    def project(self, X: Any) -> Array:
        """Return the coordinates of one row, or of dense or sparse rows."""
        if self.column_mask is not None:
            X = X[:, self.column_mask] if X.ndim == 2 else X[self.column_mask]
        return np.asarray(X if self.axes is None else X @ self.axes.T)

    def expand(self, coordinates: Array) -> Array:
        """Return the row or rows, with all columns, that have these coordinates."""
        compact_vectors = coordinates if self.axes is None else coordinates @ self.axes
        if self.column_mask is None:
            return compact_vectors
        # In column-major order, `sparse @ expanded_vectors.T` does not copy it.
        expanded_vectors = np.zeros((*compact_vectors.shape[:-1], len(self.column_mask)), order="F")
        expanded_vectors[..., self.column_mask] = compact_vectors
        return expanded_vectors
