"""Prediction with a metric for each class."""

from dataclasses import dataclass

import numpy as np

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.scaling import ColumnScaler
from evometric.data.target import Target
from evometric.kernels import threads
from evometric.neighbors.layout import Layout, TransientCacheMixin
from evometric.neighbors.search import build_batch_layout, search_neighbors

ROUND_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class PerClassMetrics(TransientCacheMixin):
    Ls: Array
    k: int
    scaling: ColumnScaler
    rows: Array  # Standardized training rows.
    target: Target

    @cached_property
    def _indexes(self) -> list[tuple[Array, Array, Layout]]:
        rows_by_class = [
            np.flatnonzero(self.target.values == label) for label in range(len(self.Ls))
        ]
        return [
            (L, ids, build_batch_layout(self.rows[ids] @ L.T, len(ids)))
            for L, ids in zip(self.Ls, rows_by_class, strict=True)
        ]

    def compute_outputs(self, X: Array) -> Array:
        U = self.scaling(X)
        nearest_distances = np.full((len(X), self.k), np.inf)  # Each query's k smallest so far.

        def search_class(index: tuple[Array, Array, Layout]) -> tuple[Array, Array]:
            L, ids, layout = index
            k = min(self.k, len(ids))
            result = search_neighbors(layout, U @ L.T, k, limits=radii)
            return result.distances.reshape(-1, k), ids[result.neighbors].reshape(-1, k)

        # Search the classes in rounds of increasing size, bounded by the previous rounds' radii.
        candidates = []
        radii = nearest_distances[:, -1]
        round_start = 0
        while round_start < len(self.Ls):
            round_end = ROUND_GROWTH_FACTOR * (round_start + 1)
            results = threads.parallel_map(search_class, self._indexes[round_start:round_end])
            distances, ids = map(np.hstack, zip(*results, strict=True))
            nearest_distances = np.partition(np.hstack([nearest_distances, distances]), self.k - 1)[
                :, : self.k
            ]
            radii = nearest_distances[:, -1]
            queries, columns = np.nonzero((distances <= radii[:, None]) & (distances < np.inf))
            candidates.append((queries, distances[queries, columns], ids[queries, columns]))
            round_start = round_end

        queries, distances, ids = map(np.concatenate, zip(*candidates, strict=True))
        is_within_radius = distances <= radii[queries]
        queries, distances, ids = (
            queries[is_within_radius],
            distances[is_within_radius],
            ids[is_within_radius],
        )
        sorted_indices = np.lexsort((ids, distances, queries))
        query_offsets = np.searchsorted(queries[sorted_indices], np.arange(len(X)))
        return self.target.compute_weighted_vote(
            ids[sorted_indices][query_offsets[:, None] + np.arange(self.k)]
        )
