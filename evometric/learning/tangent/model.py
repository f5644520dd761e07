"""A fitted tangent distance, and the vote of the nearest images under it."""

from dataclasses import dataclass, replace

import numpy as np

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.target import Target
from evometric.kernels import threads
from evometric.learning.calibration import Calibration
from evometric.learning.tangent.distance import (
    N_TANGENTS,
    build_tangent_bundles,
    compute_gram_matrices,
    compute_squared_tangent_distances,
)
from evometric.neighbors.layout import Layout, TransientCacheMixin
from evometric.neighbors.search import build_batch_layout, find_nearest

N_CANDIDATES = 96  # Euclidean nearest neighbors that the tangent distance re-ranks.


@dataclass(frozen=True)
class TangentVote:
    smoothing: float
    stiffness: Array  # Penalty per invariance: 0 is full invariance, and infinity is none.
    k: int
    sharpness: float  # A neighbor's weight is its squared distance to the power of -sharpness.

    def compute_neighbor_weights(
        self, target: Target, grams: Array, candidates: Array
    ) -> tuple[Array, Array]:
        """Return each query's neighbor indices and their weights."""
        squared_distances = compute_squared_tangent_distances(grams, self.stiffness).ravel()[
            : candidates.size
        ]
        squared_distances = np.maximum(squared_distances, 1e-6).reshape(candidates.shape)
        nearest_columns = np.argsort(squared_distances, axis=1, kind="stable")[:, : self.k]
        squared_distances = np.take_along_axis(squared_distances, nearest_columns, 1).astype(float)
        weights = (squared_distances[:, :1] / squared_distances) ** self.sharpness
        neighbors = np.take_along_axis(candidates, nearest_columns, 1)
        weights *= target.weights[neighbors]
        return neighbors, weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class TangentModel(TransientCacheMixin):
    vote: TangentVote
    images: Array
    max_intensity: float  # Largest absolute pixel value in training, by which `images` is divided.
    target: Target
    calibration: Calibration | None = None  # None in models of format 1.

    @cached_property
    def _index(self) -> tuple[Array, Array, Layout]:
        bundles = build_tangent_bundles(self.images, self.vote.smoothing)
        indexed_rows = np.flatnonzero(self.target.weights)
        return (
            bundles,
            indexed_rows,
            build_batch_layout(bundles[indexed_rows, N_TANGENTS].astype(float), len(indexed_rows)),
        )

    def compute_outputs(self, X: Array) -> Array:
        if self.calibration:
            return self.calibration(self.target, *self.compute_neighbor_weights(X))
        return self.target.vote(*self.compute_neighbor_weights(X))

    def compute_neighbor_weights(self, X: Array) -> tuple[Array, Array]:
        """Return each row's neighbor indices and their weights."""
        batches = [
            self._compute_batch_weights(X[batch]) for batch in threads.make_batches(len(X), 1024)
        ]
        neighbors, weights = zip(*batches, strict=True)
        return np.vstack(neighbors), np.vstack(weights)

    def add_rows(self, X: Array, target: Target) -> "TangentModel":
        """Return a copy for `target`, in which X is the last rows. Earlier rows are unchanged."""
        images = np.vstack([self.images[: len(target) - len(X)], self._to_images(X)])
        return replace(self, images=images, target=target)

    def _compute_batch_weights(self, X: Array) -> tuple[Array, Array]:
        bundles, indexed_rows, layout = self._index
        queries = build_tangent_bundles(self._to_images(X), self.vote.smoothing)
        _, indices = find_nearest(
            layout, queries[:, N_TANGENTS].astype(float), min(N_CANDIDATES, len(indexed_rows))
        )
        candidate_rows = indexed_rows[indices]
        return self.vote.compute_neighbor_weights(
            self.target, compute_gram_matrices(queries, bundles, candidate_rows), candidate_rows
        )

    def _to_images(self, X: Array) -> Array:
        intensity_limit = 1e9 * self.max_intensity  # Clipping prevents float32 overflow.
        pixels = X.clip(-intensity_limit, intensity_limit) / self.max_intensity
        return np.asarray(pixels.astype(np.float32).reshape(-1, *self.images.shape[1:]))
