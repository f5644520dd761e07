"""A correction to the identity, in closed form from the scatter within and between classes.

    L = (I + stretch · B^contrast)^½ · ((1 - whitening) · I + whitening · W)^-½

W is the scatter within the classes, and B that between them after whitening. The eigenvalues of W,
and of B's power, are scaled to a mean of 1. A full matrix has far more entries than the labels
can determine, whereas these few genes can hardly overfit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.exceptions import DataError
from evometric.learning.cosine.cosine_map import CosineMap

MAX_COLUMNS = 4096  # Fit time is cubic in the column count.
MAX_WHITENING = 0.9  # Above it, directions with no variance in a small sample would dominate.
MAX_STRETCH = 100.0
MAX_CLASS_AXES = 128  # With more classes, only the leading directions of B are stretched.


class Correction(NamedTuple):
    """Genes in [0, 1]. If the first three are 0, the correction is the identity."""

    centering: float = 0.0  # Fraction of the mean row that is subtracted.
    whitening: float = 0.0
    stretch: float = 0.0
    contrast: float = 0.3  # At 0, all between-class directions are stretched equally.


# A good default on many data sets.
PRIOR_CORRECTION = Correction(centering=1.0, whitening=0.25, stretch=0.23)


@dataclass(frozen=True)
class ScatterStatistics:
    """The statistics of labeled rows from which a correction is computed.

    Attributes
    ----------
    mean : the weighted mean row.
    axes, variances : W's eigenvectors, as rows, and its eigenvalues.
    between : rows in the basis `axes`, whose scatter is that of the class means.
    """

    mean: Array
    axes: Array
    variances: Array
    between: Array

    @classmethod
    def from_data(cls, U: Array, target: Target) -> "ScatterStatistics":
        if U.shape[1] > MAX_COLUMNS:
            raise DataError(
                f"X has {U.shape[1]:,} columns, but a cosine distance or retrieval scoring "
                f"supports at most {MAX_COLUMNS:,}. Reduce the dimension first, for example with "
                "scikit-learn's TruncatedSVD."
            )
        mean = np.average(U, axis=0, weights=target.weights)
        class_means = target.compute_class_means(U)
        within_class_deviations = (U - class_means) * np.sqrt(target.weights)[:, None]
        variances, eigenvectors = np.linalg.eigh(
            within_class_deviations.T @ within_class_deviations
        )
        _, first_indices, strata = np.unique(
            target.get_strata(), return_index=True, return_inverse=True
        )
        class_weights = np.bincount(strata, target.weights)
        between_class_deviations = (class_means[first_indices] - mean) * np.sqrt(class_weights)[
            :, None
        ]
        _, singular_values, directions = np.linalg.svd(
            between_class_deviations, full_matrices=False
        )
        n_axes = min(len(class_weights) - 1, MAX_CLASS_AXES)
        between_class_deviations = (singular_values[:, None] * directions)[:n_axes] @ eigenvectors
        return cls(
            mean, eigenvectors.T, _normalize_mean(variances.clip(0)), between_class_deviations
        )

    def apply_correction(self, features: Array, correction: Correction) -> Array:
        """Apply the L of `correction` to `features`. Input and output are in the basis `axes`."""
        whitening_strength = MAX_WHITENING * correction.whitening
        whitening_factors = (1 - whitening_strength + whitening_strength * self.variances) ** -0.5
        whitened_between = self.between * whitening_factors
        eigenvalues, eigenvectors = np.linalg.eigh(whitened_between @ whitened_between.T)
        is_nonzero = eigenvalues > 1e-10 * eigenvalues.max(initial=0)
        eigenvalues = eigenvalues[is_nonzero]
        directions = eigenvectors.T[is_nonzero] @ whitened_between / np.sqrt(eigenvalues)[:, None]
        # The exponential gives most of the gene's range to small stretches, which are usually best.
        stretch_strength = (1 + MAX_STRETCH) ** correction.stretch - 1
        direction_gains = (
            np.sqrt(1 + stretch_strength * _normalize_mean(eigenvalues**correction.contrast)) - 1
        )
        whitened_features = features * whitening_factors
        return np.asarray(
            whitened_features + (whitened_features @ directions.T * direction_gains) @ directions
        )

    def build_cosine_map(self, correction: Correction) -> CosineMap:
        # Avoids rounding errors in the identity.
        if correction.whitening == correction.stretch == 0:
            return CosineMap(correction.centering * self.mean, np.eye(len(self.mean)))
        L = (self.apply_correction(self.axes.T, correction) @ self.axes).T
        return CosineMap(correction.centering * self.mean, np.ascontiguousarray(L))


def _normalize_mean(values: Array) -> Array:
    """Scale values to a mean of 1."""
    return np.asarray(values * (len(values) / (values.sum() or 1.0)))
