"""A study's data sets, and their splits into training and held-out rows."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.groups import compute_groups
from evometric.data.scaling import ColumnScaler
from evometric.data.splits import (
    TrainTestSplit,
    assign_folds,
    hold_out_classes,
    hold_out_fraction,
)
from evometric.data.tables.encoder import Encoder
from evometric.data.tables.formats import read_raw_table
from evometric.data.tables.new_rows import NewRowReader
from evometric.data.tables.openml import read_openml
from evometric.data.tables.raw_table import RawTable
from evometric.data.tables.read_options import OPENML
from evometric.data.tables.table import (
    Table,
    build_labeled_table,
    read_training_file,
    select_labeled_rows,
)
from evometric.data.tables.target_column import map_to_train_labels
from evometric.data.tables.vectors import build_vector_table, read_vectors
from evometric.data.task import Task
from evometric.estimators.validation import make_target
from evometric.exceptions import DataError, ParameterError
from evometric.study.bundled import load_bundled_table
from evometric.study.data_config import NO_TARGET, DataConfig
from evometric.study.fold_column import exclude_fold_column, read_fold_indices
from evometric.study.problems import ProblemFactory


@dataclass(frozen=True)
class Split:
    """Determines the held-out rows. It is independent of the method, so all methods share it."""

    seed: int
    fold: int
    folds: int | None
    test_size: float
    shuffled: bool  # True for the control, which shuffles the labels.
    by_class: bool = False


@dataclass(frozen=True)
class Dataset:
    name: str
    table: Table
    test_file_row_count: int = 0  # The number of trailing rows that came from a test file.
    standardizes_rows: bool = False  # An index does not scale columns, so `split_rows` does it.
    fold_indices: Array | None = None  # Each row's fold, if a column defines the folds.

    @classmethod
    def load(
        cls, data: DataConfig, is_for_index: bool = False, standardize: bool = True
    ) -> "Dataset":
        name = str(data.name)
        standardizes_rows = is_for_index and standardize
        if data.openml:
            (data_id,) = data.openml
            data.validate_file_options(OPENML.description, OPENML.options)
            raw_table, openml_name = read_openml(data_id)
            name = data.name or openml_name
        elif data.path:
            raw_table = read_training_file(data.path, data, data.test)
        else:
            return cls(name, load_bundled_table(name, data.task), 0, standardizes_rows)
        table = _build_table(raw_table, data, is_for_index)
        if data.fold_column:
            fold_indices = read_fold_indices(raw_table, data.fold_column, table)
            return cls(name, table, 0, standardizes_rows, fold_indices)
        training_row_count = len(table.y)
        if data.test:
            table = _append_test_file(table, data)
        return cls(name, table, len(table.y) - training_row_count, standardizes_rows)

    @property
    def task(self) -> Task:
        return self.table.task

    @property
    def notes(self) -> Sequence[str]:
        return self.table.notes

    @property
    def is_labeled(self) -> bool:
        return self.table.target != NO_TARGET

    def get_fold_count(self, folds: int | None) -> int | None:
        """Return the number of folds in the fold column, or else the config's `folds`."""
        return folds if self.fold_indices is None else int(self.fold_indices.max()) + 1

    def compute_digest(self) -> str:
        """Hash the parsed values, so that the digest is independent of the file format."""
        table = self.table
        columns = table.features.set_axis(range(table.features.shape[1]), axis=1)
        combined_columns = columns.assign(
            y=table.y, groups=table.groups, test=self.test_file_row_count
        )
        if self.fold_indices is not None:
            combined_columns = combined_columns.assign(fold=self.fold_indices)
        return hashlib.sha256(
            pd.util.hash_pandas_object(combined_columns, index=False).to_numpy()
        ).hexdigest()[:16]

    @cached_property
    def _groups(self) -> Array:
        return compute_groups(self.table.features, self.table.groups)

    def check_folds(self, folds: int | None) -> None:
        if self.fold_indices is not None:
            return
        n_groups = len(pd.unique(self._groups))
        group_noun = "distinct rows" if self.table.groups is None else "groups"
        min_groups = 2 if folds is None else folds
        if n_groups < min_groups:
            raise DataError(
                f"{self.name} has {n_groups} {group_noun}, but the split requires at least "
                f"{min_groups}. Lower `folds`, or add data."
            )

    def split_rows(self, split: Split) -> TrainTestSplit:
        """Return the split's rows, with an encoder that is fitted to its training rows only."""
        table = self.table
        # A separate stream from the estimator's, which uses the seed directly.
        rng = np.random.default_rng([split.seed, 1])
        y = rng.permutation(table.y) if split.shuffled else table.y
        is_held_out = self._compute_held_out_mask(y, split, rng)
        if is_held_out.all() or not is_held_out.any():
            raise DataError(
                f"{self.name} has too few rows or groups for this split, so its training or "
                "held-out set is empty. Change `test_size` or `folds`."
            )
        X, column_names = self._encode_rows(y, ~is_held_out)
        encoded_split = TrainTestSplit.from_mask(
            X, y, is_held_out, table.task, column_names, table.groups
        )
        return replace(encoded_split, by_class=split.by_class)

    def _encode_rows(self, y: Array, is_train: Array) -> tuple[Array, Sequence[str]]:
        """Return all rows as numbers, and the names of their columns."""
        table = self.table
        if not self.is_labeled:
            return np.ascontiguousarray(table.features, float), list(table.features)
        train_features = table.features[is_train]
        groups = None if table.groups is None else table.groups[is_train]
        target = make_target(y[is_train], table.task, groups=groups)
        encoder = Encoder.fit(train_features, target)
        X, _ = encoder.transform(table.features)
        X[is_train] = encoder.transform_training_rows(train_features, target)
        if self.standardizes_rows:
            X = ColumnScaler.from_data(X[is_train], target)(X)
        return X, encoder.feature_names

    def _check_groups_have_one_class(self) -> None:
        table = self.table
        if table.groups is None:
            return
        if pd.Series(table.y).groupby(table.groups).nunique().max() > 1:
            raise DataError(
                f"A value of {table.group_name} in {self.name} has several classes, so "
                "`split: classes` would divide that group. Remove `split`, or `drop` that "
                "column."
            )

    def _compute_held_out_mask(self, y: Array, split: Split, rng: np.random.Generator) -> Array:
        if self.fold_indices is not None:
            return np.asarray(self.fold_indices == split.fold)
        if self.test_file_row_count:
            return np.arange(len(y)) >= len(y) - self.test_file_row_count
        if split.by_class:
            self._check_groups_have_one_class()
            return hold_out_classes(y, split.test_size, split.folds, split.fold, rng)
        target = replace(make_target(y, self.table.task), groups=self._groups)
        if split.folds:
            return np.asarray(assign_folds(target, split.folds, rng) == split.fold)
        return hold_out_fraction(target, split.test_size, rng)


Source = Dataset | ProblemFactory  # The input of a run.


def _build_table(raw_table: RawTable, data: DataConfig, is_for_index: bool) -> Table:
    """Build a labeled table or, if neither the config nor the format names a target, vectors."""
    is_labeled = bool(raw_table.target if data.target is None else data.target)
    data = exclude_fold_column(raw_table, data, is_labeled)
    if not is_labeled:
        if is_for_index:
            return build_vector_table(raw_table, data)
        raise ParameterError(
            f"No target column is set for {raw_table.path}, and only `estimator: index` accepts "
            "unlabeled vectors. Set `target` under `data`. The last columns are: "
            f"{', '.join(raw_table.frame.columns[-8:])}."
        )
    table = replace(build_labeled_table(raw_table, data), ids=pd.DataFrame())
    if is_for_index and data.target is None:
        message = (
            f"{raw_table.path.name}: column {table.target!r} is its format's default target, so "
            "it is not indexed. Under `data`, set `target` to confirm that, or `target: false` to "
            "index every column."
        )
        if table.task == "classification":
            return replace(table, notes=[*table.notes, message])
        warnings.warn(message, stacklevel=2)  # A numeric target may well be a coordinate.
    return table


def _append_test_file(table: Table, data: DataConfig) -> Table:
    path = data.test
    assert path is not None
    if path.exists() and path.samefile(str(data.path)):
        raise ParameterError(
            f"{data.test} is both the training and the test file. Remove `test` to split it."
        )
    read_rows = _read_test_vectors if table.target == NO_TARGET else _read_labeled_test_rows
    test_features, y = read_rows(path, table, data)
    features = pd.concat([table.features, test_features])
    features = features.astype(dict.fromkeys(table.features.select_dtypes("category"), "category"))
    groups = table.groups
    if groups is not None:  # The test rows' groups are unused, so each row gets a unique one.
        groups = np.concatenate([groups, groups.max() + 1 + np.arange(len(y))])
    return replace(table, features=features, y=np.concatenate([table.y, y]), groups=groups)


def _read_test_vectors(path: Path, table: Table, data: DataConfig) -> tuple[pd.DataFrame, Array]:
    raw_table = read_raw_table(path, data, [])
    if raw_table.frame.shape[1] > len(table.columns):
        raise DataError(
            f"{path} has {raw_table.frame.shape[1]:,} columns, but {data.path} has "
            f"{len(table.columns):,}. Use the same columns in both files."
        )
    vectors = read_vectors(raw_table, list(table.features))
    return vectors, np.zeros(len(vectors))


def _read_labeled_test_rows(
    path: Path, table: Table, data: DataConfig
) -> tuple[pd.DataFrame, Array]:
    reader = NewRowReader.from_table(table, data, make_target(table.y, table.task))
    encoder = reader.encoder

    def read_test_file(decimal: str | None) -> RawTable:
        options = {
            "decimal": data.decimal or decimal,
            "task": table.task,
            "categorical": encoder.categorical,
        }
        return read_raw_table(path, data.model_copy(update=options), [table.target])

    raw_table = reader.resolve_decimal_mark(read_test_file)
    # Reuse the types inferred from the training file, because the test file may be too short to
    # infer them.
    categorical_columns = [table.target] if "NA" in table.y.tolist() else []
    read_options = data.model_copy(update={"task": table.task, "categorical": categorical_columns})
    raw_table, y, _ = select_labeled_rows(
        raw_table, raw_table.resolve_name(table.target), read_options
    )
    if table.task == "classification":
        y = map_to_train_labels(y, set(table.y), data.keep_case)
        if not set(y) & set(table.y):
            raise DataError(
                f"No label in {data.test} occurs in {data.path}. Use the same labels in both files."
            )
    return reader.parse_features(raw_table), y
