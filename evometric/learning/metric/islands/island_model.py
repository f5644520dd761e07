"""The island model: assigns rows to the islands, and averages their metrics into one.

This search is limited by overfitting, not by optimization. Each island overfits different rows, so
much of the noise cancels in the mean of their metrics.
"""

import logging
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import group_duplicates
from evometric.data.linear_algebra import (
    average_metrics,
    compress_rows,
    normalize_variance,
    truncate_rank,
)
from evometric.data.splits import assign_folds
from evometric.data.target import Target
from evometric.evolution.problem import Islands
from evometric.kernels import threads
from evometric.learning.initialization.initial_metrics import MIN_FIT_ROWS
from evometric.learning.initialization.initializers import Initializer
from evometric.learning.metric.islands.initialization import IslandRows, compute_initial_metrics
from evometric.learning.metric.islands.island import Island
from evometric.learning.metric_form import MetricForm
from evometric.learning.objectives.names import ObjectiveName

logger = logging.getLogger(__name__)

MIN_FOLDS = 5  # With fewer islands, each still holds out only a fifth of the rows.
N_SHARED_FOLDS = 10  # With migration, one of this many folds is held out of all islands.
# Transforming an island's rows by a candidate dominates the run time, so the rows are subsampled to
# about this many multiplications per candidate.
MAX_MULTIPLICATIONS = 4_000_000
SELECTION_ROW_LIMITS = (2400, 16_000)
MAX_FIT_ROWS = 10_000
MAX_VALIDATION_ROWS = 600
N_VARIANCE_ROWS = 2000  # Sample size for estimating the variance under each island's metric.


class IslandsProblem(Islands[Array]):
    """Each of `n_islands` holds out one fold, and fits the initializers to the other folds."""

    problems: list[Island]

    def __init__(
        self,
        U: Array,
        target: Target,
        k: int,
        form: MetricForm,
        initializers: Mapping[str, Initializer],
        n_islands: int,
        rng: Generator,
        has_migration: bool = False,
    ) -> None:
        n_columns = U.shape[1]
        self.measure = ObjectiveName.CANDIDATE_NEIGHBORS if target.scorer else ObjectiveName.SMOOTH
        self.form = form
        self.rank = form.get_rank(n_columns)
        self.variance_sample = compress_rows(U[target.sample(N_VARIANCE_ROWS, rng)])
        n_genes = n_columns if form.diagonal else self.rank * form.get_feature_count(n_columns)
        max_rows = int(np.clip(MAX_MULTIPLICATIONS // n_genes, *SELECTION_ROW_LIMITS))
        target = group_duplicates(U, target)
        folds = assign_folds(target, max(n_islands, MIN_FOLDS), rng)
        is_shared = np.zeros(len(U), bool)
        if has_migration:  # A migrant has been selected on the other islands' folds.
            is_shared = assign_folds(target, N_SHARED_FOLDS, rng) == 0
        rows = [
            _split_rows(folds == fold, is_shared, target, max_rows, rng)
            for fold in range(n_islands)
        ]
        logger.debug("Fitting initializers %s on %d islands", list(initializers), n_islands)
        initial_metrics = compute_initial_metrics(U, target, rows, initializers, k, form)
        self.problems = threads.parallel_map(
            lambda i: Island(U, target, rows[i], k, form, initial_metrics[i]), range(n_islands)
        )

    def decode(self, genomes: Array) -> Array:
        """Return the mean of the islands' metrics, truncated to the requested rank."""
        # Normalization gives every island the same weight in the mean.
        Ls = [
            normalize_variance(island.decode(genome), self.variance_sample)
            for island, genome in zip(self.problems, genomes, strict=True)
        ]
        if self.form.diagonal:
            return np.asarray(np.mean(Ls, axis=0))
        L = average_metrics(Ls)
        # Truncation also sorts the rows of L by their contribution to the distances.
        return truncate_rank(L, self.variance_sample, self.rank)

    def convert_migrants(self, genomes: Array, source: int, target: int, residents: Array) -> Array:
        """Return corrections to the target's initial metric that give the migrants' metrics."""
        source_island, target_island = self.problems[source], self.problems[target]
        if self.form.diagonal:
            return np.asarray(genomes * source_island.feature_map / target_island.feature_map)
        conversion = source_island.feature_map @ np.linalg.pinv(target_island.feature_map)
        Ls = source_island.to_matrices(genomes) @ conversion
        # Of the rotations of an L, which all are one metric, crossover needs the residents' one.
        left, _, right = np.linalg.svd(
            target_island.to_matrices(residents).mean(axis=0) @ Ls.swapaxes(1, 2)
        )
        return np.asarray((left @ right @ Ls).reshape(genomes.shape))


def _split_rows(
    is_validation: Array, is_shared: Array, target: Target, max_rows: int, rng: Generator
) -> IslandRows:
    """`is_shared` marks the rows that all islands hold out."""

    def sample_rows(mask: Array, size: int) -> Array:
        rows = np.flatnonzero(mask)
        return np.asarray(rows[target.take(rows).sample(size, rng)])

    is_training = ~is_validation & ~is_shared
    if np.count_nonzero(is_training) < MIN_FIT_ROWS:  # Too few rows to hold any out.
        is_training = np.ones_like(is_training)
    selection, fit = sample_rows(is_training, max_rows), sample_rows(is_training, MAX_FIT_ROWS)
    validation = sample_rows(~is_training & ~is_shared, MAX_VALIDATION_ROWS)
    if not is_shared.any():
        return IslandRows(selection, fit, validation, monitored=validation)
    return IslandRows(
        selection, fit, validation, sample_rows(~is_training & is_shared, MAX_VALIDATION_ROWS)
    )
