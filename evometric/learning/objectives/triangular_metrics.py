"""Converts metrics to triangular form, in which applying one takes half the multiplications."""

import numpy as np

from evometric.arrays import Array
from evometric.kernels.cholesky import factor_cholesky
from evometric.kernels.jit import jit_kernel
from evometric.kernels.memory import allocate_aligned
from evometric.kernels.simd import LANES, fill, load, store

# Relative increase of M's diagonal. It keeps a singular M positive definite in float32.
RIDGE = 1e-5
MIN_COLUMNS = 24  # With fewer, applying a metric is a small part of the work.


def triangularize_metrics(Ls: Array) -> Array:
    """Return upper triangular Ls with proportional distances, or `Ls` if those are as fast."""
    if Ls.ndim == 2 or not MIN_COLUMNS <= Ls.shape[2] <= 1.5 * Ls.shape[1]:
        return Ls
    if len(Ls) > LANES:
        raise ValueError(f"Ls must hold at most {LANES} metrics, got {len(Ls)}.")
    _, rank, n_columns = Ls.shape
    factors = np.zeros((len(Ls), n_columns, n_columns), np.float32)
    lanes, system = (allocate_aligned(n_columns, size, LANES) for size in (rank, n_columns))
    _factor_metrics(np.ascontiguousarray(Ls, np.float32), lanes, system, factors)
    return factors


@jit_kernel
def _factor_metrics(Ls: Array, lanes: Array, system: Array, factors: Array) -> None:
    """Write the Cholesky factor of each M = LᵀL, scaled to a mean diagonal of 1."""
    n_metrics, rank, n_columns = Ls.shape
    trace = fill(1e-30)
    for f in range(n_columns):
        for row in range(rank):
            store(lanes, (f, row), fill(0.0))
            for lane in range(n_metrics):
                lanes[f, row, lane] = Ls[lane, row, f]
            trace += load(lanes, (f, row)) * load(lanes, (f, row))
    scale = n_columns / trace
    for f in range(n_columns):
        for g in range(f + 1):
            entry = fill(0.0)
            for row in range(rank):
                entry += load(lanes, (f, row)) * load(lanes, (g, row))
            store(system, (f, g), entry * scale * (1 + RIDGE * (f == g)))
    factor_cholesky(system)
    for lane in range(n_metrics):
        for row in range(n_columns):
            for f in range(row, n_columns):
                factors[lane, row, f] = system[f, row, lane]
