"""Linear algebra on a metric M = LᵀL and its factor L. A 1-D L represents a diagonal matrix."""

from typing import Any

import numpy as np

from evometric.arrays import Array


def is_matrix(value: Any) -> bool:
    try:
        return np.asarray(value, float).ndim == 2
    except (TypeError, ValueError):
        return False


def compute_principal_axes(U: Array, n_axes: int) -> Array:
    """Return the `n_axes` leading principal axes as rows. Those beyond the rank of U may be 0."""
    U_centered = U - U.mean(axis=0)
    if len(U) >= U.shape[1]:
        return np.asarray(np.linalg.eigh(U_centered.T @ U_centered)[1].T[::-1][:n_axes])
    axes = np.linalg.svd(U_centered, full_matrices=False)[2][:n_axes]
    return np.pad(axes, ((0, n_axes - len(axes)), (0, 0)))


def truncate_rank(L: Array, U: Array, rank: int) -> Array:
    """Return the L of `rank` rows that preserves the most variance of `U @ L.T`."""
    return np.asarray(compute_principal_axes(U @ L.T, rank) @ L)


def compute_scatter(differences: Array) -> Array:
    """Return the mean outer product of the rows."""
    return np.asarray(differences.T @ differences / len(differences), float)


def transform_rows(X: Array, L: Array) -> Array:
    """Return X transformed by L, which is a matrix or the vector of its diagonal."""
    with np.errstate(over="ignore", invalid="ignore"):  # The search rejects non-finite rows.
        return np.asarray(X * L if L.ndim == 1 else X @ L.T)


def compute_norms(vectors: Array, p: float, axis: int = -1) -> Any:
    """Return the p-norms along `axis`."""
    terms = np.abs(vectors)  # The only large temporary: more of them cause page faults.
    if p == np.inf:
        return terms.max(axis=axis)
    scale = terms.max(axis=axis, keepdims=True) + np.finfo(vectors.dtype).tiny
    terms /= scale  # This keeps every power from overflowing.
    terms **= p
    return terms.sum(axis=axis) ** (1 / p) * scale.squeeze(axis)


def project(U: Array, basis: Array | None) -> Array:
    """Return the coordinates of U on `basis`, or U itself if `basis` is None."""
    return U if basis is None else np.asarray(U @ basis.T)


def compute_matrix_power(M: Array, power: float) -> Array:
    """Raise a positive semi-definite matrix to a power. Eigenvalues are floored above zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(M)
    eigenvalues = np.maximum(eigenvalues, 1e-12 * max(eigenvalues[-1], 1e-30))
    return np.asarray((eigenvectors * eigenvalues**power) @ eigenvectors.T)


def to_matrix(L: Array) -> Array:
    """Return L as a 2-D matrix."""
    return np.diag(L) if L.ndim == 1 else L


def compute_feature_weights(L: Array) -> Array:
    """Return the diagonal of M = LᵀL."""
    return np.asarray(np.atleast_2d(L**2).sum(axis=0))


def factorize_metric(M: Array) -> Array:
    """Return the L with LᵀL = M whose rows are M's eigenvectors, by decreasing eigenvalue."""
    eigenvalues, eigenvectors = np.linalg.eigh(M)
    return np.asarray((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T[::-1])


def average_metrics(Ls: list[Array]) -> Array:
    """Return the mean of several metrics' symmetric factors, as an L in reduced form.

    In a mean of their Ms, one metric that weights a direction would dominate all that drop it.
    """
    # If L = U S V, its symmetric factor is HᵀH for H = √S V. Only H is formed, as V may be wide.
    decompositions = [np.linalg.svd(L, full_matrices=False) for L in Ls]
    stacked_roots = np.vstack([np.sqrt(S)[:, None] * V for _, S, V in decompositions])
    # With Hᵀ = Q R, HᵀH is Q R H, and the orthonormal Q changes no distance.
    return np.asarray(np.linalg.qr(stacked_roots.T, mode="r") @ stacked_roots / len(Ls))


def compress_rows(U: Array) -> Array:
    """Return at most 2 · n_columns rows with the covariance of U."""
    if len(U) <= 2 * U.shape[1]:
        return U
    root = np.linalg.qr(U - U.mean(axis=0), mode="r") * np.sqrt(U.shape[1] / len(U))
    return np.vstack([root, -root])


def shrink_scatter(scatter: Array, shrinkage: float, variance: float | None = None) -> Array:
    """Return (1 - shrinkage) · scatter + shrinkage · variance · I, which is invertible.

    `variance` defaults to the mean of the diagonal, or to 1 if `scatter` is zero.
    """
    if variance is None:
        variance = scatter.diagonal().mean() or 1.0
    return np.asarray((1 - shrinkage) * scatter + shrinkage * variance * np.eye(len(scatter)))


def compute_whitening(scatter: Array, shrinkage: float, variance: float | None = None) -> Array:
    """Return the inverse square root of `shrink_scatter(scatter, shrinkage, variance)`."""
    return compute_matrix_power(shrink_scatter(scatter, shrinkage, variance), -0.5)


def normalize_variance(L: Array, U: Array) -> Array:
    """Scale L so that the transformed rows of U have a total variance of 1."""
    return np.asarray(L / np.sqrt(transform_rows(U, L).var(axis=0).sum() or 1.0))
