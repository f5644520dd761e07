"""Finds the column that identifies the rows of one entity, such as one patient's visits.

A key repeats, and other columns, its attributes, are nearly constant within each of its values.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.data.tables.column_types import MIN_SERIAL_NUMBER

MIN_GROUPS = 5  # An id with fewer values could not fill the folds.
MIN_ENTITIES = 13  # A feature with fewer values is a category or a small count.
MAX_ENTITY_FRACTION = 0.2  # A value that covers more of the rows is a common level or a default.
MAX_ENTITIES = 1000  # Repeated values that are examined in each column.
MAX_EXAMINED_COLUMNS = 128  # The cost is quadratic, so only the first and last 64 are examined.
MIN_ATTRIBUTES = 2  # A single one is usually another coding of the same category.
MIN_DIFFERING_PAIRS = 8  # A column that differs less often could be constant by chance.
# Mean differences in an attribute, relative to the mean difference between random entities.
MAX_WITHIN_RATIO = 0.1
MIN_ADJACENT_RATIO = 0.5  # Below this it is a smooth function of the key, which is a quantity.
MAX_COARSER_FRACTION = 0.8  # Of a finer key's value count. Above it, a feature is an attribute.
MAX_COUNTER_STEP = 4  # Mean step between the values of a counter, of which a table has a sample.


@dataclass(frozen=True)
class EntityKey:
    column: pd.Series
    is_id: bool  # True if type inference has already classified the column as an id.
    is_label: bool  # False for a measurement that happens to identify the entity.
    n_values: int
    row_pairs: Array  # First and last row of each repeated value, (n_pairs, 2), sorted by value.
    has_attributes: bool = False
    target_ratio: float = 1.0  # The target's difference within a value, relative to between values.


def find_entity_keys(
    features: pd.DataFrame, ids: pd.DataFrame, y: Array, non_keys: Collection[str]
) -> list[EntityKey]:
    """Return nested entity keys, from the finest to the one that defines the groups.

    A column of `ids` only has to repeat. One of `features` also needs attributes, and must not be
    among `non_keys`. Rows that are held out by the last key, such as a household, are new under the
    earlier ones too.
    """
    if features.shape[1] > MAX_EXAMINED_COLUMNS:
        features = features.iloc[
            :, np.r_[: MAX_EXAMINED_COLUMNS // 2, -MAX_EXAMINED_COLUMNS // 2 : 0]
        ]
    repeating_keys = [_make_key(column, is_id=True) for _, column in ids.items()]
    repeating_keys += [
        _make_key(column, is_id=False)
        for name, column in features.items()
        if name not in non_keys and _has_key_type(column)
    ]
    evaluated_keys = _evaluate_keys(list(filter(None, repeating_keys)), features, y)
    candidate_keys = [key for key in evaluated_keys if key.is_id or key.has_attributes]
    if not candidate_keys:
        return []
    keys = [max(candidate_keys, key=_get_priority)]
    for key in sorted(candidate_keys, key=lambda key: -key.n_values):
        if _is_coarser(key, keys[-1]):
            keys.append(key)
    return keys


def _get_priority(key: EntityKey) -> tuple[float, ...]:
    # Of crossed keys, the one that predicts the target best would bias an estimate most.
    return key.has_attributes, key.is_id, key.is_label, -round(key.target_ratio, 1), key.n_values


def _has_key_type(column: pd.Series) -> bool:
    """Return whether a feature has integer values, or more categories than rows per category."""
    if column.dtype == "category":
        return bool(column.nunique() ** 2 >= len(column))
    return bool(column.dtype.kind == "f" and not (np.nan_to_num(column.to_numpy()) % 1).any())


def _make_key(column: pd.Series, is_id: bool) -> EntityKey | None:
    """Return `column` as an unevaluated key, or None if it does not repeat like a key."""
    is_numeric = column.dtype.kind in "fiu"
    codes, values = pd.factorize(column, sort=is_numeric)
    rows = np.flatnonzero(codes >= 0)
    group_sizes = np.bincount(codes[rows])
    max_size = len(codes) * (0.5 if is_id else MAX_ENTITY_FRACTION)
    if len(values) < (MIN_GROUPS if is_id else MIN_ENTITIES) or group_sizes.max() > max_size:
        return None
    is_repeated = group_sizes > 1
    if group_sizes[is_repeated].sum() <= (0 if is_id else len(rows) / 2):
        return None
    row_pairs = np.full((len(values), 2), [len(codes), 0])
    np.minimum.at(row_pairs[:, 0], codes[rows], rows)
    np.maximum.at(row_pairs[:, 1], codes[rows], rows)
    is_label = (
        is_id
        or not is_numeric
        or column.is_monotonic_increasing
        or values[-1] - values[0] <= MAX_COUNTER_STEP * len(values)
        or values[len(values) // 2] >= MIN_SERIAL_NUMBER
    )
    return EntityKey(column, is_id, is_label, len(values), row_pairs[is_repeated][:MAX_ENTITIES])


def _evaluate_keys(keys: list[EntityKey], features: pd.DataFrame, y: Array) -> list[EntityKey]:
    """Return `keys` with `has_attributes` and `target_ratio` set. The target counts as a column."""
    if not keys:
        return []
    rows = np.unique(np.concatenate([key.row_pairs for key in keys]))
    columns = [column for _, column in features.iloc[rows].items()]
    if len(y):
        columns.append(pd.Series(y[rows]))
    is_ordered = np.array([column.dtype.kind in "fM" for column in columns])
    is_category = np.array([column.dtype == "category" for column in columns])
    # Numbers differ by their ranks, and categories by 0 or 1.
    values = np.column_stack(
        [
            column.rank(pct=True).fillna(0.5) if is_column_ordered else pd.factorize(column)[0]
            for column, is_column_ordered in zip(columns, is_ordered, strict=True)
        ]
    )

    def evaluate_key(key: EntityKey) -> EntityKey:
        first_values, last_values = values[np.searchsorted(rows, key.row_pairs.T)]
        paired_rows = [
            last_values,
            np.roll(first_values, 1, axis=0),
            np.random.default_rng(0).permutation(first_values),
        ]
        within_differences, adjacent_differences, between_differences = np.minimum(
            np.abs(first_values - np.array(paired_rows)), 1
        )
        # Duplicate rows agree in every column, and would make any column look like a key.
        within_differences = within_differences[within_differences.any(axis=1)]
        if len(within_differences) == 0:
            return key
        mean_between_difference = np.maximum(between_differences.mean(axis=0), 1e-12)
        within_ratios = within_differences.mean(axis=0) / mean_between_difference
        is_attribute = (
            (within_ratios <= MAX_WITHIN_RATIO)
            & (
                (between_differences > 0).mean(axis=0) * len(within_differences)
                >= MIN_DIFFERING_PAIRS
            )
            & [column.name != key.column.name for column in columns]
        )
        if key.column.dtype == "category":
            # One that determines only other categories is a level of a hierarchy, such as a city.
            is_attribute &= (is_attribute & ~is_category).any()
        elif not key.is_id:
            is_attribute &= (
                adjacent_differences.mean(axis=0) >= MIN_ADJACENT_RATIO * mean_between_difference
            )
        return replace(
            key,
            has_attributes=bool(is_attribute.sum() >= MIN_ATTRIBUTES),
            target_ratio=within_ratios[-1] if len(y) else 1.0,
        )

    return list(map(evaluate_key, keys))


def _is_coarser(key: EntityKey, finer: EntityKey) -> bool:
    """Return whether each value of `finer` lies within one value of `key`, which has fewer."""
    if key.n_values >= finer.n_values * (1 if key.is_id else MAX_COARSER_FRACTION):
        return False
    return bool(key.column.groupby(finer.column, observed=True).nunique().max() == 1)
