"""Folds that a column of the data file defines."""

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.data.tables.cells import parse_numbers
from evometric.data.tables.columns import to_categorical
from evometric.data.tables.raw_table import RawTable
from evometric.data.tables.table import Table, resolve_target_name
from evometric.exceptions import DataError, ParameterError
from evometric.study.data_config import DataConfig

MAX_COLUMN_FOLDS = 100  # A column with more labels is probably an id or a feature.


def exclude_fold_column(raw_table: RawTable, data: DataConfig, is_labeled: bool) -> DataConfig:
    """Return read options under which the fold column is not a feature."""
    if data.fold_column is None:
        return data
    name = raw_table.resolve_name(data.fold_column)
    names_by_key = {
        "target": [resolve_target_name(raw_table, data)] if is_labeled else [],
        "feature": data.feature,
        "categorical": data.categorical,
    }
    for key, names in names_by_key.items():
        if name in map(raw_table.resolve_name, names):
            raise ParameterError(
                f"{raw_table.path}: column {name!r} is both `fold_column` and `{key}`, but a "
                "model never receives the fold column. Change one of them."
            )
    return data.model_copy(update={"drop": [*data.drop, name]})


def read_fold_indices(raw_table: RawTable, name: str, table: Table) -> Array:
    """Return the fold of each row of `table`, from 0 in the sorted order of the labels."""
    column = raw_table.get_column(name).loc[table.features.index]
    context = f"`fold_column` {column.name!r}"
    labels = to_categorical(column, keep_case=True).remove_unused_categories()
    if len(missing_rows := column.index[labels.isna()]):
        raise DataError(
            f"{raw_table.format_location(missing_rows[0])}: {context} has no value. Assign each "
            "row to a fold, or remove the row."
        )
    fold_count = len(labels.categories)
    if fold_count < 2:
        raise DataError(
            f"{raw_table.path}: {context} has the single value {labels[0]!r}, which leaves no "
            "training rows. Use a column with at least 2 folds."
        )
    if fold_count > min(MAX_COLUMN_FOLDS, len(column) / 2):
        raise DataError(
            f"{raw_table.path}: {context} has {fold_count:,} values in {len(column):,} rows, but "
            f"the limit is {MAX_COLUMN_FOLDS} folds, with a mean of at least 2 rows. Check the "
            "column's name. To keep related rows together, use `groups` and `folds`."
        )
    numbers, _ = parse_numbers(pd.Series(labels.categories), raw_table.decimal)
    sort_keys = labels.categories if np.isnan(numbers).any() else numbers
    fold_indices = np.argsort(np.argsort(sort_keys, kind="stable"))[labels.codes]
    _check_groups_have_one_fold(raw_table, table, fold_indices)
    return np.asarray(fold_indices)


def _check_groups_have_one_fold(raw_table: RawTable, table: Table, fold_indices: Array) -> None:
    if table.groups is None:
        return
    fold_counts = pd.Series(fold_indices).groupby(table.groups).transform("nunique").to_numpy()
    if len(split_rows := table.features.index[fold_counts > 1]):
        raise DataError(
            f"{raw_table.format_location(split_rows[0])}: the rows with this value of "
            f"{table.group_name!r} form a group, but `fold_column` assigns them to several folds. "
            f"Correct the folds or, if the rows are unrelated, list {table.group_name!r} under "
            "`drop` and not as `groups`."
        )
