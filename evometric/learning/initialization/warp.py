"""A monotonic, piecewise linear curve per feature, steep where the target changes.

It adapts a distance to skewed features and thresholds, which no linear map can.
"""

from dataclasses import dataclass

import numpy as np

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.learning.initialization.gradient_descent import fit_segment_weights

N_SEGMENTS = 16
N_THRESHOLD_STEPS = 32
MIN_FOREST_ROWS = 100
MAX_FOREST_ROWS = 3000
MAX_FOREST_OUTPUTS = 30_000  # Limits rows × classes, to which a tree's fit time is proportional.
# A few small trees suffice, because only their split thresholds are used.
FOREST_PARAMETERS = {
    "n_estimators": 8,
    "max_leaf_nodes": 48,
    "min_samples_leaf": 3,
    "max_features": 0.6,
}


@dataclass(frozen=True)
class Warp:
    knots: Array  # One ascending row per feature.
    heights: Array  # The curves' values at the knots.

    def __call__(self, U: Array) -> Array:
        curves = zip(U.T, self.knots, self.heights, strict=True)
        return np.column_stack([np.interp(*curve) for curve in curves])

    def standardize(self, U: Array) -> tuple["Warp", Array]:
        """Return the curves scaled to unit variance on U, and their stds before scaling."""
        stds = self(U).std(axis=0)
        return Warp(self.knots, self.heights / np.where(stds > 0, stds, 1)[:, None]), stds


def fit_warp(U: Array, target: Target) -> tuple[Warp, Array]:
    """Return the curves, and the weight of each warped feature in a Manhattan distance."""
    knots, ranks = np.stack([_compute_knots(column) for column in U.T], axis=1)
    increments = np.diff(ranks)  # Each curve is initialized to its feature's rank transform.
    if len(U) > 2:
        increments = fit_segment_weights(
            _compute_ramps(U, knots), increments, target, manhattan=True
        )
    knot_heights = np.pad(np.cumsum(increments, axis=1), ((0, 0), (1, 0)))
    return Warp(knots, knot_heights).standardize(U)


def _compute_ramps(U: Array, knots: Array) -> Array:
    """Return each value's position in each segment, in [0, 1]: (features, rows, segments)."""
    segment_widths = np.maximum(np.diff(knots), 1e-30).astype(np.float32)[:, None, :]
    knot_offsets = U.T.astype(np.float32)[:, :, None] - knots[:, None, :-1].astype(np.float32)
    np.clip(knot_offsets, 0, segment_widths, out=knot_offsets)
    return np.ascontiguousarray(knot_offsets / segment_widths)


def _compute_knots(column: Array) -> tuple[Array, Array]:
    """Return a column's knots, and their ranks from 0 to 1.

    Half are quantiles of the rows. The others are quantiles of the distinct values, which resolves
    a column that is dominated by one value.
    """
    n_per_method = N_SEGMENTS // 2
    values, counts = np.unique(column, return_counts=True)
    cumulative_counts = np.cumsum(counts)
    row_quantiles = np.searchsorted(
        cumulative_counts, np.linspace(0, len(column), n_per_method + 1)
    )
    value_quantiles = (np.arange(n_per_method) + 0.5) * len(values) / n_per_method
    indices = np.sort(np.concatenate([row_quantiles, value_quantiles.astype(int)]))
    return values[indices], (cumulative_counts - counts / 2)[indices] / len(column)


def fit_thresholds(U: Array, target: Target) -> tuple[Warp, Array]:
    """Return curves that step at decision tree splits, and feature weights as `fit_warp` does.

    A curve's height at a value is the total impurity decrease of the splits below that value.
    Gradient descent cannot find such thresholds, because no gradient points toward them.
    """
    features, thresholds, impurity_decreases = _find_splits(U, target)
    quantiles = np.linspace(0, 1, N_THRESHOLD_STEPS + 1)
    knots = np.zeros((U.shape[1], len(quantiles)))
    knot_heights = np.zeros_like(knots)
    for feature in np.unique(features):
        mask = features == feature
        knots[feature] = np.quantile(
            thresholds[mask], quantiles, weights=impurity_decreases[mask], method="inverted_cdf"
        )
        knot_heights[feature] = impurity_decreases[mask].sum() * quantiles
    return Warp(knots, knot_heights).standardize(U)


def _find_splits(U: Array, target: Target) -> tuple[Array, Array, Array]:
    """Return the feature, threshold and impurity decrease of each split in a small forest."""
    from sklearn.ensemble import RandomForestRegressor

    n_rows = min(MAX_FOREST_ROWS, MAX_FOREST_OUTPUTS // len(target.mean_output))
    rows = target.sample(max(n_rows, MIN_FOREST_ROWS), np.random.default_rng(0))
    sample_target = target.take(rows)
    # For classes, the squared error of these outputs is the Gini impurity.
    outputs = sample_target.to_matrix()
    forest = RandomForestRegressor(random_state=0, n_jobs=1, **FOREST_PARAMETERS)
    forest.fit(U[rows], outputs if outputs.shape[1] > 1 else outputs[:, 0], sample_target.weights)
    splits = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        impurities = tree.impurity * tree.weighted_n_node_samples
        impurity_decreases = (
            impurities - impurities[tree.children_left] - impurities[tree.children_right]
        )
        is_split = (tree.children_left >= 0) & (impurity_decreases > 0)
        splits.append(
            (tree.feature[is_split], tree.threshold[is_split], impurity_decreases[is_split])
        )
    features, thresholds, impurity_decreases = map(np.concatenate, zip(*splits, strict=True))
    return features, thresholds, impurity_decreases
