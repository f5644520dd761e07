import numpy as np
import pytest

from evometric.learning.ensemble.kriging import compute_kriging_weights


@pytest.mark.parametrize("p", [1, 2])
def test_kriging_weights_match_direct_solution(p, rng):
    Z, Q, neighbors = (
        rng.normal(size=(50, 5)),
        rng.normal(size=(35, 5)),
        np.tile(np.arange(9), (35, 1)),
    )
    bandwidths = rng.uniform(2, 4, 35)
    noises = rng.uniform(0.02, 0.2, neighbors.shape)
    weights = compute_kriging_weights(Z, Q, neighbors, bandwidths, noises, p == 1)
    for query, bandwidth, noise, actual in zip(Q, bandwidths, noises, weights, strict=True):
        points = np.vstack([Z[:9], query]) / bandwidth
        K = 1 / (1 + (np.abs(points[:, None] - points) ** p).sum(axis=2))
        system_matrix = np.pad(
            K[:9, :9] + np.diag(noise / K[9, :9] ** 2), (0, 1), constant_values=1
        )
        system_matrix[9, 9] = 0
        np.testing.assert_allclose(actual, np.linalg.solve(system_matrix, K[9])[:9], atol=1e-4)
