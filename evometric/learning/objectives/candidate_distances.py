"""Distances from rows to their candidate neighbors under many metrics, one per SIMD lane."""

from typing import Any

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.kernels import threads
from evometric.kernels.checks import check_row_indices
from evometric.kernels.jit import jit_inline, jit_kernel
from evometric.kernels.memory import allocate_aligned
from evometric.kernels.simd import LANES, allocate, fill, load, maximum, minimum, store, where_less

# Rows of L that the kernel applies per pass, so that the transformed data stays in the cache.
# `_add_block` is unrolled for exactly four.
BLOCK_ROWS = 4
ALL_LANES = 2**LANES - 1


class CandidateNeighbors:
    """Restricts the neighbors of row `rows[i]` to `candidates[i]`."""

    def __init__(self, U: Array, rows: Array, candidates: Array) -> None:
        indices = np.column_stack([rows, candidates])
        check_row_indices(indices, len(U))
        # Only used rows are transformed. Numbering them by first occurrence improves locality.
        codes, self.used_rows = pd.factorize(indices.ravel())
        self.indices: Array = codes.reshape(indices.shape).astype(np.int32)
        self.U = np.ascontiguousarray(U[self.used_rows], np.float32)

    def compute_losses(
        self,
        Ls: Array,
        values: Array,
        k: int,
        manhattan: bool,
        is_classification: bool,
        weights: Array,
    ) -> Array:
        """Return each L's weighted count of misclassified rows, or sum of squared errors.

        `Ls` is a stack of matrices, or of diagonals. `values` are the targets of all rows.
        """
        used_values = values[self.used_rows].astype(np.float32)

        def compute_batch_losses(batch: slice) -> Array:
            distances = self.compute_distances(Ls[batch], manhattan)
            losses = _sum_vote_losses(
                distances, self.indices, used_values, weights, k, is_classification
            )
            return losses[: batch.stop - batch.start]

        return np.concatenate(
            threads.parallel_map(compute_batch_losses, threads.make_batches(len(Ls), LANES))
        )

    def compute_distances(
        self,
        Ls: Array,
        manhattan: bool,
        queries: Array | slice = slice(None),
        metric_rows: slice = slice(None),
    ) -> Array:
        """Return Σ(a - b)², or Σ|a - b|, as (queries, candidates, LANES). Each L has one lane.

        `queries` indexes the constructor's `rows`. The sums are over `metric_rows` of each L.
        """
        is_diagonal = Ls.ndim == 2
        if Ls.shape[-1] != self.U.shape[1] or not 0 < len(Ls) <= LANES:
            raise ValueError(
                f"Ls has the shape {Ls.shape}, but must hold 1 to {LANES} metrics of "
                f"{self.U.shape[1]} columns."
            )
        indices = self.indices[queries]
        distance_sums = allocate_aligned(len(indices), indices.shape[1] - 1, LANES)
        _accumulate_distances(
            self.U,
            np.ascontiguousarray(Ls[:, :, None] if is_diagonal else Ls, np.float32),
            *metric_rows.indices(Ls.shape[1])[:2],
            is_diagonal,
            indices,
            manhattan,
            allocate_aligned(min(len(self.U), indices.size) + self.U.shape[1], BLOCK_ROWS, LANES),
            distance_sums,
        )
        return distance_sums


@jit_inline
def _renumber_rows(indices: Array, slots: Array, used_rows: Array, local_indices: Array) -> int:
    """List the rows that `indices` uses, and write their positions in that list."""
    for row in range(len(slots)):
        slots[row] = -1
    used_count = 0
    for i in range(len(indices)):
        for j in range(indices.shape[1]):
            row = indices[i, j]
            if slots[row] < 0:
                slots[row], used_rows[used_count] = used_count, row
                used_count += 1
            local_indices[i, j] = slots[row]
    return used_count


@jit_inline
def _pack_row(Ls: Array, row: int, lanes: Array) -> int:
    """Write one row of each L to lanes[:, 0], and return its first column that is not zero."""
    first_nonzero = 0
    for f in range(Ls.shape[2]):
        store(lanes, (f,), fill(0.0))
        for lane in range(len(Ls)):
            lanes[f, 0, lane] = Ls[lane, row, f]
        if first_nonzero == f and (abs(load(lanes, (f,))) <= 0.0) == ALL_LANES:
            first_nonzero += 1  # The rows of a triangular L begin with zeros.
    return first_nonzero


@jit_inline
def _project(
    U: Array, rows: Array, lanes: Array, first_nonzero: int, transformed: Array, slot: int
) -> None:
    """Write the products of U[rows] with `lanes` to transformed[:, slot], unrolled by four."""
    for i in range(0, len(rows), 4):
        i1, i2, i3 = min(i + 1, len(rows) - 1), min(i + 2, len(rows) - 1), min(i + 3, len(rows) - 1)
        row_a, row_b, row_c, row_d = U[rows[i]], U[rows[i1]], U[rows[i2]], U[rows[i3]]
        a = b = c = d = fill(0.0)
        # `max` tells LLVM that f is not negative, which removes a check from each load.
        for f in range(max(first_nonzero, 0), U.shape[1]):
            L = load(lanes, (f,))
            a, b, c, d = a + L * row_a[f], b + L * row_b[f], c + L * row_c[f], d + L * row_d[f]
        store(transformed, (i, slot), a)
        store(transformed, (i1, slot), b)
        store(transformed, (i2, slot), c)
        store(transformed, (i3, slot), d)


@jit_kernel
def _accumulate_distances(
    U: Array,
    Ls: Array,
    first_row: int,
    end_row: int,
    is_diagonal: bool,
    indices: Array,
    manhattan: bool,
    buffer: Array,
    sums: Array,
) -> None:
    """Fill `sums` with the distance from each query to each candidate, under each lane's L."""
    lanes, transformed = buffer[: U.shape[1]], buffer[U.shape[1] :]
    row_buffers = allocate((2, len(U)), np.int32)
    local_indices = allocate((len(indices), indices.shape[1]), np.int32)
    rows = row_buffers[1][: _renumber_rows(indices, row_buffers[0], row_buffers[1], local_indices)]
    for block_start in range(first_row, end_row, BLOCK_ROWS):
        for slot in range(BLOCK_ROWS):
            row = block_start + slot
            # Beyond the last row, zeros add nothing to the distances.
            first_nonzero = _pack_row(Ls, row, lanes) if row < end_row else U.shape[1]
            if is_diagonal and row < end_row:
                for i in range(len(rows)):
                    store(transformed, (i, slot), load(lanes, (0,)) * U[rows[i], row])
            else:
                _project(U, rows, lanes, first_nonzero, transformed, slot)
        _add_block(transformed, local_indices, manhattan, block_start > first_row, sums)


@jit_inline
def _add_block(
    transformed: Array, indices: Array, manhattan: bool, has_sums: bool, sums: Array
) -> None:
    for i in range(len(indices)):
        # The transformed query stays in registers during the loop over its candidates.
        query = indices[i, 0]
        a, b = load(transformed, (query, 0)), load(transformed, (query, 1))
        c, d = load(transformed, (query, 2)), load(transformed, (query, 3))
        for j in range(sums.shape[1]):
            candidate = indices[i, j + 1]
            total = load(sums, (i, j)) if has_sums else fill(0.0)
            total = _add_term(total, a - load(transformed, (candidate, 0)), manhattan)
            total = _add_term(total, b - load(transformed, (candidate, 1)), manhattan)
            total = _add_term(total, c - load(transformed, (candidate, 2)), manhattan)
            total = _add_term(total, d - load(transformed, (candidate, 3)), manhattan)
            store(sums, (i, j), total)


@jit_inline
def _add_term(total: Any, difference: Any, manhattan: bool) -> Any:
    return total + abs(difference) if manhattan else total + difference * difference


@jit_kernel
def _sum_vote_losses(
    distances: Array, indices: Array, values: Array, weights: Array, k: int, is_classification: bool
) -> Array:
    """Return each lane's weighted loss when each row's k nearest candidates predict it."""
    top_distances = np.empty((k, LANES), np.float32)  # The smallest distances so far, sorted.
    votes = np.empty((k, LANES), np.float32)
    loss = np.empty((1, LANES), np.float32)
    losses = np.zeros(LANES)
    for i in range(len(indices)):
        for rank in range(k):
            store(top_distances, (rank,), fill(np.inf))
            store(votes, (rank,), fill(0.0))
        for j in range(distances.shape[1]):  # Branchless insertion into the top k.
            distance, value = load(distances, (i, j)), fill(values[indices[i, j + 1]])
            for rank in range(k):
                top_distance, vote = load(top_distances, (rank,)), load(votes, (rank,))
                store(top_distances, (rank,), minimum(distance, top_distance))
                store(votes, (rank,), where_less(distance, top_distance, value, vote))
                distance, value = (
                    maximum(distance, top_distance),
                    where_less(distance, top_distance, vote, value),
                )
        prediction, max_count = fill(0.0), fill(0.0)
        for rank in range(k):
            vote, vote_count = load(votes, (rank,)), fill(0.0)
            if (
                is_classification
            ):  # By the tie rule, a later class needs more votes than an earlier one.
                for other_rank in range(rank, k):
                    vote_count += where_less(abs(load(votes, (other_rank,)) - vote), 0.5, 1.0, 0.0)
                prediction, max_count = (
                    where_less(max_count, vote_count, vote, prediction),
                    maximum(vote_count, max_count),
                )
            else:
                prediction += vote / k
        residual = prediction - values[indices[i, 0]]
        store(loss, (0,), minimum(abs(residual), 1.0) if is_classification else residual * residual)
        for lane in range(LANES):
            losses[lane] += weights[i] * loss[0, lane]
    return losses
