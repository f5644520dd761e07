"""The statistics that are recorded for each generation. docs/method.md describes the columns."""

import math

import numpy as np

from evometric.arrays import Array
from evometric.kernels.jit import jit_inline, jit_kernel

HistoryRow = dict[str, float]
DEFAULT_TOLERANCE = 0.05  # Used for the `converged` column if `tol` is None. It never stops a run.
CONVERGENCE_FRACTION = 0.95  # De Jong's definition of a converged gene.


def summarize_errors(errors: Array, best_error: float) -> HistoryRow:
    """Return the best error so far, and a population's median and worst."""
    values = sorted(filter(math.isfinite, errors.tolist()))
    if not values:
        return {"best": best_error, "median": math.nan, "worst": math.nan}
    # Clip at best_error, because a screening estimate may be below the best exact error.
    low, high = values[(len(values) - 1) // 2], values[len(values) // 2]
    median = (max(low, best_error) + max(high, best_error)) / 2
    return {"best": best_error, "median": median, "worst": max(values[-1], best_error)}


def summarize_genes(genomes: Array, tolerance: float | None) -> HistoryRow:
    """Return the genes' mean standard deviation, and the fraction of genes that have converged.

    A gene has converged when 95% of the population lie within `tolerance` of each other on it.
    """
    outlier_count = len(genomes) - math.ceil(CONVERGENCE_FRACTION * len(genomes))
    diversity, converged = _summarize_genes(
        np.ascontiguousarray(genomes, float),
        float(DEFAULT_TOLERANCE if tolerance is None else tolerance),
        np.empty((2, outlier_count + 3, genomes.shape[1])),
    )
    return {"diversity": diversity, "converged": converged}


@jit_kernel
def _summarize_genes(genomes: Array, tolerance: float, buffer: Array) -> tuple[float, float]:
    """`buffer` has two rows more than the extremes of which a window may omit all but one."""
    n_individuals, n_genes = genomes.shape
    n_extremes = buffer.shape[1] - 2
    for side in range(2):  # The lowest values, and then the lowest of the negated values.
        _find_extremes(genomes, 1.0 - 2.0 * side, buffer[side], n_extremes)
    means, squares = buffer[0, n_extremes + 1], buffer[1, n_extremes + 1]
    for j in range(n_genes):
        means[j] = squares[j] = 0.0
    for i in range(n_individuals):
        for j in range(n_genes):
            means[j] += genomes[i, j] - genomes[0, j]
    for j in range(n_genes):
        means[j] = genomes[0, j] + means[j] / n_individuals
    for i in range(n_individuals):
        for j in range(n_genes):
            squares[j] += (genomes[i, j] - means[j]) * (genomes[i, j] - means[j])
    std_sum, converged_count = 0.0, 0
    for j in range(n_genes):
        std_sum += math.sqrt(squares[j] / n_individuals)
        is_converged = False
        for rank in range(n_extremes):
            is_converged |= -buffer[1, n_extremes - 1 - rank, j] - buffer[0, rank, j] <= tolerance
        converged_count += is_converged
    return std_sum / n_genes, converged_count / n_genes


@jit_inline
def _find_extremes(genomes: Array, sign: float, extremes: Array, count: int) -> None:
    """Write each gene's `count` lowest values of sign · genomes to the first rows, sorted."""
    values = extremes[count]
    for rank in range(count):
        for j in range(len(values)):
            extremes[rank, j] = math.inf
    for i in range(len(genomes)):
        for j in range(len(values)):
            values[j] = sign * genomes[i, j]
        for rank in range(count):  # A branchless insertion, which is vectorized over the genes.
            for j in range(len(values)):
                value, extreme = values[j], extremes[rank, j]
                extremes[rank, j] = value if value < extreme else extreme
                values[j] = extreme if value < extreme else value


def compute_selection_intensity(fitness: Array, pool: Array) -> float:
    """Return how far the pool's mean lies below the population's, in standard deviations."""
    values = fitness[np.isfinite(fitness)]
    if len(values) == 0:
        return 0.0
    origin = values[0]  # Equal values then have deviations of exactly 0.
    offsets = values - origin
    mean = sum(offsets.tolist()) / len(values)
    std = math.hypot(*(offsets - mean).tolist()) / math.sqrt(len(values))
    return (mean - sum((fitness[pool] - origin).tolist()) / len(pool)) / std if std else 0.0
