"""One member of an ensemble: a metric, and the parameters of its neighbors' vote."""

from dataclasses import dataclass

import numpy as np

from evometric.arrays import Array
from evometric.data.linear_algebra import transform_rows
from evometric.data.target import ClassificationTarget, Target
from evometric.learning.cosine.cosine_map import CosineMap
from evometric.learning.ensemble.kriging import compute_kriging_weights

MAX_NEIGHBORS = 256  # Kriging time is cubic in the neighbor count.


@dataclass(frozen=True)
class Member:
    """A metric and its vote.

    Attributes
    ----------
    L : a matrix or its diagonal, which gives the rows a variance near 1.
    p : the order of the Minkowski distance.
    warp : an index into the ensemble's `warps`.
    warp_weight : interpolates between the unwarped features (0) and the warped features (1).
    k : the number of neighbors.
    bandwidth : the kriging bandwidth, as a multiple of the neighbors' mean distance.
    noise : the kriging noise.
    sharpness : the exponent applied to the class votes.
    center : as in `CosineMap`, or None if the distance is not a cosine.
    """

    L: Array
    p: float
    warp: int
    warp_weight: float
    k: int
    bandwidth: float
    noise: float
    sharpness: float
    center: Array | None = None

    def transform_features(self, features: Array, warped: list[Array]) -> Array:
        """Return the rows in this member's space. `warped` holds `features` under each warp."""
        if self.center is not None:
            return CosineMap(self.center, self.L)(features)
        if self.warp_weight:
            features = features + self.warp_weight * (warped[self.warp] - features)
        return np.ascontiguousarray(transform_rows(features, self.L))

    def compute_outputs(
        self, target: Target, Z: Array, Q: Array, search_result: tuple[Array, Array]
    ) -> Array:
        """Return the outputs for Q. `search_result` holds its distances and indices in Z."""
        _, neighbors = search_result
        votes = target.vote(neighbors, self._compute_kriging_weights(target, Z, Q, search_result))
        return (
            self._sharpen_votes(votes, target)
            if isinstance(target, ClassificationTarget)
            else votes
        )

    def compute_neighbor_weights(
        self, target: Target, Z: Array, Q: Array, search_result: tuple[Array, Array]
    ) -> Array:
        """Return the neighbor weights for which `target.vote` equals `compute_outputs`."""
        weights = self._compute_kriging_weights(target, Z, Q, search_result)
        if not isinstance(target, ClassificationTarget):
            return weights
        _, neighbors = search_result
        votes = target.vote(neighbors, weights)
        scale_factors = np.zeros_like(votes)
        np.divide(self._sharpen_votes(votes, target), votes, out=scale_factors, where=votes > 0)
        return np.asarray(
            weights * np.take_along_axis(scale_factors, target.values[neighbors], axis=1)
        )

    def _compute_kriging_weights(
        self, target: Target, Z: Array, Q: Array, search_result: tuple[Array, Array]
    ) -> Array:
        distances, neighbors = search_result
        bandwidths = self.bandwidth * (distances.mean(axis=1) + 1e-3)
        noise_variances = self.noise / target.sample_weights[neighbors]
        # Kriging supports only p=1 and p=2, so any other p uses the Manhattan distance.
        return compute_kriging_weights(Z, Q, neighbors, bandwidths, noise_variances, self.p != 2)

    def _sharpen_votes(self, votes: Array, target: ClassificationTarget) -> Array:
        probabilities = np.maximum(votes, 0)  # Kriging weights can be negative.
        probabilities *= target.class_weights
        np.power(probabilities, self.sharpness, out=probabilities, where=probabilities > 0)
        probabilities /= np.einsum("ij->i", probabilities)[:, None]
        return np.asarray(probabilities)
