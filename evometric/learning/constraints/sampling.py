"""Samples pairs and triplets from labeled rows, for studies and benchmarks."""

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.exceptions import DataError


def sample_triplets(y: Array, count: int, rng: Generator) -> Array:
    """Return row indices of shape (count, 3): an anchor, a positive and a negative."""
    classes = np.unique(y, return_inverse=True)[1]
    sorted_by_class = np.argsort(classes, kind="stable")
    class_sizes = np.bincount(classes)
    # The indices below refer to `sorted_by_class`, in which each class is contiguous.
    row_class_sizes = np.repeat(class_sizes, class_sizes)
    row_class_offsets = np.repeat(np.cumsum(class_sizes) - class_sizes, class_sizes)
    if row_class_sizes.max() == 1 or len(class_sizes) == 1:
        raise DataError(
            f"Cannot sample pairs or triplets from y with {len(class_sizes)} class(es) of at most "
            f"{row_class_sizes.max()} row(s). Provide at least 2 classes, one of them with at "
            "least 2 rows."
        )
    anchors = rng.choice(np.flatnonzero(row_class_sizes > 1), count)
    anchor_class_sizes, anchor_class_offsets = row_class_sizes[anchors], row_class_offsets[anchors]
    positives = (
        anchor_class_offsets
        + (anchors - anchor_class_offsets + rng.integers(1, anchor_class_sizes))
        % anchor_class_sizes
    )
    negatives = (anchor_class_offsets + rng.integers(anchor_class_sizes, len(y))) % len(y)
    return np.asarray(sorted_by_class[np.column_stack([anchors, positives, negatives])])


def sample_pairs(y: Array, count: int, rng: Generator) -> tuple[Array, Array]:
    """Return row indices of shape (count, 2), and their signs. Even-numbered pairs match."""
    triplets = sample_triplets(y, count, rng)
    is_match = np.arange(count) % 2 == 0
    second_rows = np.where(is_match, triplets[:, 1], triplets[:, 2])
    return np.column_stack([triplets[:, 0], second_rows]), np.where(is_match, 1, -1)
