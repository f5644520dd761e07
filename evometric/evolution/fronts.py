"""Pareto fronts of points with several objectives, all of which are minimized."""

import moocore
import numpy as np

from evometric.arrays import Array

WORST_SCORE = 1e300  # Replaces NaN and infinity, which would propagate through sums.


def is_nondominated(points: Array) -> Array:
    """Return a mask of the nondominated points. Of duplicate points, only one is marked."""
    return np.asarray(moocore.is_nondominated(replace_nonfinite(points)))


def compute_hypervolume(points: Array) -> float:
    """Return the fraction of the unit cube that the points dominate."""
    return float(moocore.hypervolume(replace_nonfinite(points), ref=np.ones(points.shape[1])))


def compute_crowded_ranks(points: Array) -> Array:
    """Return the index of each point's front, plus a crowding penalty of at most 0.5.

    A duplicate of an earlier point adds nothing to a front, so it ranks after all other points.
    """
    unique_points, first_indices = np.unique(replace_nonfinite(points), axis=0, return_index=True)
    front_indices = np.asarray(moocore.pareto_rank(unique_points))
    ranks = np.full(len(points), front_indices.max() + 1.0)
    for front_index in np.unique(front_indices):
        is_member = front_indices == front_index
        ranks[first_indices[is_member]] = front_index + 1 / (
            2 + _compute_crowding_distances(unique_points[is_member])
        )
    return ranks


def _compute_crowding_distances(front: Array) -> Array:
    """Return the normalized distance between each point's two neighbors, summed over objectives."""
    distances = np.zeros(len(front))
    for values in front.T:
        sorted_indices = np.argsort(values, kind="stable")
        sorted_values = values[sorted_indices]
        distances[sorted_indices[1:-1]] += (sorted_values[2:] - sorted_values[:-2]) / (
            np.ptp(values) or 1.0
        )
        distances[sorted_indices[[0, -1]]] = np.inf
    return distances


def replace_nonfinite(points: Array) -> Array:
    return np.where(np.isfinite(points), points, WORST_SCORE)
