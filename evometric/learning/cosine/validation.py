"""Validation of a correction, by retrieval among rows that it was not fitted to.

Stretching the training classes apart always helps on those classes, but soon harms unseen ones.
Some splits therefore hold out rows, and others entire classes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import group_duplicates
from evometric.data.splits import assign_folds, permute_classes
from evometric.data.target import ClassificationTarget, Target
from evometric.kernels import threads
from evometric.learning.cosine.correction import Correction, ScatterStatistics
from evometric.learning.cosine.cosine_map import project_to_sphere
from evometric.learning.objectives.retrieval import RetrievalEvaluator, RetrievalScores

# Each split holds out two of five folds, so that a class of five rows has a held-out pair.
N_FOLDS = 5
FOLDS_HELD_OUT = 2
MAX_VALIDATION_ROWS = 400
MAX_TRAIN_ROWS = 6000
MIN_ROWS_FOR_TWO_SPLITS = 4000  # From this row count, two splits of each type suffice.
MIN_ROWS_PER_CLASS = 10  # The validation sample drops classes rather than go below this size.


@dataclass(frozen=True)
class ValidationSplit:
    scatters: ScatterStatistics
    features: Array  # Validation rows, in the basis `scatters.axes`.
    mean: Array  # `scatters.mean`, in the same basis.
    retrieval: RetrievalEvaluator

    def compute_scores(self, correction: Correction, is_cosine: bool) -> RetrievalScores:
        Z = self.scatters.apply_correction(
            self.features - correction.centering * self.mean, correction
        )
        return self.retrieval.compute_scores(project_to_sphere(Z) if is_cosine else Z)


def build_validation_splits(
    U: Array, target: Target, k: int, rng: Generator
) -> tuple[list[ValidationSplit], list[ValidationSplit]]:
    """Return the splits that hold out rows, and the splits that hold out classes.

    The second list is empty for a regression target, or with too few classes to hold out two.
    """
    target = group_duplicates(U, target)
    row_splits = _build_splits(U, target, assign_folds(target, N_FOLDS, rng), k, rng)
    classes = np.unique(target.values, return_inverse=True)[1]
    if not isinstance(target, ClassificationTarget) or classes.max() + 1 < N_FOLDS:
        return row_splits, []
    return row_splits, _build_splits(U, target, permute_classes(classes, rng), k, rng)


def _build_splits(
    U: Array, target: Target, fold_ranks: Array, k: int, rng: Generator
) -> list[ValidationSplit]:
    """Return the splits that have training rows and at least one validation query."""
    splits = []
    for fold_offset in range(0, N_FOLDS * FOLDS_HELD_OUT, FOLDS_HELD_OUT):
        is_held_out = (fold_ranks + fold_offset) % N_FOLDS < FOLDS_HELD_OUT
        remaining_rows = np.flatnonzero(~is_held_out)
        if 0 < len(remaining_rows) < len(U):
            validation_rows = _sample_validation_rows(
                np.flatnonzero(is_held_out), target.get_strata(), rng
            )
            train_rows = remaining_rows[target.take(remaining_rows).sample(MAX_TRAIN_ROWS, rng)]
            splits.append(
                (train_rows, validation_rows, RetrievalEvaluator(target.take(validation_rows), k))
            )

    def fit_split(split: tuple[Array, Array, RetrievalEvaluator]) -> ValidationSplit:
        train_rows, validation_rows, retrieval_evaluator = split
        scatter_statistics = ScatterStatistics.from_data(U[train_rows], target.take(train_rows))
        basis = scatter_statistics.axes.T
        return ValidationSplit(
            scatter_statistics,
            U[validation_rows] @ basis,
            scatter_statistics.mean @ basis,
            retrieval_evaluator,
        )

    nonempty_splits = [split for split in splits if len(split[2].queries)]
    return threads.parallel_map(
        fit_split, nonempty_splits[:2] if len(U) >= MIN_ROWS_FOR_TWO_SPLITS else nonempty_splits
    )


def _sample_validation_rows(rows: Array, strata: Array, rng: Generator) -> Array:
    """Return a sample of the held-out `rows` that keeps several rows per sampled class."""
    if len(rows) <= MAX_VALIDATION_ROWS:
        return rows
    rows = rng.permutation(rows)
    # Relabel the classes randomly, and fill the sample in label order.
    classes = rng.permutation(strata.max() + 1)[strata[rows]]
    class_order = np.argsort(classes, kind="stable")
    rank_in_class = np.arange(len(rows)) - np.searchsorted(
        classes[class_order], classes[class_order]
    )
    max_per_class = max(
        MIN_ROWS_PER_CLASS, math.ceil(MAX_VALIDATION_ROWS / len(np.unique(classes)))
    )
    return np.sort(rows[class_order][rank_in_class < max_per_class][:MAX_VALIDATION_ROWS])
