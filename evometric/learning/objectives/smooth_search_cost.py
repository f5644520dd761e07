"""The gradient of a smooth approximation of the search cost.

    cost = Σ entry probability · (size · fraction of keys in the ring + entry cost)

The sum is over queries and partitions. Partition membership is a softmax, the entry probability is
a sigmoid of the bisector bound, and a partition's keys follow a logistic distribution. Lengths are
in units of the typical query radius.
"""

import numpy as np

from evometric.arrays import Array

ENTRY_TEMPERATURE = 0.3  # As a fraction of the query's radius.
MEMBERSHIP_TEMPERATURE = 0.06
LOGISTIC_SCALE = 0.6  # Approximate ratio of a logistic distribution's scale to its std.


def compute_squared_distances(A: Array, B: Array) -> Array:
    return np.asarray(np.maximum((A * A).sum(1)[:, None] + (B * B).sum(1) - 2 * A @ B.T, 1e-9))


def compute_cost_gradient(
    references: Array, X: Array, Q: Array, radii: Array, n_points: int, entry_cost: float
) -> Array:
    """Return the cost's gradient with respect to `references`. X samples `n_points` points.

    Each matrix has a row per point or query, and a column per partition. A key is the distance to a
    reference point, and a row is assigned to the partition of its smallest key.
    """
    reference_distances = np.sqrt(compute_squared_distances(references, references)) + 1e-3
    x_squares = compute_squared_distances(X, references)
    q_squares = compute_squared_distances(Q, references)
    x_keys, q_keys = np.sqrt(x_squares), np.sqrt(q_squares)
    x_partitions, q_partitions = x_squares.argmin(1), q_squares.argmin(1)
    r = radii[:, None]
    sample_weight = n_points / len(X)  # Number of points that each sampled point represents.

    # Forward pass: partition membership, and the mean and variance of each partition's keys.
    membership_widths = 2 * MEMBERSHIP_TEMPERATURE * reference_distances[x_partitions]
    membership = np.exp(
        -np.minimum((x_squares - x_squares.min(1, keepdims=True)) / membership_widths, 30)
    )
    membership /= membership.sum(1, keepdims=True)
    membership_sums = membership.sum(0) + 1e-3
    key_deviations = x_keys - (membership * x_keys).sum(0) / membership_sums
    mean_keys = (x_keys - key_deviations)[0]  # All rows are equal.
    key_variances = (membership * key_deviations**2).sum(0) / membership_sums
    logistic_scales = LOGISTIC_SCALE * np.sqrt(key_variances + 0.01)

    # Forward pass: the partitions that a query enters, and the keys between its ring's two radii.
    bisector_distances = (q_squares - q_squares.min(1, keepdims=True)) / (
        2 * reference_distances[q_partitions]
    )
    entry_probability = _compute_sigmoid((r - bisector_distances) / (ENTRY_TEMPERATURE * r))
    outer_logits = (q_keys - mean_keys + r) / logistic_scales
    inner_logits = (q_keys - mean_keys - r) / logistic_scales
    outer_cdf, inner_cdf = _compute_sigmoid(outer_logits), _compute_sigmoid(inner_logits)
    partition_sizes = membership_sums * sample_weight
    cost = partition_sizes * (outer_cdf - inner_cdf) + entry_cost * (1 - inner_cdf)

    # Backward pass. `grad_a` is the gradient of the total cost with respect to `a`.
    grad_bisector = -entry_probability * (1 - entry_probability) / (ENTRY_TEMPERATURE * r) * cost
    grad_bisector[np.arange(len(Q)), q_partitions] = 0
    grad_outer = entry_probability * partition_sizes * outer_cdf * (1 - outer_cdf) / logistic_scales
    grad_inner = (
        entry_probability
        * (partition_sizes + entry_cost)
        * inner_cdf
        * (1 - inner_cdf)
        / logistic_scales
    )
    grad_mean = (grad_inner - grad_outer).sum(0) / membership_sums
    grad_scale = (grad_inner * inner_logits - grad_outer * outer_logits).sum(0)
    grad_variance = grad_scale * (LOGISTIC_SCALE**2 / 2) / logistic_scales / membership_sums
    grad_count = (entry_probability * (outer_cdf - inner_cdf)).sum(0) * sample_weight
    grad_membership = (
        grad_count
        + grad_mean * key_deviations
        + grad_variance * (key_deviations**2 - key_variances)
    )
    grad_membership -= (membership * grad_membership).sum(1, keepdims=True)

    # Gradients for the squared distances to the reference points from X, Q and `references`.
    grad_x = membership * (grad_mean + 2 * grad_variance * key_deviations) / (2 * x_keys)
    grad_x += _backpropagate_difference(
        -membership * grad_membership / membership_widths, x_partitions
    )
    grad_q = (grad_outer - grad_inner) / (2 * q_keys)
    grad_q += _backpropagate_difference(
        grad_bisector / (2 * reference_distances[q_partitions]), q_partitions
    )
    is_nearest = (np.arange(len(references))[:, None] == q_partitions).astype(Q.dtype)
    grad_references = is_nearest @ (
        -grad_bisector * bisector_distances / reference_distances[q_partitions]
    )
    grad_references = (grad_references + grad_references.T) / (2 * reference_distances)
    gradient_terms = ((grad_x, X), (grad_q, Q), (grad_references, references))
    return np.asarray(
        2 * sum(grad.sum(0)[:, None] * references - grad.T @ rows for grad, rows in gradient_terms)
    )


def _compute_sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _backpropagate_difference(gradient: Array, partitions: Array) -> Array:
    """Convert a gradient for (distance² - assigned partition's distance²) to one for distance²."""
    rows = np.arange(len(gradient))
    gradient[rows, partitions] = 0
    gradient[rows, partitions] = -gradient.sum(axis=1)
    return gradient
