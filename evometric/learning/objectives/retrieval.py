"""Retrieval scores: each row is a query, and the other rows of its class are relevant to it."""

from typing import NamedTuple

import numpy as np

from evometric.arrays import Array
from evometric.data.groups import get_groups
from evometric.data.target import Target
from evometric.exceptions import DataError
from evometric.kernels import threads
from evometric.neighbors.search import build_batch_layout, search_neighbors

N_EXTRA_RANKS = 32  # Ranks beyond the largest R that `average_precision` includes.
MAX_BATCH_NEIGHBORS = 2_000_000  # Maximum number of neighbors returned per batch of queries.


class RetrievalScores(NamedTuple):
    """Means over the queries. R is the number of rows that are relevant to a query."""

    precision_at_k: float  # Fraction of the k nearest rows that are relevant.
    map_at_r: float  # 1 if the R nearest rows are all relevant (Musgrave, Belongie and Lim, 2020).
    average_precision: (
        float  # Average precision that includes ranks beyond R, and so has a lower variance.
    )


class RetrievalEvaluator:
    """Scores retrieval. The queries are the rows that have a relevant row in another group.

    For regression, the classes are the target's deciles.
    """

    def __init__(self, target: Target, k: int, p: float = 2.0) -> None:
        self.k = k
        self.p = p
        self.classes = target.get_strata()
        self.groups = get_groups(target)
        class_group_codes = self.groups * (self.classes.max() + 1) + self.classes
        n_relevant = _count_occurrences(self.classes) - _count_occurrences(class_group_codes)
        self.queries = np.flatnonzero(n_relevant)
        self.n_relevant = n_relevant[self.queries]
        self.weights = target.weights[self.queries]

    def compute_scores(self, Z: Array) -> RetrievalScores:
        if len(self.queries) == 0:
            raise DataError(
                "Retrieval scores are undefined: no class in y has two rows in different groups. "
                "Provide at least two rows per class."
            )
        Z = np.ascontiguousarray(Z, float)
        n_neighbors = min(len(Z) - 1, max(self.k, self.n_relevant.max() + N_EXTRA_RANKS))
        layout = build_batch_layout(Z, len(self.queries), self.p)
        batch_scores = []
        for batch in threads.make_batches(
            len(self.queries), max(1, MAX_BATCH_NEIGHBORS // n_neighbors)
        ):
            rows = self.queries[batch]
            result = search_neighbors(
                layout, Z[rows], n_neighbors, groups=(self.groups[rows], self.groups)
            )
            neighbors = result.neighbors.reshape(-1, n_neighbors)
            is_relevant = (self.classes[neighbors] == self.classes[rows, None]) & (neighbors >= 0)
            batch_scores.append(self._score_queries(is_relevant, self.n_relevant[batch]))
        return RetrievalScores(
            *np.average(np.vstack(batch_scores), axis=0, weights=self.weights).tolist()
        )

    def _score_queries(self, is_relevant: Array, n_relevant: Array) -> Array:
        ranks = np.arange(1, is_relevant.shape[1] + 1)
        precisions = is_relevant * is_relevant.cumsum(axis=1) / ranks
        precision_sum_at_r = (precisions * (ranks <= n_relevant[:, None])).sum(axis=1)
        precision_at_k = is_relevant[:, : self.k].sum(axis=1) / self.k
        return np.column_stack(
            [precision_at_k, precision_sum_at_r / n_relevant, precisions.sum(axis=1) / n_relevant]
        )


def _count_occurrences(values: Array) -> Array:
    _, inverse_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse_indices])
