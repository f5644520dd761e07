"""Perturbs rows along their tangents: the directions in which a row's class is invariant."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from evometric.arrays import Array
from evometric.exceptions import ParameterError
from evometric.kernels import threads
from evometric.learning.tangent.distance import N_TANGENTS, build_tangent_bundles

# Maps shape (n_rows, n_columns) to (n_rows, n_tangents, n_columns).
TangentFunction = Callable[[Array], Any]

SMOOTHING = 1.0  # In pixels.
# Norm of a perturbation, as a fraction of the images' RMS distance from their mean.
IMAGE_PERTURBATION_SCALE = 0.15
BATCH_SIZE = 1024


def compute_image_tangents(shape: tuple[int, int], X: Array) -> TangentFunction:
    if shape[0] * shape[1] != X.shape[1]:
        raise ParameterError(
            f"invariances={shape} is an image of {shape[0] * shape[1]:,} pixels, but X has "
            f"{X.shape[1]:,} columns. Set invariances to the images' (height, width)."
        )
    max_intensity = np.abs(X).max() or 1.0
    tangent_norm = (
        IMAGE_PERTURBATION_SCALE * np.sqrt((X / max_intensity).var(axis=0).sum()) * max_intensity
    )
    return partial(_compute_scaled_tangents, shape, max_intensity, tangent_norm)


def _compute_scaled_tangents(
    shape: tuple[int, int], max_intensity: float, tangent_norm: float, rows: Array
) -> Array:
    images = (rows / max_intensity).astype(np.float32).reshape(-1, *shape)
    return np.asarray(
        tangent_norm * build_tangent_bundles(images, SMOOTHING)[:, :N_TANGENTS].astype(float)
    )


def sample_perturbations(X: Array, tangent_function: TangentFunction) -> Array:
    """Return for each row a random combination of its tangents, with about the norm of one."""
    rng = np.random.default_rng(0)
    batches = []
    for batch in threads.make_batches(len(X), BATCH_SIZE):
        rows = X[batch]
        tangent_directions = _validate_tangents(tangent_function(rows.copy()), rows)
        coefficients = rng.standard_normal(tangent_directions.shape[:2])
        coefficients /= np.linalg.norm(coefficients, axis=1, keepdims=True)
        batches.append(np.einsum("nt,ntd->nd", coefficients, tangent_directions))
    return np.vstack(batches)


def _validate_tangents(raw_value: Any, rows: Array) -> Array:
    try:
        tangents = np.asarray(raw_value, float)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"invariances must return a numeric array: {error}") from error
    if tangents.shape == rows.shape:  # Each row has one tangent.
        tangents = tangents[:, None]
    n, d = rows.shape
    if tangents.ndim != 3 or tangents.shape[::2] != (n, d) or tangents.size == 0:
        raise ParameterError(
            f"For {n:,} rows, invariances must return shape ({n}, n_tangents, {d}), but it "
            f"returned shape {tangents.shape}."
        )
    if not np.isfinite(tangents).all():
        raise ParameterError(
            "invariances must return finite numbers, but it returned NaN or infinity."
        )
    return tangents
