"""One island: a population of metric matrices, scored by smooth leave-one-out error."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import count_rows_outside_group, get_groups
from evometric.data.linear_algebra import transform_rows
from evometric.data.target import Target
from evometric.evolution.problem import NoisyProblem
from evometric.evolution.variation import sample_step_sizes
from evometric.learning.metric.islands.initialization import IslandRows
from evometric.learning.metric.islands.mutation import DiagonalMutation, FullMutation
from evometric.learning.metric.islands.neighborhoods import N_CANDIDATES, Neighborhoods
from evometric.learning.metric_form import MetricForm
from evometric.learning.objectives.leave_one_out import predict_held_out
from evometric.learning.objectives.names import ObjectiveName

REFRESH_INTERVAL = 10  # Generations between refreshes of the candidate neighbors.
MAX_QUERIES = 1500  # Size of the sample of query rows, which is redrawn at each refresh.
# Under a low-rank L, neighbors are far apart in its null space. Any rotation toward that space
# separates them and appears to help, unless the candidates include the rows that it brings closer.
# The training rows are therefore subsampled until about this many neighborhoods span each
# dimension.
NEIGHBORHOODS_PER_DIMENSION = 2

# The mutation step is log-normal, with a median that halves after STEP_HALF_LIFE generations.
INITIAL_STEP = 0.3
STEP_HALF_LIFE = 200
MAX_STEP = 3.0

# Penalty, in misclassified rows, per unit of the correction's off-diagonal energy. It keeps the
# metric near its initial value on small, noisy datasets. Above MIXING_LINEAR_LIMIT units per
# feature it grows logarithmically, so that datasets which gain much from mixing are not limited.
MIXING_PENALTY = 0.1
MIXING_LINEAR_LIMIT = 0.3


class Island(NoisyProblem[Array]):
    """A genome holds the entries of a correction to `initial_metric`, or of its diagonal.

    Parameters
    ----------
    U, target : all the rows.
    rows : the indices of this island's rows.
    k : the number of neighbors that predict each validation row.
    form : the form of the metric.
    initial_metric : an L, or its diagonal. The island's features are the rows transformed by it.
    """

    measure = ObjectiveName.SMOOTH

    def __init__(
        self,
        U: Array,
        target: Target,
        rows: IslandRows,
        k: int,
        form: MetricForm,
        initial_metric: Array,
    ) -> None:
        self.k = min(k, len(rows.selection))
        self.form = form
        self.raw_target = target.take(rows.selection)
        self.target = self.raw_target.compress_outliers()
        self.initial_metric = initial_metric
        features = transform_rows(U[rows.selection], initial_metric)
        std = np.sqrt(features.var(axis=0).mean()) or 1.0
        self.features = np.ascontiguousarray(features / std, np.float32)
        self.feature_map = initial_metric / std
        self.groups = get_groups(self.target)
        # The identity or, for a low rank, the leading principal axes.
        self.initial_correction = form.convert_metric(np.ones(len(initial_metric)), features)
        self.shape = self.initial_correction.shape
        is_low_rank = not form.diagonal and len(self.initial_correction) < len(initial_metric)
        self.max_train_rows = (
            N_CANDIDATES * NEIGHBORHOODS_PER_DIMENSION ** len(self.initial_correction)
            if is_low_rank
            else len(features)
        )
        self.mutation: DiagonalMutation | FullMutation
        if form.diagonal:
            self.mutation = DiagonalMutation(self.features)
        else:
            self.mutation = FullMutation(self.features, self.target)
        self.validation_features = transform_rows(U[rows.monitored], initial_metric) / std
        self.validation_target = target.take(rows.monitored)

    def to_matrices(self, genomes: Array) -> Array:
        return genomes.reshape(-1, *self.shape)

    def initial(self, size: int, rng: Generator) -> Array:
        """Return the correction that keeps the initial metric, and mutants of it."""
        genomes = self.repair(
            np.tile(self.initial_correction.ravel().astype(np.float32), (size, 1))
        )
        self._generation = 0
        self._refresh_candidates(genomes[0], None, rng)
        genomes[1:] = self.mutate(genomes[1:], 1.0, rng)
        return self.repair(genomes)

    def adapt(
        self, generation: int, genomes: Array, rng: Generator, metric: Array | None = None
    ) -> None:
        """`metric` is the L under which candidates are searched, if not the mean of `genomes`."""
        self._generation = generation
        if generation % REFRESH_INTERVAL == 0:
            self._refresh_candidates(genomes.mean(axis=0), metric, rng)

    def _refresh_candidates(self, anchor: Array, metric: Array | None, rng: Generator) -> None:
        queries = self.target.sample(MAX_QUERIES, rng)
        train_rows = self.target.sample(self.max_train_rows, rng)
        if count_rows_outside_group(len(train_rows), self.groups[train_rows]) == 0:
            # All sampled rows are in one group, so they would have no candidates.
            train_rows = np.arange(len(self.features))
        correction = anchor.reshape(self.shape).copy()
        self.set_state(
            {
                "correction": correction,
                "metric": correction if metric is None else metric,
                "queries": queries,
                "train_rows": train_rows,
            }
        )

    def get_state(self) -> dict[str, Any]:
        return self._state

    def set_state(self, state: dict[str, Any]) -> None:
        self._state = state
        self.neighborhoods = Neighborhoods(
            self.features,
            self.target,
            self.groups,
            state["queries"],
            state["train_rows"],
            state["metric"],
            self.form.is_manhattan,
        )
        self.mutation.set_anchor(state["correction"], self.neighborhoods)

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        age = self._generation / STEP_HALF_LIFE
        step_sizes = sample_step_sizes(strength * INITIAL_STEP, age, len(genomes), rng)
        Ls = np.ascontiguousarray(genomes, np.float32).reshape(len(genomes), *self.shape)
        self.mutation(Ls, np.minimum(step_sizes, MAX_STEP), rng)
        return Ls.reshape(genomes.shape)

    def repair(self, genomes: Array) -> Array:
        """Scale each L to the identity's norm, which does not affect the neighbors."""
        squared_norms = np.einsum("ij,ij->i", genomes, genomes) + 1e-30
        return np.asarray(genomes * np.sqrt(self.shape[0] / squared_norms)[:, None])

    def sample_scores(self, genomes: Array, rng: Generator) -> Array:
        Ls = self.to_matrices(genomes)
        return self.score_metrics(Ls, Ls, rng)

    def score_metrics(self, Ls: Array, corrections: Array, rng: Generator) -> Array:
        """Return the scores of `Ls`, with the mixing penalties of their `corrections`."""
        errors = self.neighborhoods.estimate_errors(Ls, rng)
        mixing_penalties = (
            0.0 if self.form.diagonal else _compute_mixing_penalties(corrections) / len(self.target)
        )
        if not self.raw_target.scorer:
            return np.array([errors + mixing_penalties, errors * self.raw_target.error_scale]).T
        # A scorer's loss is piecewise constant, so the smooth error is added to break ties.
        query_target = self.raw_target.take(self._state["queries"])
        neighbors_by_metric = self.neighborhoods.iter_neighbors(Ls, self.k)
        losses = np.array(
            [
                query_target.compute_error(self.raw_target.vote(neighbors))
                for neighbors in neighbors_by_metric
            ]
        )
        return np.column_stack(
            [losses / self.raw_target.error_normalizer + errors + mixing_penalties, losses]
        )

    def compute_case_errors(self, genomes: Array, rng: Generator) -> Array:
        return self.neighborhoods.compute_row_losses(self.to_matrices(genomes), rng)

    def monitor(self, generation: int, average: Array) -> dict[str, float]:
        """Compute the exact kNN validation error, every REFRESH_INTERVAL generations."""
        if generation % REFRESH_INTERVAL:
            return {}
        return {"validation": self.compute_validation_error(average.reshape(self.shape))}

    def compute_validation_error(self, L: Array) -> float:
        if len(self.validation_features) == 0:
            return math.nan
        Z = transform_rows(self.features, L)
        votes = predict_held_out(
            Z, self.raw_target, transform_rows(self.validation_features, L), self.k, self.form.p
        )
        return self.validation_target.compute_error(votes)

    def decode(self, genome: Array) -> Array:
        L = genome.reshape(self.shape)
        return np.asarray(
            L * self.initial_metric if self.form.diagonal else L @ self.initial_metric
        )


def _compute_mixing_penalties(Ls: Array) -> Array:
    """Return each metric's penalty for mixing features, in misclassified rows."""
    Ms = Ls.transpose(0, 2, 1) @ Ls
    n_features = Ms.shape[1]
    diagonals = Ms.diagonal(0, 1, 2)
    diagonal_mean_square = np.einsum("pi,pi->p", diagonals, diagonals) / n_features + 1e-30
    off_diagonal = np.einsum("pij,pij->p", Ms, Ms) / diagonal_mean_square - n_features
    linear_limit = MIXING_LINEAR_LIMIT * n_features
    return np.asarray(
        MIXING_PENALTY * linear_limit * np.log1p(np.maximum(off_diagonal, 0) / linear_limit)
    )
