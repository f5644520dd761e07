"""The requested form of a metric: its Minkowski order, whether it is diagonal, and its rank."""

from dataclasses import dataclass

import numpy as np

from evometric.arrays import Array
from evometric.data.linear_algebra import (
    compute_feature_weights,
    compute_matrix_power,
    to_matrix,
    truncate_rank,
)

# A full metric has n_columns² parameters, which is slow to learn and overfits on wide data. Above
# MAX_FULL_METRIC_COLUMNS, it is therefore learned on N_PRINCIPAL_AXES principal axes.
MAX_FULL_METRIC_COLUMNS = 128
N_PRINCIPAL_AXES = 64
# Minimum initial length of a direction, as a fraction of the mean length. Mutations are
# multiplicative, so a length of 0 could never change.
MIN_RELATIVE_LENGTH = 0.002


@dataclass(frozen=True)
class MetricForm:
    p: float = 2.0
    diagonal: bool = False
    n_components: int | None = None

    @property
    def is_manhattan(self) -> bool:
        """Whether p is nearer to 1 than to 2, the only orders that the SIMD kernels support."""
        return self.p < 1.5

    def get_feature_count(self, n_columns: int) -> int:
        """Return the number of features on which the metric is learned."""
        if self.diagonal or n_columns <= MAX_FULL_METRIC_COLUMNS:
            return n_columns
        return max(N_PRINCIPAL_AXES, self.n_components or 0)

    def get_rank(self, n_columns: int) -> int:
        """Return the number of rows of L."""
        return self.n_components or self.get_feature_count(n_columns)

    def convert_metric(self, L: Array, features: Array) -> Array:
        """Return the metric of this form that best approximates L, to initialize evolution.

        Among the rotations of a full L, the symmetric one is chosen, so that two can be averaged.
        """
        weights = compute_feature_weights(L)
        ridge = MIN_RELATIVE_LENGTH**2 * weights.mean() or 1.0
        if self.diagonal:
            return np.asarray(np.sqrt(weights + ridge))
        L = to_matrix(L)
        metric_root = compute_matrix_power(L.T @ L + ridge * np.eye(len(weights)), 0.5)
        if self.n_components in (None, len(metric_root)):
            return metric_root
        return truncate_rank(metric_root, features, self.get_rank(len(metric_root)))
