"""Paired tests between methods. Scores are a table of splits (or data sets) by methods."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from evometric.arrays import Array

ALPHA = 0.05
MIN_T_TEST_SAMPLES = 5
# The exact test is cubic in the sample count, and above this the approximation is accurate.
MAX_EXACT_SAMPLES = 200
Pairs = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class SharedRows:
    """Test rows on which every seed is scored.

    `replicates` is indexed like the scores. Each element is a sequence: the score without each
    block of the rows in turn.
    """

    replicates: pd.DataFrame
    row_count: int

    def estimate_variance(
        self, pair: tuple[str, str], differences: pd.Series
    ) -> tuple[float, float]:
        """Return the variance of the mean of a pair's `differences`, and its degrees of freedom.

        Seeds and rows are crossed random effects. The variance over seeds and the jackknife
        variance over rows both contain the interaction, so it is subtracted once.
        """
        if len(differences) < 2:
            return np.nan, np.nan
        first_replicates, second_replicates = (
            np.stack(self.replicates.loc[differences.index, name]) for name in pair
        )
        replicate_differences = first_replicates - second_replicates
        seed_count, block_count = replicate_differences.shape
        deviations = replicate_differences - replicate_differences.mean(axis=1, keepdims=True)
        # As in McNemar's test, the rows' variance is taken around 0, its mean under the null
        # hypothesis. Around the sample mean, a few discordant rows would be significant too often.
        row_variance = (block_count - 1) * np.mean(deviations.mean(axis=0) ** 2)
        row_variance += differences.mean() ** 2 / (self.row_count - 1)
        seed_variance = differences.var() / seed_count
        interaction_variance = (
            (block_count - 1) * deviations.var(axis=0, ddof=1).mean() / seed_count
        )
        # No variance component is negative.
        interaction_variance = min(interaction_variance, row_variance, seed_variance)
        variance = row_variance + seed_variance - interaction_variance
        if variance == 0:
            return 0.0, seed_count - 1
        # Satterthwaite's approximation.
        variance_fractions = (
            np.array([row_variance, seed_variance, interaction_variance]) / variance
        )
        dofs = np.array([block_count - 1, seed_count - 1, (block_count - 1) * (seed_count - 1)])
        return variance, 1 / (variance_fractions**2 / dofs).sum()


def apply_holm_correction(p_values: Array) -> Array:
    sort_order = np.argsort(p_values)
    adjusted_p_values = np.empty(len(sort_order))
    adjusted_p_values[sort_order] = np.maximum.accumulate(
        p_values[sort_order] * np.arange(len(sort_order), 0, -1)
    )
    return np.minimum(adjusted_p_values, 1)


def count_wins(differences: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each pair of `compute_differences`, with its counts and mean difference."""
    values = differences.to_numpy().T
    return pd.DataFrame(list(differences), columns=["first", "second"]).assign(
        n=len(differences),
        wins=(values < 0).sum(axis=1),
        ties=(values == 0).sum(axis=1),
        losses=(values > 0).sum(axis=1),
        difference=values.mean(axis=1),
    )


def compute_differences(scores: pd.DataFrame, pairs: Pairs, relative: bool = False) -> pd.DataFrame:
    """Return a column for each pair: first minus second, divided by their mean if `relative`."""
    first, second = (scores[list(labels)].to_numpy(float) for labels in zip(*pairs, strict=True))
    scales = (np.abs(first) + np.abs(second)) / 2 if relative else np.ones(1)
    differences = _round_columns((first - second) / np.where(scales > 0, scales, 1))
    return pd.DataFrame(differences, scores.index, pd.Index(pairs, tupleize_cols=False))


def compute_ranks(scores: pd.DataFrame) -> pd.DataFrame:
    """Rank each row's scores from 1. Those that differ only by rounding share their mean rank."""
    ranks = stats.rankdata(_round_columns(scores.to_numpy(float).T).T, axis=1)
    return pd.DataFrame(ranks, scores.index, scores.columns)


def estimate_variances(
    differences: pd.DataFrame, overlap: float | SharedRows
) -> tuple[Array, Array]:
    """Return the variance of the mean of each pair's differences, and its degrees of freedom.

    `overlap` is the ratio of held-out to training rows. Splits of one table share rows, and the
    variance is increased for it as by Nadeau and Bengio (2003). If all seeds have the same test
    rows, it is those `SharedRows`.
    """
    if isinstance(overlap, SharedRows):
        estimates = [overlap.estimate_variance(*item) for item in differences.items()]
        variances, dofs = np.transpose(estimates)
        return variances, dofs
    n = len(differences)
    stds = differences.std().to_numpy()
    stds = np.where(stds <= 1e-9 * np.abs(differences.mean().to_numpy()), 0, stds)
    return stds**2 * (1 / n + overlap), np.full(len(stds), n - 1.0)


def compute_paired_tests(
    scores: pd.DataFrame, pairs: Pairs, overlap: float | SharedRows = 0.0, relative: bool = False
) -> pd.DataFrame:
    """Test each pair of methods by Wilcoxon's test and by the t test, with Holm's correction.

    Each test has its own direction: `rank_biserial` is Wilcoxon's, and `difference` the t test's.
    Both are negative where the first method is lower.

    `overlap` is as for `estimate_variances`. Wilcoxon's test does not apply to `SharedRows`. An
    interval excludes 0 if and only if its corrected t test is significant.

    `relative` is for scores whose rows differ in their units. The result then has Wilcoxon's test
    only, and `relative_difference` instead of `difference`.
    """
    differences = compute_differences(scores, pairs, relative)
    pair_results = count_wins(differences)
    signed_rank_results = pd.DataFrame(map(compute_signed_rank_test, differences.to_numpy().T))
    adjusted_wilcoxon_results = signed_rank_results.assign(
        p_wilcoxon=apply_holm_correction(signed_rank_results["p_wilcoxon"].to_numpy())
    )
    if relative:
        return pair_results.rename(columns={"difference": "relative_difference"}).join(
            adjusted_wilcoxon_results
        )
    mean_differences = pair_results["difference"].to_numpy()
    variances, dofs = estimate_variances(differences, overlap)
    standard_errors = np.sqrt(np.where(variances > 0, variances, np.nan))
    stds = differences.std().to_numpy()
    if isinstance(overlap, SharedRows):
        fallback_p: Array = np.where(variances == 0, 1.0, np.nan)
    else:  # If all splits have the same difference, only its sign is informative.
        fallback_p = signed_rank_results["p_wilcoxon"].to_numpy()
        pair_results = pair_results.join(adjusted_wilcoxon_results)
    p_t = 2 * stats.t.sf(np.abs(mean_differences) / standard_errors, dofs)
    p_t = np.where(np.isnan(p_t), fallback_p, p_t)
    error_margins = stats.t.ppf(1 - _compute_holm_levels(p_t) / 2, dofs) * standard_errors
    return pair_results.assign(
        low=mean_differences - error_margins,
        high=mean_differences + error_margins,
        effect_size=mean_differences
        / np.where(stds > 1e-9 * np.abs(mean_differences), stds, np.nan),
        p_t=apply_holm_correction(p_t),
    )


def _compute_holm_levels(p_values: Array) -> Array:
    """Return the significance level that Holm's procedure applies to each p-value.

    The procedure stops at the first non-significant one, whose level applies to all the rest.
    """
    p_value_ranks = np.argsort(np.argsort(p_values, kind="stable"))
    n_significant = np.count_nonzero(apply_holm_correction(p_values) < ALPHA)
    return np.asarray(ALPHA / (len(p_values) - np.minimum(p_value_ranks, n_significant)))


def compute_signed_rank_test(differences: Array) -> dict[str, float]:
    """Return the effect size, from -1 to 1, and the two-sided p-value of Wilcoxon's test.

    Error rates are often tied. With ties, SciPy either enumerates all sign patterns, which is slow,
    or uses a normal approximation, which is inaccurate if few differences are nonzero.
    """
    differences = differences[differences != 0]
    if len(differences) == 0:
        return {"rank_biserial": 0.0, "p_wilcoxon": 1.0}
    # Tied ranks are multiples of 0.5, so doubled ranks are integers.
    doubled_ranks = (2 * stats.rankdata(np.abs(differences))).astype(int)
    positive_sum = doubled_ranks[differences > 0].sum()
    negative_sum = doubled_ranks[differences < 0].sum()
    if len(doubled_ranks) <= MAX_EXACT_SAMPLES:
        p = min(1.0, 2 * _compute_rank_sum_cdf(doubled_ranks, min(positive_sum, negative_sum)))
    else:
        p = stats.wilcoxon(differences, correction=True, method="asymptotic").pvalue
    return {
        "rank_biserial": (positive_sum - negative_sum) / (positive_sum + negative_sum),
        "p_wilcoxon": p,
    }


def _compute_rank_sum_cdf(ranks: Array, limit: int) -> float:
    """Return the probability that a uniformly random subset of `ranks` sums to at most `limit`."""
    probabilities = np.zeros(limit + 1)  # The distribution of the sum over the ranks so far.
    probabilities[0] = 1.0
    for rank in ranks:
        probabilities[rank:] += probabilities[:-rank]
        probabilities /= 2
    return float(probabilities.sum())


def _round_columns(values: Array) -> Array:
    """Round off each column's floating-point noise, so that equal error counts tie."""
    magnitudes = np.abs(values).max(axis=0, initial=0, where=np.isfinite(values))
    magnitudes = np.where(magnitudes > 0, magnitudes, 1)
    return np.asarray(np.round(values / magnitudes, 10) * magnitudes)


def compute_min_wilcoxon_samples(n_pairs: int) -> int:
    """Return the minimum n at which n wins out of n, with p = 2 / 2ⁿ, pass Holm's correction."""
    return int(np.ceil(np.log2(2 * n_pairs / ALPHA)))


def compute_friedman_p(scores: pd.DataFrame) -> float:
    """Return the p-value of Friedman's test, or NaN for fewer than three methods or two rows."""
    if scores.shape[1] < 3 or len(scores) < 2:
        return np.nan
    ranks = compute_ranks(scores).to_numpy()
    if not np.ptp(ranks, axis=1).any():
        return 1.0
    return float(stats.friedmanchisquare(*ranks.T).pvalue)


def compute_critical_difference(n_methods: int, n_datasets: int) -> float:
    """Return the smallest difference in mean rank that is significant in Nemenyi's test."""
    q = stats.studentized_range.ppf(1 - ALPHA, n_methods, np.inf) / np.sqrt(2)
    return float(q * np.sqrt(n_methods * (n_methods + 1) / (6 * n_datasets)))


def is_better_than_chance(runs: pd.DataFrame) -> bool:
    """Return whether the held-out error is below that of the same predictions, permuted.

    Each seed shuffles the labels independently. The test is one-sided, at 1%.
    """
    seed_improvements = (runs["chance_error"] - runs["test_error"]).groupby(runs["seed"]).mean()
    chance_error = runs["chance_error"].mean()
    n_rows = runs.drop_duplicates(["seed", "fold"])["n_test"].sum()
    chance_variance = (
        chance_error * (1 - chance_error)
        if runs["task"].iloc[0] == "classification"
        else 2 * chance_error**2
    )
    return bool(seed_improvements.mean() > stats.norm.ppf(0.99) * np.sqrt(chance_variance / n_rows))
