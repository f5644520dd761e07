"""A metric from the directions in which a Gaussian kernel ridge fit of the target is steepest.

M is the mean outer product of the fit's gradients. A second fit, in that metric, refines it.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from evometric.arrays import Array
from evometric.data.linear_algebra import factorize_metric, to_matrix, transform_rows
from evometric.data.target import Target

MAX_ROWS = 1200  # The fit time is cubic in the row count.
MAX_OUTPUTS = 32  # With more classes, the outputs are randomly projected to this dimension.
N_FITS = 2
KERNEL_DECAY = 2.3  # The kernel of two typical rows is exp(-KERNEL_DECAY / 2), about 1/3.
RIDGE = 0.1


def fit_kernel_gradients(U: Array, target: Target, diagonal: bool = False) -> Array:
    rng = np.random.default_rng(0)
    rows = target.sample(MAX_ROWS, rng)
    target = target.take(rows)
    outputs = target.to_matrix() / np.sqrt(target.error_scale)
    if outputs.shape[1] > MAX_OUTPUTS:
        outputs = outputs @ rng.standard_normal((outputs.shape[1], MAX_OUTPUTS))
    outputs = (outputs - outputs.mean(axis=0)).astype(np.float32)
    centered_features = U[rows] - U[rows].mean(axis=0)
    L = np.ones(U.shape[1])
    for _ in range(N_FITS):
        Z = transform_rows(centered_features, L)
        if not Z.any():
            break
        gradients = _iter_gradients(Z, outputs, target.weights)
        if diagonal:
            L = L * np.sqrt(sum(np.einsum("ij,ij->j", G, G) for G in gradients))
        else:
            previous_metric = to_matrix(L)
            L = factorize_metric(
                previous_metric.T @ sum(G.T @ G for G in gradients) @ previous_metric
            )
    return L if diagonal else to_matrix(L)


def _iter_gradients(Z: Array, outputs: Array, weights: Array) -> Iterator[Array]:
    """Fit each column of outputs, and yield its gradients at the rows Z, up to a factor."""
    # The mean squared distance between two rows becomes 1.
    Z = (Z / np.sqrt(2 * np.mean(Z**2) * Z.shape[1])).astype(np.float32)
    K = _compute_gaussian_kernel(Z)
    regularized_kernel = K.copy()
    np.fill_diagonal(regularized_kernel, 1 + RIDGE / weights)
    cholesky_factor = cho_factor(
        regularized_kernel.T, lower=True, overwrite_a=True, check_finite=False
    )
    for coefficients in cho_solve(cholesky_factor, outputs, check_finite=False).T:
        yield K @ (coefficients[:, None] * Z) - (K @ coefficients)[:, None] * Z


def _compute_gaussian_kernel(Z: Array) -> Array:
    """Return exp(-KERNEL_DECAY |a - b|² / 2) for all pairs of rows."""
    half_squared_norms = np.einsum("ij,ij->i", Z, Z) / 2
    K = Z @ Z.T
    K -= half_squared_norms
    K -= half_squared_norms[:, None]
    K *= KERNEL_DECAY
    np.clip(K, -30, 0, out=K)  # Lower values would give subnormal numbers, which are slow.
    return np.asarray(np.exp(K, out=K))
