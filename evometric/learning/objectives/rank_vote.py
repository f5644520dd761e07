"""The smooth error of a vote whose weights decay with the neighbor's rank."""

import numpy as np

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.neighbors.votes import compute_rank_weights


class RankWeightedVote:
    """Scores `neighbors`: indices into `train_target`, (queries, n_neighbors), nearest first.

    Parameters
    ----------
    train_target, query_target : the targets of the candidate neighbors and of the queries.
    k : the size of the unweighted vote whose error is estimated.
    max_neighbors : the number of candidates available to every query, which caps `n_neighbors`.
    """

    def __init__(
        self, train_target: Target, query_target: Target, k: int, max_neighbors: int
    ) -> None:
        self.train_target = train_target
        self.query_target = query_target
        self.k = k
        self._weights = np.tile(compute_rank_weights(k, max_neighbors), (len(query_target), 1))
        self.n_neighbors: int = self._weights.shape[1]

    def compute_smooth_error(self, neighbors: Array) -> float:
        outputs = self.train_target.vote(neighbors, self._weights)
        return self.query_target.compute_smooth_error(outputs, self.k)

    def compute_fitness(self, neighbors: Array, complexity: float = 0.0) -> tuple[float, float]:
        """Return the fitness, and the exact error of the unweighted vote of the k nearest."""
        error = self.query_target.compute_error(self.train_target.vote(neighbors[:, : self.k]))
        smooth_error = self.compute_smooth_error(neighbors)
        return self.query_target.compute_fitness(error, smooth_error, complexity), error
