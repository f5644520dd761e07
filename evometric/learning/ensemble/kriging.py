"""Vote weights by ordinary kriging, which downweights neighbors that are close to each other.

A query's weights solve (K + N) w = k + c·1 with Σw = 1, where K holds 1 / (1 + t) between its
neighbors, k the same from the query, and t is the squared (or Manhattan) distance in bandwidths.
The noise N is diagonal and grows with the distance. A row of weight m has 1/m of it, as the mean of
m such rows would. High noise gives a distance-weighted vote, and low noise a smooth local fit. Each
SIMD lane solves one query's system.
"""

import numpy as np

from evometric.arrays import Array
from evometric.kernels import threads
from evometric.kernels.checks import check_row_indices
from evometric.kernels.cholesky import factor_cholesky
from evometric.kernels.jit import jit_inline, jit_kernel
from evometric.kernels.memory import allocate_aligned
from evometric.kernels.simd import LANES, fill, load, store


def compute_kriging_weights(
    Z: Array, Q: Array, neighbors: Array, bandwidths: Array, noises: Array, manhattan: bool
) -> Array:
    """Return the weights of Z[neighbors], given one bandwidth per query and noise per neighbor."""
    check_row_indices(neighbors, len(Z))
    if not len(Q) == len(neighbors) == len(bandwidths) or Q.shape[1] != Z.shape[1]:
        raise ValueError(
            f"Q {Q.shape}, neighbors {neighbors.shape} and bandwidths {bandwidths.shape} must have "
            f"equal lengths, and Q must have the {Z.shape[1]} columns of Z."
        )
    if noises.shape != neighbors.shape:
        raise ValueError(f"noises has shape {noises.shape}, but neighbors has {neighbors.shape}.")
    k = neighbors.shape[1]
    weights = np.empty(neighbors.shape)

    def solve_batch(batch: slice) -> None:
        offsets = allocate_aligned(k + 1, Z.shape[1], LANES)
        system = allocate_aligned(k + 2, k, LANES)
        _solve_kriging_systems(
            Z,
            Q[batch],
            neighbors[batch],
            bandwidths[batch],
            noises[batch],
            manhattan,
            offsets,
            system,
            weights[batch],
        )

    threads.parallel_map(solve_batch, threads.make_batches(len(Q), 1024))
    return weights


@jit_inline
def _compute_covariance(offsets: Array, i: int, j: int, manhattan: bool) -> object:
    """Return 1 / (1 + t) between two points. Two accumulators shorten the dependency chain."""
    d = offsets.shape[1]
    even_sum, odd_sum = fill(1.0), fill(0.0)
    for feature in range(0, d, 2):
        a = load(offsets, (i, feature)) - load(offsets, (j, feature))
        b = (
            load(offsets, (i, feature + 1)) - load(offsets, (j, feature + 1))
            if feature + 1 < d
            else fill(0.0)
        )
        if manhattan:
            even_sum, odd_sum = even_sum + abs(a), odd_sum + abs(b)
        else:
            even_sum, odd_sum = even_sum + a * a, odd_sum + b * b
    return 1.0 / (even_sum + odd_sum)


@jit_kernel
def _solve_kriging_systems(
    Z: Array,
    Q: Array,
    neighbors: Array,
    bandwidths: Array,
    noises: Array,
    manhattan: bool,
    offsets: Array,
    system: Array,
    weights: Array,
) -> None:
    """Fill `weights`. `offsets` and `system` are scratch buffers."""
    n, k = neighbors.shape
    for feature in range(Z.shape[1]):
        store(offsets, (k, feature), fill(0.0))  # The query is the origin, and comes last.
    for start in range(0, n, LANES):
        for j in range(k):
            for lane in range(LANES):
                q = min(start + lane, n - 1)
                neighbor_index = neighbors[q, j]
                system[j, j, lane] = noises[q, j]
                inverse_bandwidth = 1.0 / bandwidths[q]
                for feature in range(Z.shape[1]):
                    offsets[j, feature, lane] = (
                        Z[neighbor_index, feature] - Q[q, feature]
                    ) * inverse_bandwidth
        _build_system(offsets, manhattan, system)
        _solve_system(system)
        for lane in range(min(LANES, n - start)):
            for j in range(k):
                weights[start + lane, j] = system[k, j, lane]


@jit_inline
def _build_system(offsets: Array, manhattan: bool, system: Array) -> None:
    """Write the lower triangle of K + N, and below it the two right-hand sides, k and 1.

    On entry, the diagonal holds the neighbors' noise values.
    """
    k = system.shape[1]
    for j in range(k):
        for i in range(j + 1, k + 1):
            store(system, (i, j), _compute_covariance(offsets, i, j, manhattan))
        query_covariance = load(system, (k, j))
        store(system, (j, j), 1.0 + load(system, (j, j)) / (query_covariance * query_covariance))
        store(system, (k + 1, j), fill(1.0))


@jit_inline
def _solve_system(system: Array) -> None:
    """Solve in place, storing the weights in the row of the first right-hand side."""
    k = system.shape[1]
    factor_cholesky(system)
    # Solve for the Lagrange multiplier c, at which the weights sum to 1.
    unconstrained_sum = c_coefficient = fill(0.0)
    for j in range(k):
        transformed_ones = load(system, (k + 1, j))
        unconstrained_sum += transformed_ones * load(system, (k, j))
        c_coefficient += transformed_ones * transformed_ones
    c = (1.0 - unconstrained_sum) / c_coefficient
    for j in range(k - 1, -1, -1):  # Back substitution.
        value = load(system, (k, j)) + c * load(system, (k + 1, j))
        for i in range(j + 1, k):
            value -= load(system, (i, j)) * load(system, (k, i))
        store(system, (k, j), value / load(system, (j, j)))
