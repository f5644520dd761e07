"""The map under which the Euclidean distance ranks rows as a learned cosine does."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evometric.arrays import Array
from evometric.data.basis import Basis
from evometric.data.global_scaling import normalize_rows
from evometric.data.linear_algebra import transform_rows


def project_to_sphere(Z: Array) -> Array:
    """Normalize rows to unit norm. A zero row gets a fixed pseudorandom direction.

    At the origin, it would have the distance of a cosine of 0.5 to every row, and outrank true
    neighbors.
    """
    fallback_direction = np.sin(np.arange(1, Z.shape[-1] + 1) ** 2)
    return np.asarray(
        normalize_rows(np.where(Z.any(axis=-1, keepdims=True), Z, fallback_direction))
    )


class CosineMap(NamedTuple):
    """Normalizes rows to unit norm, centers them, applies L, and normalizes them again."""

    center: Array
    L: Array

    def __call__(self, X: Any) -> Array:
        # Center after the product, so that sparse rows stay sparse until then.
        return project_to_sphere(normalize_rows(X) @ self.L.T - self.L @ self.center)


MetricMap = Array | CosineMap  # An array is L, or its diagonal.


def apply_map(X: Any, metric: MetricMap) -> Array:
    return metric(X) if isinstance(metric, CosineMap) else transform_rows(X, metric)


@dataclass(frozen=True)
class L2Normalizer:
    """Replaces `ColumnScaler` for a cosine. Sparse rows are projected onto the dense `basis`."""

    basis: Basis = field(default_factory=Basis)

    @classmethod
    def from_data(cls, X: Any, rank: int | None) -> "L2Normalizer":
        return cls(Basis.from_rows(normalize_rows(X), rank))

    def __call__(self, X: Any) -> Array:
        return self.basis.project(normalize_rows(X))

    def to_input_space(self, metric: CosineMap) -> CosineMap:
        return CosineMap(self.basis.expand(metric.center), self.basis.expand(metric.L))
