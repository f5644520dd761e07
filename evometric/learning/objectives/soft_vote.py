"""The loss of a softmax vote, as in NCA but restricted to each row's nearest neighbors."""

import numpy as np

from evometric.arrays import Array
from evometric.data.groups import count_rows_outside_group, get_groups
from evometric.data.target import ClassificationTarget, Target
from evometric.neighbors.pairs import Pairs, add_gradient, allocate_padded, compute_pair_distances
from evometric.neighbors.search import find_nearest_excluding_self

N_CANDIDATES = 40  # More distant rows have a negligible weight in the vote.
EPSILON = 0.05  # Added inside the logarithm, which bounds the influence of one outlier.


class SoftVote:
    """Computes the loss of rows Z and its gradient, on precomputed candidate neighbors.

    Weights decay as exp(-distance), so the metric's scale sets the effective neighbor count.
    """

    def __init__(self, Z: Array, target: Target, manhattan: bool = False) -> None:
        self.target = target
        self.manhattan = manhattan
        self.is_classification = isinstance(target, ClassificationTarget)
        self.weights = (target.weights / target.weights.sum()).astype(np.float32)[:, None]
        self._rows = allocate_padded(*Z.shape)
        self._gradient = allocate_padded(*Z.shape)
        # With Z scaled by `initial_scale`, neighbor 11 has 1/e of the weight of neighbor 1.
        p = 1 if manhattan else 2
        nearest_distances = self.refresh_candidates(Z)[:, :11] ** p
        distance_range = np.mean(nearest_distances[:, -1] - nearest_distances[:, 0])
        self.initial_scale = float(distance_range ** (-1 / p)) if distance_range > 1e-12 else 1.0

    def refresh_candidates(self, Z: Array) -> Array:
        """Search the candidate neighbors again, and return their distances."""
        groups = get_groups(self.target)
        n_candidates = min(N_CANDIDATES, count_rows_outside_group(len(Z), groups))
        distances, candidates = find_nearest_excluding_self(
            Z, n_candidates, 1.0 if self.manhattan else 2.0, None, groups
        )
        self.pairs = Pairs.from_table(np.arange(len(Z)), candidates, len(Z))
        query_values = self.target.values[:, None]
        neighbor_values = self.target.values[candidates]
        # A row's mean vote is then the probability of its true class, or its residual.
        votes = (
            neighbor_values == query_values
            if self.is_classification
            else neighbor_values - query_values
        )
        self.votes = (votes / np.sqrt(self.target.error_scale)).astype(np.float32)
        return distances

    def __call__(self, Z: Array) -> tuple[float, Array]:
        n_rows, n_features = Z.shape
        self._rows[:, :n_features] = Z
        distances = compute_pair_distances(self._rows, *self.pairs, self.manhattan).reshape(
            n_rows, -1
        )
        losses, grad_distances = self._compute_losses(distances)
        self._gradient.fill(0)
        add_gradient(
            self._rows, *self.pairs, self.manhattan, grad_distances.ravel(), self._gradient
        )
        return float((losses * self.weights).sum(dtype=float)), self._gradient[:, :n_features]

    def _compute_losses(self, distances: Array) -> tuple[Array, Array]:
        """Return each row's loss, and the weighted loss's gradient with respect to `distances`."""
        vote_weights = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -30))
        vote_weights /= np.einsum("ij->i", vote_weights)[:, None]
        weighted_vote = np.einsum("ij,ij->i", vote_weights, self.votes)[:, None]
        losses, grad_vote = (
            _compute_classification_loss(weighted_vote)
            if self.is_classification
            else _compute_regression_loss(weighted_vote)
        )
        vote_weights *= (weighted_vote - self.votes) * (grad_vote * self.weights)
        return losses, vote_weights


def _compute_classification_loss(probabilities: Array) -> tuple[Array, Array]:
    """Return the log loss for the true class's `probabilities`, and its derivative."""
    return -np.log(probabilities + EPSILON), -1 / (probabilities + EPSILON)


def _compute_regression_loss(residuals: Array) -> tuple[Array, Array]:
    """Return the loss and its derivative. The logarithm makes it robust to outliers."""
    shifted_squares = residuals**2 + EPSILON
    return np.log(shifted_squares), 2 * residuals / shifted_squares
