import numpy as np
from reference import compute_numerical_gradient
from scipy.spatial.distance import cdist

from evometric.learning.objectives.smooth_search_cost import compute_cost_gradient


def test_cost_gradient_matches_finite_differences(rng):
    X, Q, reference_points = (3 * rng.normal(size=(n, 3)) for n in (200, 40, 5))

    def compute_sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def compute_cost(R):
        keys, query_keys, reference_distances = cdist(X, R), cdist(Q, R), cdist(R, R) + 1e-3
        # The gradient treats the membership widths as constants.
        membership_widths = (
            0.12 * (cdist(reference_points, reference_points) + 1e-3)[keys.argmin(1)]
        )
        membership = np.exp((keys.min(1, keepdims=True) ** 2 - keys**2) / membership_widths)
        membership /= membership.sum(1, keepdims=True)
        partition_sizes = membership.sum(0)
        mean_keys = (membership * keys).sum(0) / partition_sizes
        key_scales = 0.6 * np.sqrt(
            (membership * (keys - mean_keys) ** 2).sum(0) / partition_sizes + 0.01
        )
        bisector_distances = (query_keys**2 - query_keys.min(1, keepdims=True) ** 2) / (
            2 * reference_distances[query_keys.argmin(1)]
        )
        outer_cdf, inner_cdf = (
            compute_sigmoid((query_keys + signed_radius - mean_keys) / key_scales)
            for signed_radius in (1, -1)
        )
        return (
            compute_sigmoid((1 - bisector_distances) / 0.3)
            * (partition_sizes * (outer_cdf - inner_cdf) + 20 * (1 - inner_cdf))
        ).sum()

    expected = compute_numerical_gradient(compute_cost, reference_points, 1e-6)
    gradient = compute_cost_gradient(reference_points, X, Q, np.ones(40), 200, 20)
    assert np.linalg.norm(gradient - expected) < 0.01 * np.linalg.norm(expected)
