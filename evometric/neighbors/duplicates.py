"""Detection of duplicate rows, which are frequent in categorical data."""

import numpy as np
import pandas as pd

from evometric.arrays import Array


def factorize_rows(X: Array) -> Array:
    """Return an id for each row, in order of first appearance. Duplicates have the same id."""
    if len(pd.unique(X[:, 0])) == len(X):  # Fast path for continuous data.
        return np.arange(len(X))
    # Adding 0 turns -0.0 into 0.0, whose bytes differ.
    normalized_rows = np.ascontiguousarray(X + 0.0)
    row_bytes = normalized_rows.view(f"V{X.shape[1] * normalized_rows.itemsize}").ravel()
    return np.asarray(pd.factorize(np.unique(row_bytes, return_inverse=True)[1])[0])


def select_first_duplicates(X: Array, max_count: int) -> Array:
    """Return a mask of the rows that are among the first `max_count` of their duplicates.

    Ties go to the lowest ids, so later duplicates are never among a query's `max_count` nearest.
    """
    row_ids = factorize_rows(X)
    order = np.argsort(row_ids, kind="stable")
    sorted_ids = row_ids[order]
    is_selected = np.ones(len(X), bool)
    is_selected[order[max_count:]] = sorted_ids[max_count:] != sorted_ids[:-max_count]
    return is_selected
