"""Validation of kernel inputs, because kernels have no bounds checks."""

import numpy as np

from evometric.arrays import Array
from evometric.exceptions import DataError
from evometric.kernels.jit import jit_inline


def check_row_indices(rows: Array, n_rows: int) -> None:
    """Raise IndexError if an index in `rows` is outside the range [0, n_rows)."""
    if rows.size and not 0 <= rows.min() <= rows.max() < n_rows:
        raise IndexError(f"Row indices must be in [0, {n_rows}), got {rows.min()} to {rows.max()}.")


@jit_inline
def check_finite(X: Array, row: int) -> None:
    """Raise DataError if X[row] is not finite. Input is validated, so the cause is an overflow."""
    is_finite = True
    for f in range(X.shape[1]):
        is_finite &= abs(X[row, f]) < np.inf
    if not is_finite:
        raise DataError(
            "Values of X overflow when the metric transforms them. "
            "Remove or rescale the values of largest magnitude."
        )
