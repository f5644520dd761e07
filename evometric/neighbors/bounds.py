"""Bounds that prune partitions and leaves. Each includes a margin for float32 rounding error."""

from typing import Any

import numpy as np

from evometric.arrays import Array
from evometric.kernels.jit import jit_inline
from evometric.kernels.simd import LANES, fill, load, maximum, reduce_min, store, where_less
from evometric.neighbors.distances import UNDERFLOW_DISTANCE, get_relative_error
from evometric.neighbors.frame import find_nearest_reference


@jit_inline
def compute_partition_bounds(
    keys: Array,
    t: int,
    reference_distances: Array,
    max_keys: Array,
    p: float,
    error: float,
    bounds: Array,
) -> int:
    """Write to bounds[t, j] a lower bound on the distance from query t to partition j.

    The bound of an empty partition is NaN. `error` is the relative error of a key. Return the index
    of the query's nearest reference point.
    """
    nearest_partition = find_nearest_reference(keys, t)
    min_key = keys[t, nearest_partition] * (1.0 + error) + UNDERFLOW_DISTANCE
    for j in range(0, len(max_keys), LANES):
        key = load(keys, (t, j)) * (1.0 - error)
        max_key = load(max_keys, (j,))
        # The terms in `error` cover points that rounding assigned across the bisector.
        if p == 2.0:
            numerator = key * key - min_key * min_key - max_key * max_key * (5.0 * error)
            bisector_bound = numerator / (
                load(reference_distances, (nearest_partition, j)) * (2.0 + 2.0 * error)
                + UNDERFLOW_DISTANCE
            )
        else:
            bisector_bound = (key - min_key - max_key * (3.0 * error)) * 0.5
        store(bounds, (t, j), maximum(bisector_bound, key - max_key * (1.0 + error)))
    bounds[t, nearest_partition] = min(bounds[t, nearest_partition], 0.0)
    return nearest_partition


@jit_inline
def compute_key_range(key: float, radius: float, n_columns: int) -> Any:
    """Return the minimum and maximum key of any point within `radius` of a query with `key`."""
    error = get_relative_error(n_columns)
    return key * (1.0 - 2.0 * error) - radius, key * (1.0 + 2.0 * error) + radius * (1.0 + error)


@jit_inline
def find_leaf(fences: Array, first: int, end: int, key: float) -> int:
    """Return the leaf in [first, end) whose key range contains `key`, or is nearest to it."""
    range_length = end - first
    while range_length > 1:
        half_length = range_length // 2
        first += half_length * (fences[first + half_length - 1, 1] < key)
        range_length -= half_length
    return first


@jit_inline
def find_kth_smallest(values: Array, t: int, k: int) -> Any:
    """Return the k-th smallest non-NaN entry of values[t], or infinity if there are fewer."""
    lane_values = load(values, (t,))
    lane_ranks = fill(0.0)
    for lane in range(LANES):
        lane_ranks += where_less(values[t, lane], lane_values, 1.0, 0.0)
    # A lane with k - 1 smaller lanes is at least the k-th smallest. Ties only loosen the bound.
    without_nan = where_less(lane_values, np.inf, lane_values, np.inf)
    return reduce_min(where_less(k - 1.5, lane_ranks, without_nan, np.inf))
