"""The smooth leave-one-out error, for a batch of metrics.

A row's candidate neighbors vote with weights that decay as a power of their squared distance D:

    weight = (D + DISTANCE_OFFSET · mean D)^-q        loss = (Σ weight · residual / Σ weight)²

In classification, a neighbor's residual is 1 if its class differs from the row's, and otherwise 0.
In regression, it is the difference of their targets. The power q is the rows' intrinsic dimension.
Unlike an error count, this loss responds to every small change of a metric, as selection requires.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from evometric.arrays import Array
from evometric.kernels import threads
from evometric.kernels.jit import jit_inline, jit_kernel
from evometric.kernels.simd import LANES, fill, load, store
from evometric.learning.objectives.candidate_distances import BLOCK_ROWS, CandidateNeighbors
from evometric.learning.objectives.triangular_metrics import triangularize_metrics

DISTANCE_OFFSET = 0.3  # Keeps a duplicate of the row from getting all the weight.
MAX_POWER = 30  # (1 / DISTANCE_OFFSET) to this power still fits in float32.
EPSILON = 1e-20  # Avoids division by 0 if all of a row's neighbors are its duplicates.
# In operations on SIMD vectors, of which a core does about 3 million in a millisecond. The tasks
# depend on these sizes alone, so their sums do not depend on the thread count.
MIN_PARALLEL_WORK = 500_000
WORK_PER_TASK = 2_500_000


def estimate_intrinsic_dimension(distances: Array) -> float:
    """Estimate the dimension q from sorted neighbor distances: rank grows as distance^q."""
    near_rank = min(5, distances.shape[1])
    far_rank = min(21, distances.shape[1])
    distance_ratios = (distances[:, far_rank - 1] + 1e-6) / (distances[:, near_rank - 1] + 1e-6)
    mean_log_ratio = np.log(distance_ratios).clip(0, 2).mean()
    return float(np.clip(np.log(far_rank / near_rank) / (mean_log_ratio + 1e-9), 1, MAX_POWER))


def compute_vote_weights(squared_distances: Array, power: int) -> Array:
    """Return each candidate neighbor's weight in the vote, normalized to sum to 1 per row."""
    mean_squared_distance = squared_distances.mean(axis=1, keepdims=True) + EPSILON
    weights = (
        mean_squared_distance / (squared_distances + DISTANCE_OFFSET * mean_squared_distance)
    ) ** power
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def compute_smooth_losses(
    candidates: CandidateNeighbors,
    queries: Array | slice,
    Ls: Array,
    manhattan: bool,
    residuals: Array,
    weights: Array,
    power: int,
) -> Array:
    """Return each L's weighted sum of the losses of `queries`, which index the other arrays."""
    if residuals.shape != candidates.indices[:, 1:].shape or len(weights) != len(residuals):
        raise ValueError(
            f"residuals and weights have the shapes {residuals.shape} and {weights.shape}, but "
            f"must match the (queries, candidates) shape {candidates.indices[:, 1:].shape}."
        )
    residuals, weights = residuals[queries], weights[queries]
    # Each entry of an L is applied to each used row, and each row of it to each pair.
    work = Ls[0].size * min(len(candidates.U), residuals.size) + 2 * Ls.shape[1] * residuals.size
    losses = np.empty(len(Ls) + LANES, np.float32)

    def score_batch(batch: slice) -> None:
        metrics = triangularize_metrics(Ls[batch])
        row_count = metrics.shape[1]
        task_rows = BLOCK_ROWS * math.ceil(row_count / BLOCK_ROWS / max(1, work // WORK_PER_TASK))
        distances, *other_distances = threads.parallel_map(
            partial(candidates.compute_distances, metrics, manhattan, queries),
            threads.make_batches(row_count, task_rows),
        )
        for partial_sums in other_distances:
            distances += partial_sums
        _sum_losses(distances, manhattan, residuals, weights, power, losses[batch.start :])

    batches = threads.make_batches(len(Ls), LANES)
    with threads.limit_threads(threads.get_thread_count() if work > MIN_PARALLEL_WORK else 1):
        threads.parallel_map(score_batch, batches)
    return losses[: len(Ls)].astype(float)


@jit_kernel
def _sum_losses(
    distances: Array, manhattan: bool, residuals: Array, weights: Array, power: int, losses: Array
) -> None:
    n_rows, n_candidates, _ = distances.shape
    loss_sum = fill(0.0)
    for i in range(n_rows):
        mean_squared_distance = fill(EPSILON)
        for j in range(n_candidates):
            mean_squared_distance += _load_squared_distance(distances, i, j, manhattan) * (
                1 / n_candidates
            )
        weight_sum = residual_sum = fill(0.0)
        for j in range(n_candidates):
            weight = _raise_to_power(
                mean_squared_distance
                / (
                    _load_squared_distance(distances, i, j, manhattan)
                    + DISTANCE_OFFSET * mean_squared_distance
                ),
                power,
            )
            weight_sum += weight
            residual_sum += weight * residuals[i, j]
        residual = residual_sum / weight_sum
        loss_sum += weights[i] * residual * residual
    store(losses, (0,), loss_sum)


@jit_inline
def _load_squared_distance(distances: Array, i: int, j: int, manhattan: bool) -> Any:
    """Return a squared distance. Euclidean `distances` are already squared."""
    distance_lanes = load(distances, (i, j))
    return distance_lanes * distance_lanes if manhattan else distance_lanes


@jit_inline
def _raise_to_power(lanes: Any, power: int) -> Any:
    """Raise to an integer power by squaring, which is much faster than `exp` and `log`."""
    result = fill(1.0)
    while power:
        if power & 1:
            result = result * lanes
        lanes = lanes * lanes
        power >>= 1
    return result
