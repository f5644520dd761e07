"""Batched Cholesky factorization of small systems, one per SIMD lane."""

from evometric.arrays import Array
from evometric.kernels.jit import jit_inline
from evometric.kernels.simd import fill, load, maximum, sqrt, store


@jit_inline
def factor_cholesky(system: Array) -> None:
    """Factor each lane's leading square block in place, and forward-substitute the other rows."""
    for j in range(system.shape[1]):
        inverse_pivot = fill(1.0)
        for i in range(j, system.shape[0]):
            even_sum, odd_sum = load(system, (i, j)), fill(0.0)
            for m in range(0, j - 1, 2):
                even_sum -= load(system, (i, m)) * load(system, (j, m))
                odd_sum -= load(system, (i, m + 1)) * load(system, (j, m + 1))
            if j % 2:
                even_sum -= load(system, (i, j - 1)) * load(system, (j, j - 1))
            if i == j:
                inverse_pivot = 1.0 / sqrt(maximum(even_sum + odd_sum, 1e-7))
            store(system, (i, j), (even_sum + odd_sum) * inverse_pivot)
