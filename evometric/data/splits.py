"""Folds and train-test splits: by group (stratified), by class, or by time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import get_groups
from evometric.data.target import Target
from evometric.data.task import Task
from evometric.exceptions import ParameterError


@dataclass(frozen=True)
class TrainTestSplit:
    """A table's training rows and held-out rows."""

    X: Array
    y: Array
    X_test: Array
    y_test: Array
    task: Task
    column_names: Sequence[str] = ()
    groups: Array | None = None  # User groups of the training rows.
    is_held_out: Array | None = None  # Mask over all the table's rows.
    test_groups: Array | None = None
    by_class: bool = False  # Whether the training and held-out classes are disjoint.

    @classmethod
    def from_mask(
        cls,
        X: Array,
        y: Array,
        is_held_out: Array,
        task: Task,
        column_names: Sequence[str] = (),
        groups: Array | None = None,
    ) -> "TrainTestSplit":
        is_train = ~is_held_out
        train_groups = None if groups is None else groups[is_train]
        test_groups = None if groups is None else groups[is_held_out]
        split_arrays = (X[is_train], y[is_train], X[is_held_out], y[is_held_out])
        return cls(*split_arrays, task, column_names, train_groups, is_held_out, test_groups)


def _rank_groups_stratified(target: Target, rng: Generator) -> Array:
    """Return the rank of each row's group, in an order where every n-th is a stratified sample."""
    row_order = target.shuffle_within_strata(rng)
    group_ranks = np.empty(len(target), np.int64)
    group_ranks[row_order], _ = pd.factorize(get_groups(target)[row_order])
    return group_ranks


def assign_folds(target: Target, n_folds: int, rng: Generator) -> Array:
    """Return each row's fold. Folds are stratified, and never divide one of `target.groups`."""
    return _rank_groups_stratified(target, rng) % n_folds


def hold_out_fraction(target: Target, fraction: float, rng: Generator) -> Array:
    """Return the mask of the held-out rows, which are a stratified `fraction` of the groups."""
    group_ranks = _rank_groups_stratified(target, rng)
    offset = rng.random()
    # Systematic sampling: a group is held out if adding its `fraction` crosses an integer.
    return np.asarray(
        np.floor((group_ranks + 1) * fraction + offset) > np.floor(group_ranks * fraction + offset)
    )


def permute_classes(class_codes: Array, rng: Generator) -> Array:
    """Return the rank of each row's class in a random order of the classes."""
    return np.asarray(rng.permutation(class_codes.max() + 1)[class_codes])


def hold_out_classes(
    y: Array, fraction: float, n_folds: int | None, fold: int, rng: Generator
) -> Array:
    """Return the mask of the held-out rows: a `fraction` of the classes, or one of `n_folds`."""
    class_codes, labels = pd.factorize(y)
    class_ranks = permute_classes(class_codes, rng)
    is_held_out = (
        class_ranks % n_folds == fold if n_folds else class_ranks < round(fraction * len(labels))
    )
    n_held_out = len(np.unique(class_ranks[is_held_out]))
    if not 2 <= n_held_out <= len(labels) - 2:
        name, value = ("folds", n_folds) if n_folds else ("test_size", fraction)
        raise ParameterError(
            "A split by class requires 2 training classes and 2 held-out classes, but "
            f"{name}={value} holds out {n_held_out} of {len(labels)} classes. Change `{name}`, or "
            "remove `split`."
        )
    return np.asarray(is_held_out)


def select_latest_rows(times: Array, fraction: float) -> Array:
    """Return the mask of about the latest `fraction` of the rows. Equal times stay together."""
    unique_times, row_counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(unique_times) < 2:
        return np.zeros(len(times), bool)
    tail_fractions = np.cumsum(row_counts[::-1])[::-1] / row_counts.sum()
    return np.asarray(times >= unique_times[1 + np.abs(tail_fractions[1:] - fraction).argmin()])
