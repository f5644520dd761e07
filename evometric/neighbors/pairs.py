"""Distances between listed pairs of rows, and their gradient: the inner loop of every fit.

Pairs are stored in CSR format: row `heads[g]` is paired with each row in `tails[offsets[g] :
offsets[g + 1]]`.
"""

import math
from typing import NamedTuple

import numpy as np

from evometric.arrays import Array
from evometric.kernels.checks import check_row_indices
from evometric.kernels.jit import jit_kernel
from evometric.kernels.memory import allocate_aligned
from evometric.kernels.simd import (
    ROW_LANES,
    allocate,
    fill_row,
    load_row,
    reduce_sum,
    store,
    where_less,
)


class Pairs(NamedTuple):
    heads: Array
    offsets: Array
    tails: Array

    @classmethod
    def from_table(cls, heads: Array, tails: Array, n_rows: int) -> "Pairs":
        """Pair heads[i] with each entry of tails[i]. All are row indices below `n_rows`."""
        check_row_indices(heads, n_rows)
        check_row_indices(tails, n_rows)
        return cls(heads, np.arange(len(heads) + 1) * tails.shape[1], tails.ravel())

    @classmethod
    def from_list(cls, heads: Array, tails: Array, n_rows: int) -> "Pairs":
        """Pair heads[i] with tails[i]. The kernels are fastest if equal heads are adjacent."""
        offsets = np.flatnonzero(is_run_start(heads))
        check_row_indices(heads[offsets], n_rows)
        check_row_indices(tails, n_rows)
        return cls(heads[offsets], np.append(offsets, len(heads)), tails)


def is_run_start(values: Array) -> Array:
    """Return whether each value differs from the one before it."""
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start


def allocate_padded(n_rows: int, n_columns: int) -> Array:
    """Return zeros, with the columns padded to a multiple of ROW_LANES as the kernels require."""
    rows = allocate_aligned(n_rows, math.ceil(n_columns / ROW_LANES) * ROW_LANES)
    rows.fill(0)
    return rows


@jit_kernel
def compute_pair_distances(
    Z: Array, heads: Array, offsets: Array, tails: Array, manhattan: bool
) -> Array:
    """Return Σ(a - b)² of each pair, or Σ|a - b|."""
    distances = allocate((len(tails),), np.float32)
    for group in range(len(heads)):
        head_row = heads[group]
        for pair in range(offsets[group], offsets[group + 1]):
            tail_row = tails[pair]
            partial_sums = fill_row(0.0)
            for f in range(0, Z.shape[1], ROW_LANES):
                difference = load_row(Z, (head_row, f)) - load_row(Z, (tail_row, f))
                partial_sums += abs(difference) if manhattan else difference * difference
            distances[pair] = reduce_sum(partial_sums)
    return distances


@jit_kernel
def add_gradient(
    Z: Array,
    heads: Array,
    offsets: Array,
    tails: Array,
    manhattan: bool,
    weights: Array,
    out: Array,
) -> None:
    """Add to `out` the gradient, with respect to Z, of Σ weights · pair distances."""
    active_pairs = allocate((len(tails) + 1,), np.int64)
    for group in range(len(heads)):
        head_row = heads[group]
        n_active = 0  # Most weights may be 0, so first list the nonzero ones, without a branch.
        for pair in range(offsets[group], offsets[group + 1]):
            active_pairs[n_active] = pair
            n_active += weights[pair] != 0
        for f in range(0, Z.shape[1], ROW_LANES):
            head_coordinates = load_row(Z, (head_row, f))
            head_gradient = fill_row(0.0)
            for i in range(n_active):
                tail_row, weight = tails[active_pairs[i]], weights[active_pairs[i]]
                difference = head_coordinates - load_row(Z, (tail_row, f))
                if manhattan:
                    positive_term = where_less(0.0, difference, weight, 0.0)
                    term = where_less(difference, 0.0, -weight, positive_term)
                else:
                    term = difference * (weight + weight)
                head_gradient += term
                store(out, (tail_row, f), load_row(out, (tail_row, f)) - term)
            store(out, (head_row, f), load_row(out, (head_row, f)) + head_gradient)
