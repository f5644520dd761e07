"""The candidate neighbors on which an island's metrics are scored, and conflicts among them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import count_rows_outside_group
from evometric.data.linear_algebra import transform_rows
from evometric.data.target import ClassificationTarget, Target
from evometric.kernels import threads
from evometric.kernels.jit import jit_inline, jit_noinline
from evometric.kernels.simd import LANES
from evometric.learning.objectives.candidate_distances import CandidateNeighbors
from evometric.learning.objectives.smooth_error import (
    compute_smooth_losses,
    compute_vote_weights,
    estimate_intrinsic_dimension,
)
from evometric.neighbors.search import build_batch_layout, find_nearest

N_CANDIDATES = 32  # More distant rows have a negligible weight in the vote.
SAMPLE_SIZE = 400  # Rows scored per generation, so that its time hardly grows with the data.


class Conflicts(NamedTuple):
    """What `sample_conflict` draws from. Kernels receive it as an unnamed tuple."""

    rows: Array
    candidates: Array
    gradients: Array  # Of each row's loss, by the logarithm of each candidate's weight.
    cumulative_weights: Array  # Of the rows' influences on the loss.


class Neighborhoods:
    """The queries' nearest neighbors under `anchor`, which are candidates for metrics near it.

    Parameters
    ----------
    U, target : the island's rows.
    groups : each row's group code. Rows of one group are not candidates for each other.
    queries, train_rows : indices of the rows to predict, and of those that may be candidates.
    anchor : the metric under which the candidates are searched.
    manhattan : whether to use Manhattan instead of Euclidean distances.
    """

    def __init__(
        self,
        U: Array,
        target: Target,
        groups: Array,
        queries: Array,
        train_rows: Array,
        anchor: Array,
        manhattan: bool,
    ) -> None:
        self.manhattan = manhattan
        n_candidates = min(
            N_CANDIDATES, count_rows_outside_group(len(train_rows), groups[train_rows])
        )
        p = 1.0 if manhattan else 2.0
        Z = transform_rows(U, anchor).astype(float)
        layout = build_batch_layout(
            Z[train_rows], len(queries), p, n_candidates + np.bincount(groups).max()
        )
        distances, indices = find_nearest(
            layout, Z[queries], n_candidates, (groups[queries], groups[train_rows])
        )
        candidate_rows = train_rows[indices]
        self.power = round(estimate_intrinsic_dimension(distances))
        query_values = target.values[queries, None]
        neighbor_values = target.values[candidate_rows]
        residuals = (
            neighbor_values != query_values
            if isinstance(target, ClassificationTarget)
            else neighbor_values - query_values
        )
        # A row whose candidates all match its target has zero loss under every metric.
        is_scored = np.count_nonzero(residuals, axis=1) > 0
        is_scored[0] = True  # Keeps one row, so that sampling is always possible.
        self._is_scored = is_scored
        self._all_candidates = candidate_rows
        self.rows = queries[is_scored]
        self.candidates = candidate_rows[is_scored]
        self.residuals = (residuals[is_scored] / np.sqrt(target.error_scale)).astype(np.float32)
        weights = target.weights[self.rows] / target.weights[queries].sum()
        self._weights = (weights * max(1, len(self.rows) / SAMPLE_SIZE)).astype(np.float32)
        self._table = CandidateNeighbors(U, self.rows, self.candidates)
        vote_weights = compute_vote_weights(
            distances[is_scored].astype(np.float32) ** 2, self.power
        )
        mean_residual = np.einsum("ij,ij->i", vote_weights, self.residuals)[:, None]
        gradients = mean_residual * vote_weights * (self.residuals - mean_residual)
        influences = weights * np.einsum("ij->i", np.abs(gradients))
        self.conflicts = Conflicts(self.rows, self.candidates, gradients, influences.cumsum())

    def estimate_errors(self, Ls: Array, rng: Generator) -> Array:
        """Estimate each metric's smooth error, on one new sample of rows for all metrics."""
        queries = self._sample_queries(rng)
        return compute_smooth_losses(
            self._table, queries, Ls, self.manhattan, self.residuals, self._weights, self.power
        )

    def compute_row_losses(self, Ls: Array, rng: Generator) -> Array:
        """Return the smooth losses on a new sample of rows, of shape (metrics, rows)."""
        queries = self._sample_queries(rng)
        losses = []
        for distances in self._iter_distances(Ls, queries):
            weights = compute_vote_weights(
                distances**2 if self.manhattan else distances, self.power
            )
            losses.append((weights * self.residuals[queries]).sum(axis=1) ** 2)
        return np.array(losses, float)

    def _sample_queries(self, rng: Generator) -> Array | slice:
        if len(self.rows) <= SAMPLE_SIZE:
            return slice(None)
        return np.asarray(rng.choice(len(self.rows), SAMPLE_SIZE, replace=False))

    def _iter_distances(self, Ls: Array, queries: Array | slice) -> Iterator[Array]:
        """Yield each metric's (queries, candidates) distances. Euclidean ones are squared."""
        for batch in threads.make_batches(len(Ls), LANES):
            distances = self._table.compute_distances(Ls[batch], self.manhattan, queries)
            yield from np.moveaxis(distances, 2, 0)[: batch.stop - batch.start]

    def iter_neighbors(self, Ls: Array, k: int) -> Iterator[Array]:
        """Yield, for each metric, every query's k nearest candidates, nearest first."""
        for distances in self._iter_distances(Ls, slice(None)):
            indices = np.argsort(distances, axis=1)[:, :k]
            neighbors = self._all_candidates[:, :k].copy()
            neighbors[self._is_scored] = np.take_along_axis(self.candidates, indices, axis=1)
            yield neighbors


@jit_noinline
def sample_conflict(conflicts: Any, draws: Array) -> tuple[int, int, int]:
    """Return a nearly misclassified row, a neighbor that raises its loss, and one that lowers it.

    Each is drawn in proportion to its influence on the loss, by one of three uniform `draws`.
    """
    rows, candidates, gradients, cumulative_weights = conflicts
    threshold = draws[0] * cumulative_weights[len(rows) - 1]
    index, end = 0, len(rows) - 1
    while index < end:
        middle = (index + end) // 2
        index, end = (
            (middle + 1, end) if cumulative_weights[middle] < threshold else (index, middle)
        )
    harmful_column = _sample_column(gradients, index, 1.0, draws[1])
    helpful_column = _sample_column(gradients, index, -1.0, draws[2])
    return rows[index], candidates[index, harmful_column], candidates[index, helpful_column]


@jit_inline
def _sample_column(gradients: Array, row: int, sign: float, draw: float) -> int:
    """Return a column in proportion to the part of its gradient that has `sign`."""
    remainder = 0.0
    for column in range(gradients.shape[1]):
        remainder += draw * max(0.0, sign * gradients[row, column])
    for column in range(gradients.shape[1]):
        remainder -= max(0.0, sign * gradients[row, column])
        if remainder <= 0:
            return column
    return int(gradients.shape[1] - 1)
