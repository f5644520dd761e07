"""Detection of rounding-noise columns, which standardization would amplify to unit variance.

Magnitude is not sufficient, because a column may be in small units. Nor is a significance test,
because the unused dimensions of an embedding correlate with the used ones. A tiny column is
therefore kept if it has a minimum fraction of all columns' relevance to the target.
"""

import numpy as np
import scipy

from evometric.arrays import Array
from evometric.data.target import RegressionTarget, Target
from evometric.neighbors.search import build_batch_layout, find_nearest, find_nearest_in_class

LOW_STD_RATIO = 1e-5  # Relative to the reference std; 100 times float32's rounding error.
# A larger reference std may itself be in large units, such as amounts of money beside a rate.
# Above it, only float64's rounding error scales with the reference.
MAX_REFERENCE_STD = 1.0
FLOAT64_NOISE_RATIO = 1e-12
MAX_P_VALUE = 0.01  # Lenient, as keeping a noise column costs far less than dropping a useful one.
MIN_RELEVANCE_FRACTION = 0.03
SUFFICIENT_RELIEF_SCORE = 0.5  # In standard deviations; applies for any number of columns.
MIN_Z_SCORE = 4  # Above the usual 2 or 3, because shared neighbors correlate the rows' scores.
N_NEIGHBORS = 5
MAX_ROWS = 1000
MAX_BATCHES = 6  # Each batch of columns costs a neighbor search.


def detect_noise_columns(X: Array, std: Array, max_abs: Array, target: Target) -> Array:
    """Return a mask of the noise columns. The raw data is `X * max_abs`, and `std` is that of X."""
    is_varying = std > 0
    low_variance_columns = np.flatnonzero(
        is_varying & _detect_low_variance_columns(std * max_abs, is_varying)
    )
    is_noise = np.zeros(len(max_abs), bool)
    if len(low_variance_columns) == 0:
        return is_noise
    rows = target.sample(MAX_ROWS, np.random.default_rng(0))
    U = X[rows] - X[rows].mean(axis=0)
    U /= np.where(is_varying, std, np.inf)
    strata = target.get_strata()[rows]
    relief_scores = np.zeros(U.shape)
    other_columns = np.setdiff1d(np.flatnonzero(is_varying), low_variance_columns)
    for columns in (*_split_batches(low_variance_columns), *_split_batches(other_columns)):
        relief_scores[:, columns] = _compute_relief_scores(U, columns, strata)
    mean_scores = relief_scores.mean(axis=0)
    is_significant = mean_scores > MIN_Z_SCORE * relief_scores.std(axis=0) / np.sqrt(len(U))
    is_large = mean_scores > min(
        MIN_RELEVANCE_FRACTION * np.abs(mean_scores).sum(), SUFFICIENT_RELIEF_SCORE
    )
    is_relevant = (is_significant & is_large) | _has_main_effect(U, target.take(rows))
    is_noise[low_variance_columns] = ~is_relevant[low_variance_columns]
    return is_noise


def _has_main_effect(U: Array, target: Target) -> Array:
    """Return whether each column's ranks have a significant and large enough effect on the target.

    Relief needs hundreds of rows. This test needs dozens, but does not detect interactions.
    """
    centered_ranks = scipy.stats.rankdata(U, axis=0) - (len(U) + 1) / 2
    if isinstance(target, RegressionTarget):
        # Linear and quadratic contrasts have more statistical power than ten strata.
        contrasts = np.vander(scipy.stats.rankdata(target.values) / len(U), 3)
    else:
        contrasts = target.to_matrix()
    basis = scipy.linalg.orth(contrasts)
    degrees_of_freedom = max(basis.shape[1] - 1, 1)
    explained_squares = np.square(basis.T @ centered_ranks).sum(axis=0)
    # For classification, this equals the Kruskal-Wallis statistic.
    test_statistics = (
        (len(U) - 1) * explained_squares / np.maximum(np.square(centered_ranks).sum(axis=0), 1e-300)
    )
    effect_sizes = np.maximum(test_statistics - degrees_of_freedom, 0)
    is_significant = scipy.stats.chi2.sf(test_statistics, degrees_of_freedom) < MAX_P_VALUE
    return np.asarray(is_significant & (effect_sizes > MIN_RELEVANCE_FRACTION * effect_sizes.sum()))


def _split_batches(columns: Array) -> list[Array]:
    return np.array_split(columns, min(len(columns), MAX_BATCHES))


def _detect_low_variance_columns(std: Array, is_varying: Array) -> Array:
    if not is_varying.any():
        return is_varying
    median_std = np.quantile(std[is_varying], 0.5, method="higher")
    # If most columns are noise, as after a PCA with too many components, the median is noise too.
    # The maximum replaces it, capped because that column may be in large units.
    reference_std = max(median_std, min(std.max(), 0.1))
    std_threshold = max(
        LOW_STD_RATIO * min(reference_std, MAX_REFERENCE_STD), FLOAT64_NOISE_RATIO * reference_std
    )
    return np.asarray(std < std_threshold)


def _compute_relief_scores(U: Array, columns: Array, classes: Array) -> Array:
    """Return each row's Relief scores for `columns` (Kira and Rendell, 1992).

    A score is the difference from the nearest rows of other classes minus that from the nearest of
    the same class, which detects interactions. The search ignores `columns`, to avoid a bias.
    """
    scores = np.zeros((len(U), len(columns)))
    k = min(N_NEIGHBORS, len(U) - np.bincount(classes).max())
    if k == 0:
        return scores
    U_masked = U.copy()
    U_masked[:, columns] = 0
    same_class_ids = find_nearest_in_class(U_masked, classes, k)
    layout = build_batch_layout(U_masked, len(U))
    _, other_class_ids = find_nearest(layout, U_masked, k, (classes, classes))
    values = U[:, columns]
    for near_hit, near_miss in zip(same_class_ids.T, other_class_ids.T, strict=True):
        margins = np.abs(values - values[near_miss]) - np.abs(values - values[near_hit])
        scores[near_hit >= 0] += margins[near_hit >= 0] / k
    return scores
