"""The distance threshold that separates matching pairs from non-matching pairs."""

import numpy as np

from evometric.arrays import Array

REJECT_ALL = -1.0  # Identical rows have the distance 0, so only a negative threshold rejects them.


def find_best_threshold(distances: Array, is_match: Array) -> float:
    """Return the threshold with the fewest errors, midway between two consecutive distances."""
    unique_distances, inverse_indices = np.unique(distances, return_inverse=True)
    # gains[i] is the matches minus the non-matches among pairs up to unique_distances[i].
    net_match_counts = np.cumsum(np.bincount(inverse_indices, np.where(is_match, 1, -1)))
    best_indices = np.flatnonzero(net_match_counts == net_match_counts.max())
    if net_match_counts.max() < 0:
        return REJECT_ALL
    median_index = best_indices[len(best_indices) // 2]
    return float(unique_distances[median_index : median_index + 2].mean())
