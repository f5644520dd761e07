"""The fraction of comparisons that a metric violates, and its smooth approximation."""

import numpy as np
from scipy.special import expit

from evometric.arrays import Array
from evometric.learning.constraints.links import Links

SIGMOID_SLOPE = 3.0  # A difference of one standard deviation nearly saturates the sigmoid.
EPSILON = 0.02  # Fraction of the mean that is added, so that a zero length has a logarithm.


def compute_error_rate(squared_lengths: Array, links: Links) -> float:
    """Return the fraction of comparisons in which the near link is longer. A tie counts half."""
    near_indices, far_indices = links.comparisons
    return float(
        np.mean(1 + np.sign(squared_lengths[near_indices] - squared_lengths[far_indices])) / 2
    )


def compute_smooth_error(squared_lengths: Array, links: Links) -> tuple[float, Array]:
    """Return a smooth `compute_error_rate`, and its gradient with respect to `squared_lengths`.

    Lengths are compared as z-scores of their logarithms, so the loss is scale-invariant. Each
    comparison contributes at most 1, so a wrong or contradictory constraint cannot dominate.
    """
    near_indices, far_indices = links.comparisons
    shifted_squared_lengths = squared_lengths + EPSILON * squared_lengths.mean() + 1e-30
    log_lengths = np.log(shifted_squared_lengths)
    std = log_lengths.std() + 1e-9
    z_scores = (log_lengths - log_lengths.mean()) / std
    losses = expit(SIGMOID_SLOPE * (z_scores[near_indices] - z_scores[far_indices]))

    grad_difference = SIGMOID_SLOPE * losses * (1 - losses) / len(near_indices)
    grad_z_scores = np.bincount(near_indices, grad_difference, len(squared_lengths)) - np.bincount(
        far_indices, grad_difference, len(squared_lengths)
    )
    grad_shifted = (
        (grad_z_scores - z_scores * np.mean(grad_z_scores * z_scores))
        / std
        / shifted_squared_lengths
    )
    return float(losses.mean()), grad_shifted + EPSILON * grad_shifted.mean()
