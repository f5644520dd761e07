"""Evolution of a metric from links. A genome mixes fitted metrics and rescales the features.

The metrics are fitted once per fold of the rows, and each link is scored under the metrics fitted
without its rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.linear_algebra import truncate_rank
from evometric.evolution.problem import Problem
from evometric.evolution.variation import add_gaussian_noise
from evometric.exceptions import DataError
from evometric.kernels import threads
from evometric.learning.constraints import initializers
from evometric.learning.constraints.links import Links
from evometric.learning.objectives.constraint_ranking import (
    compute_error_rate,
    compute_smooth_error,
)
from evometric.learning.objectives.names import ObjectiveName

MAX_COLUMNS = 2048  # Fit time is cubic in the column count.
N_FOLDS = 4
MAX_SPLIT_REPEATS = 4
MIN_VALIDATION_LINKS = 60
MAX_VALIDATION_CONSTRAINTS = 1000  # Per fold.
N_SAMPLE_ROWS = 2000  # Rows used to estimate the variance of the data under a metric.

# Prior mixture weight of each initializer, which its gene multiplies.
PRIOR_WEIGHTS = {
    initializers.fit_identity: 0.1,
    initializers.fit_contrast: 0.5,
    initializers.fit_feature_weights: 0.4,
    initializers.fit_from_components: 3.0,
}
WEIGHT_LOG_RANGE = 3.0  # A gene in [-1, 1] multiplies by exp(gene * range).
SCALE_LOG_RANGE = 1.0
WEIGHT_STEP, WEIGHT_RATE = 0.2, 0.5
SCALE_STEP = 0.3
# Links between random rows say little about near neighbors, and their optimal metric is too flat
# for those. Each squared gene is therefore penalized by this fraction of the prior's smooth error.
WEIGHT_PENALTY = 0.2
SCALE_PENALTY = 0.05


@dataclass(frozen=True)
class Fold:
    roots: Array  # Each initializer's symmetric L, fitted without this fold.
    links: Links
    differences: Array


class ConstraintProblem(Problem[Array]):
    """A genome has one gene per initializer, then one per column of U."""

    measure = ObjectiveName.CONSTRAINTS
    bounds = (-1.0, 1.0)

    def __init__(self, U: Array, links: Links, n_components: int | None, rng: Generator) -> None:
        if U.shape[1] > MAX_COLUMNS:
            raise DataError(
                f"The pairs or triplets have {U.shape[1]:,} columns, but the maximum is "
                f"{MAX_COLUMNS:,}. Reduce the dimension first, for example with scikit-learn's PCA."
            )
        self.n_components = n_components
        self.sample_rows = U[rng.permutation(len(U))[:N_SAMPLE_ROWS]]
        prior_weights = dict(PRIOR_WEIGHTS)
        if not initializers.has_component_classes(U, links):
            del prior_weights[initializers.fit_from_components]
        self.prior_weights = np.array(list(prior_weights.values()))
        self.n_genes = len(prior_weights) + U.shape[1]

        def fit_roots(train_links: Links) -> Array:
            return np.array(
                [
                    initializers.compute_normalized_root(
                        fit_function(U, train_links), self.sample_rows
                    )
                    for fit_function in prior_weights
                ]
            )

        train_sets, validation_sets = zip(*_build_splits(links, rng), strict=True)
        self.roots, *fold_roots = threads.parallel_map(fit_roots, [links, *train_sets])
        self.folds = [
            Fold(metric_roots, fold_links, fold_links.compute_differences(U))
            for metric_roots, fold_links in zip(fold_roots, validation_sets, strict=True)
        ]
        self._prior_error = self._compute_errors(np.zeros(self.n_genes))[0]

    def initial(self, size: int, rng: Generator) -> Array:
        genomes = np.zeros((size, self.n_genes))
        genomes[1:] = self.mutate(genomes[1:], 1.0, rng)
        return self.repair(genomes)

    def _split_genes(self, genomes: Array) -> list[Array]:
        return np.split(genomes, [len(self.prior_weights)], axis=-1)

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        weights, scale_genes = self._split_genes(genomes)
        weights = add_gaussian_noise(weights, WEIGHT_STEP * strength, WEIGHT_RATE, rng)
        scale_genes = add_gaussian_noise(
            scale_genes, SCALE_STEP * strength, 1 / scale_genes.shape[1], rng
        )
        return np.hstack([weights, scale_genes])

    def score(self, genomes: Array) -> Array:
        return np.array([self._score_genome(genome) for genome in genomes])

    def _score_genome(self, genome: Array) -> tuple[float, float]:
        weights, scale_genes = self._split_genes(genome)
        penalty = float(
            WEIGHT_PENALTY * weights @ weights + SCALE_PENALTY * scale_genes @ scale_genes
        )
        smooth_error, error = self._compute_errors(genome)
        return smooth_error + penalty * self._prior_error, error

    def _compute_errors(self, genome: Array) -> tuple[float, float]:
        fold_errors = [
            (
                compute_smooth_error(squared_distances, fold.links)[0],
                compute_error_rate(squared_distances, fold.links),
            )
            for fold, squared_distances in zip(
                self.folds, self._compute_squared_distances(genome), strict=True
            )
        ]
        smooth_error, error = np.mean(fold_errors, axis=0)
        return smooth_error, error

    def _compute_squared_distances(self, genome: Array) -> list[Array]:
        transformed_differences = [
            fold.differences @ self._build_metric(genome, fold.roots).T for fold in self.folds
        ]
        return [np.einsum("ij,ij->i", Z, Z) for Z in transformed_differences]

    def compute_held_out_distances(self, genome: Array) -> tuple[Array, Array]:
        """Return the out-of-fold distances of the links, and their `is_near` mask."""
        is_near = np.concatenate([fold.links.is_near for fold in self.folds])
        return np.sqrt(np.concatenate(self._compute_squared_distances(genome))), is_near

    def decode(self, genome: Array) -> Array:
        return self._build_metric(genome, self.roots)

    def _build_metric(self, genome: Array, roots: Array) -> Array:
        weights, scale_genes = self._split_genes(genome)
        weights = self.prior_weights * np.exp(WEIGHT_LOG_RANGE * weights)
        L = np.tensordot(weights / weights.sum(), roots, 1) * np.exp(SCALE_LOG_RANGE * scale_genes)
        if self.n_components is None:
            return np.asarray(L)
        return truncate_rank(L, self.sample_rows, self.n_components)


def _build_splits(links: Links, rng: Generator) -> list[tuple[Links, Links]]:
    """Return each fold's training links and validation links, which have no row in common.

    If there are too few links, return one split that uses all of them for both.
    """
    splits: list[tuple[Links, Links]] = []
    validation_counts = np.zeros(2)  # Far links, near links.
    # If rows recur, few links lie within one fold, so a rare link type needs repeated splits.
    for _ in range(MAX_SPLIT_REPEATS):
        for train_links, validation_links in _generate_folds(links, rng):
            splits.append((train_links, validation_links))
            validation_counts += np.bincount(validation_links.is_near)
        if validation_counts.min() >= MIN_VALIDATION_LINKS:
            break
    return splits or [(links, links)]


def _generate_folds(links: Links, rng: Generator) -> Iterator[tuple[Links, Links]]:
    shuffled_indices = rng.permutation(len(links.constraints))
    constraint_ids = links.constraints[shuffled_indices]
    # A row gets its first constraint's fold, so disjoint constraints are never split.
    _, first_indices, inverse_indices = np.unique(
        constraint_ids, return_index=True, return_inverse=True
    )
    folds = (first_indices // constraint_ids.shape[1] % N_FOLDS)[inverse_indices].reshape(
        constraint_ids.shape
    )
    for fold in range(N_FOLDS):
        train_links = links.take(shuffled_indices[(folds != fold).all(axis=1)])
        validation_links = links.take(
            shuffled_indices[(folds == fold).all(axis=1)][:MAX_VALIDATION_CONSTRAINTS]
        )
        if train_links.has_near_and_far and validation_links.has_near_and_far:
            yield train_links, validation_links
