import numpy as np

from evometric.data.linear_algebra import compute_whitening, shrink_scatter


def test_shrink_scatter_preserves_trace_and_makes_singular_scatter_invertible():
    np.testing.assert_allclose(shrink_scatter(np.diag([4.0, 0.0]), 0.25), np.diag([3.5, 0.5]))


def test_whitening_of_zero_scatter_uses_unit_variance():
    np.testing.assert_allclose(compute_whitening(np.zeros((3, 3)), 0.25), 2 * np.eye(3))
