"""Groups: rows that share a fold and are never each other's neighbors in a fitness.

`compute_groups` is the only rule for them, in every search and every split.
"""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.exceptions import DataError
from evometric.neighbors.duplicates import factorize_rows

MAX_RECORD_DUPLICATES = 4  # Up to this count, duplicates are one record even if chance fits.
MAX_GROUP_FRACTION = 0.25  # A larger group of duplicates would leave too few neighbors and folds.

TargetT = TypeVar("TargetT", bound=Target)


def encode_groups(groups: Any, n_rows: int) -> Array | None:
    """Encode group labels as integers from 0. A row with a missing label is a singleton group."""
    if groups is None:
        return None
    if np.shape(groups) != (n_rows,):
        raise DataError(
            f"groups has shape {np.shape(groups)}, but X has {n_rows:,} rows. "
            "Pass one group label for each row."
        )
    codes, labels = pd.factorize(np.asarray(groups, object))
    is_missing = codes < 0
    codes[is_missing] = len(labels) + np.arange(np.count_nonzero(is_missing))
    return np.asarray(codes)


def compute_groups(X: Array | pd.DataFrame, user_groups: Array | None = None) -> Array:
    """Return each row's group id: its user group, or for a singleton its set of duplicates.

    Duplicates are usually one record, and predicting one from another rewards memorization. They
    stay ungrouped if the columns have so few values that they are frequent by chance, because
    new rows will then have duplicates too.
    """
    if isinstance(X, pd.DataFrame):
        X = np.column_stack([pd.factorize(column)[0] for _, column in X.items()])
    n_rows = len(X)
    groups = factorize_rows(X)
    group_sizes = np.bincount(groups)[groups]
    is_ungrouped = group_sizes > MAX_GROUP_FRACTION * n_rows
    frequent_rows = np.flatnonzero(group_sizes > MAX_RECORD_DUPLICATES)
    is_ungrouped[_select_expected_duplicates(X, frequent_rows)] = True
    groups = np.where(is_ungrouped, n_rows + np.arange(n_rows), groups)
    if user_groups is None:
        return groups
    is_singleton = np.bincount(user_groups)[user_groups] == 1
    return np.where(is_singleton, groups, 2 * n_rows + user_groups)


def _select_expected_duplicates(X: Array, rows: Array) -> Array:
    """Return those `rows` that are expected more than once if the columns are independent."""
    expected_counts = np.full(len(rows), float(len(X)))
    for column in X.T:
        if len(rows) == 0:
            break
        codes, _ = pd.factorize(column, use_na_sentinel=False)
        expected_counts *= np.bincount(codes)[codes[rows]] / len(X)
        # An expected count only decreases, so continuous columns end the loop early.
        is_expected = expected_counts > 1
        rows, expected_counts = rows[is_expected], expected_counts[is_expected]
    return rows


def group_duplicates(X: Array | pd.DataFrame, target: TargetT) -> TargetT:
    """Return `target` with the groups of `compute_groups`.

    A search calls this once, before it samples or transforms X, which would change the frequencies.
    """
    groups = compute_groups(X, get_groups(target))
    return replace(target, groups=groups if np.bincount(groups).max() > 1 else None)


def get_groups(target: Target) -> Array:
    """Return `target.groups`, or singleton groups if there is none or only one.

    A single group could not be split, and its rows would have no neighbors.
    """
    groups = target.groups
    return np.arange(len(target)) if groups is None or (groups == groups[0]).all() else groups


def count_rows_outside_group(n_rows: int, groups: Array | None) -> int:
    """Return the number of rows outside the largest group."""
    return n_rows - (1 if groups is None else int(np.bincount(groups).max()))
