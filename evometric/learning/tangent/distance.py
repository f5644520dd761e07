"""Two-sided tangent distance (Simard, LeCun and Denker) between queries and candidate images.

    d²(a, b) = min over s, t of |a + Tₐs - b - T_b t|² + Σ stiffness · (s² + t²)

It violates the triangle inequality and cannot be indexed, so it re-ranks Euclidean candidates.
"""

import math

import numpy as np
import scipy

from evometric.arrays import Array
from evometric.kernels import threads
from evometric.kernels.cholesky import factor_cholesky
from evometric.kernels.jit import jit_kernel
from evometric.kernels.simd import LANES, load, store

INVARIANCES = ("shift x", "shift y", "rotation", "scale", "stretch", "shear", "thickness")
N_TANGENTS = len(INVARIANCES)


def build_tangent_bundles(images: Array, smoothing: float) -> Array:
    """Return each image's bundle: its tangents, then the smoothed image, all of unit norm.

    The shape is (n_images, N_TANGENTS + 1, n_pixels).
    """
    n_images, height, width = images.shape
    y, x = np.indices((height, width), np.float32)
    y -= (height - 1) / 2
    x -= (width - 1) / 2
    bundles = np.empty((n_images, N_TANGENTS + 1, height * width), np.float32)

    def fill_batch(batch: slice) -> None:
        smoothed_images = scipy.ndimage.gaussian_filter(
            images[batch], smoothing, mode="nearest", axes=(1, 2)
        )
        dy, dx = np.gradient(smoothed_images, axis=(1, 2))
        rotation_tangent = y * dx - x * dy
        scale_tangent = x * dx + y * dy
        stretch_tangent = x * dx - y * dy
        shear_tangent = y * dx + x * dy
        thickness_tangent = np.hypot(dx, dy)
        bundle_vectors = np.stack(
            [
                dx,
                dy,
                rotation_tangent,
                scale_tangent,
                stretch_tangent,
                shear_tangent,
                thickness_tangent,
                smoothed_images,
            ],
            axis=1,
        )
        bundle_vectors = bundle_vectors.reshape(len(smoothed_images), N_TANGENTS + 1, -1)
        bundles[batch] = bundle_vectors / (
            np.linalg.norm(bundle_vectors, axis=2, keepdims=True) + np.float32(1e-9)
        )

    threads.parallel_map(fill_batch, threads.make_batches(n_images, 128))
    return bundles


def compute_gram_matrices(queries: Array, bundles: Array, candidates: Array) -> Array:
    """Return for each pair the Gram matrix of both images' tangents and their difference.

    The shape is (n_blocks, m, m, LANES) with m = 2 * N_TANGENTS + 1. Each SIMD lane holds one pair,
    in query order.
    """
    n_queries, n_candidates = candidates.shape
    gram_matrices = np.zeros(
        (
            math.ceil(n_queries * n_candidates / LANES) * LANES,
            2 * N_TANGENTS + 1,
            2 * N_TANGENTS + 1,
        ),
        np.float32,
    )
    # Maps two bundles to their tangents and the difference of their images.
    selection_matrix = np.delete(np.eye(2 * N_TANGENTS + 2, dtype=np.float32), N_TANGENTS, axis=0)
    selection_matrix[-1, N_TANGENTS] = -1
    unique_candidates, inverse_indices = np.unique(candidates, return_inverse=True)
    candidate_grams = np.array([bundles[i] @ bundles[i].T for i in unique_candidates])

    def fill_query(q: int) -> None:
        joint_grams = np.empty((n_candidates, 2 * N_TANGENTS + 2, 2 * N_TANGENTS + 2), np.float32)
        joint_grams[:, : N_TANGENTS + 1, : N_TANGENTS + 1] = queries[q] @ queries[q].T
        joint_grams[:, N_TANGENTS + 1 :, N_TANGENTS + 1 :] = candidate_grams[
            inverse_indices.reshape(n_queries, n_candidates)[q]
        ]
        joint_grams[:, N_TANGENTS + 1 :, : N_TANGENTS + 1] = cross_grams = (
            bundles[candidates[q]] @ queries[q].T
        )
        joint_grams[:, : N_TANGENTS + 1, N_TANGENTS + 1 :] = cross_grams.transpose(0, 2, 1)
        gram_matrices[q * n_candidates : (q + 1) * n_candidates] = (
            selection_matrix @ joint_grams @ selection_matrix.T
        )

    threads.parallel_map(fill_query, range(n_queries))
    return np.ascontiguousarray(
        np.moveaxis(gram_matrices.reshape(-1, LANES, *gram_matrices.shape[1:]), 1, -1)
    )


@jit_kernel
def compute_squared_tangent_distances(grams: Array, stiffness: Array) -> Array:
    """Return d² for each pair of `compute_gram_matrices`, with shape (n_blocks, LANES)."""
    squared_distances = np.empty((len(grams), LANES), np.float32)
    system = np.empty((2 * N_TANGENTS + 1, 2 * N_TANGENTS, LANES), np.float32)
    for block in range(len(grams)):
        for j in range(2 * N_TANGENTS):
            for i in range(j + 1, 2 * N_TANGENTS + 1):
                store(system, (i, j), load(grams, (block, i, j)))
            store(system, (j, j), load(grams, (block, j, j)) + stiffness[j % N_TANGENTS])
        factor_cholesky(system)
        residual = load(grams, (block, 2 * N_TANGENTS, 2 * N_TANGENTS))
        for j in range(2 * N_TANGENTS):
            residual -= load(system, (2 * N_TANGENTS, j)) * load(system, (2 * N_TANGENTS, j))
        store(squared_distances, (block,), residual)
    return squared_distances
