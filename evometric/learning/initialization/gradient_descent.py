"""Metrics that are fitted by gradient descent on a soft vote."""

from collections.abc import Callable

import numpy as np

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.learning.lbfgs import minimize_lbfgs
from evometric.learning.objectives.soft_vote import SoftVote

# The candidate neighbors are refreshed between rounds. More steps overfit.
N_ROUNDS = 2
N_STEPS = 12
INITIAL_NORM = 4  # Large enough that L-BFGS's first step, of length 1, is a moderate change.

# Penalties are in units of rows, so their effect shrinks as the dataset grows. They were tuned on
# held-out error.
DIAGONAL_PENALTY = 0.1
OFF_DIAGONAL_FACTOR = 16  # Penalty of an off-diagonal entry, relative to a diagonal one.
SEGMENT_PENALTY = 1.5

# Maps parameters to the rows Z, and to a function that backpropagates Z's gradient to them.
Embedding = Callable[[Array], tuple[Array, Callable[[Array], Array]]]


def fit_softmax(U: Array, target: Target) -> Array:
    """Return a full L, fitted from the identity."""
    d = U.shape[1]
    soft_vote = SoftVote(U, target)
    scale = soft_vote.initial_scale * np.sqrt(d) / INITIAL_NORM
    penalty_factors = np.where(np.eye(d), 1.0, OFF_DIAGONAL_FACTOR)
    scaled_features = (scale * U).astype(np.float32)

    def embed(L: Array) -> tuple[Array, Callable[[Array], Array]]:
        return scaled_features @ L.T.astype(
            np.float32
        ), lambda gradient: gradient.T @ scaled_features

    initial_metric = np.eye(d) * INITIAL_NORM / np.sqrt(d)
    return _minimize_loss(
        embed, initial_metric, soft_vote, DIAGONAL_PENALTY * scale**2 * penalty_factors
    )


def fit_segment_weights(
    segments: Array, initial_weights: Array, target: Target, manhattan: bool
) -> Array:
    """Return positive weights, (features, segments), for features that are sums of segments.

    `segments` has the shape (features, rows, segments). Each weight is its initial value times a
    factor per feature and a factor per segment. The parameters are the logarithms of these factors.
    """

    def sum_segments(weights: Array) -> Array:
        return np.asarray((segments @ weights[:, :, None].astype(np.float32))[:, :, 0].T)

    soft_vote = SoftVote(sum_segments(initial_weights), target, manhattan)
    # The first softmax is three times as sharp as at `initial_scale`, so near rows dominate.
    initial_weights = initial_weights * soft_vote.initial_scale * (3 if manhattan else 3**0.5)

    def to_weights(log_factors: Array) -> Array:
        log_feature_factors, log_segment_factors = np.hsplit(log_factors, [1])
        return np.asarray(
            initial_weights * np.exp(np.clip(log_feature_factors + log_segment_factors, -20, 12))
        )

    def embed(log_factors: Array) -> tuple[Array, Callable[[Array], Array]]:
        weights = to_weights(log_factors)

        def backpropagate(gradient: Array) -> Array:
            segment_gradient = (
                weights * (np.ascontiguousarray(gradient.T)[:, None, :] @ segments)[:, 0]
            )
            return np.column_stack([segment_gradient.sum(axis=1), segment_gradient])

        return sum_segments(weights), backpropagate

    n_features, n_segments = initial_weights.shape
    return to_weights(
        _minimize_loss(embed, np.zeros((n_features, 1 + n_segments)), soft_vote, SEGMENT_PENALTY)
    )


def _minimize_loss(
    embed: Embedding, parameters: Array, vote: SoftVote, penalty: Array | float
) -> Array:
    """Minimize the vote's loss plus penalty · parameters² / n_rows, starting at `parameters`."""

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        Z, backpropagate = embed(parameters)
        loss, gradient = vote(Z)
        weight_decay = penalty * parameters / len(Z)
        return loss + float((weight_decay * parameters).sum()), backpropagate(
            gradient
        ) + 2 * weight_decay

    for round_index in range(N_ROUNDS):
        if round_index > 0:
            vote.refresh_candidates(embed(parameters)[0])
        parameters, _ = minimize_lbfgs(compute_loss, parameters, N_STEPS)
    return parameters
