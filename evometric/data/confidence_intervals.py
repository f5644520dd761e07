"""95% confidence intervals from the losses of held-out rows, which may be clustered.

Losses of one person or one day are correlated, which reduces the effective sample size. Standard
errors are therefore cluster-robust: they use the sum of each cluster (Liang and Zeger, 1986).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from evometric.arrays import Array
from evometric.data.target import ClassificationTarget, Target

MIN_CLUSTERS = 5  # The variance of fewer cluster sums is unreliable.


class ErrorEstimate(NamedTuple):
    error: float
    low: float
    high: float


def estimate_error(
    losses: Array, target: Target, clusterings: Sequence[Array] = ()
) -> ErrorEstimate:
    """Return the error, with a Wilson interval for a rate or a log-scale one for squared errors."""
    error = target.compute_weighted_mean(losses)
    margin = compute_margin(losses, target, clusterings)
    if isinstance(target, ClassificationTarget):
        # Unequal weights (Kish, 1965) and clustering both reduce the effective sample size.
        n_effective = target.weights.sum() ** 2 / (target.weights**2).sum()
        if 0 < error < 1:
            n_effective *= (compute_margin(losses, target) / margin) ** 2
        n_effective = max(1, round(n_effective))
        binomial_test = stats.binomtest(round(error * n_effective), n_effective)
        lower_bound, upper_bound = binomial_test.proportion_ci(method="wilson")
        return ErrorEstimate(error, min(lower_bound, error), max(upper_bound, error))
    # Squared errors are right-skewed, so their sample mean is more often too low than too high.
    margin_factor = float(np.exp(margin / error)) if error else 1.0
    return ErrorEstimate(error, error / margin_factor, error * margin_factor)


def compute_margin(values: Array, target: Target, clusterings: Sequence[Array] = ()) -> float:
    """Return the half-width of the mean's confidence interval, maximized over `clusterings`."""
    weighted_deviations = (
        (values - target.compute_weighted_mean(values)) * target.weights / target.weights.sum()
    )
    cluster_sums = [
        np.bincount(np.unique(labels, return_inverse=True)[1], weighted_deviations)
        for labels in clusterings
    ]
    reliable_sums = [
        weighted_deviations,
        *(sums for sums in cluster_sums if len(sums) >= MIN_CLUSTERS),
    ]
    return max(map(_compute_t_margin, reliable_sums))


def _compute_t_margin(sums: Array) -> float:
    n = len(sums)
    return float(stats.t.ppf(0.975, n - 1) * np.sqrt(sums @ sums * n / (n - 1)))
