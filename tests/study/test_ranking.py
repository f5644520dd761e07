"""The set of variants that cannot be told from the best."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evometric.report.answer import describe_ranking
from evometric.study.ranking import N_RANKINGS, Ranking
from evometric.study.samples import Sample
from evometric.study.statistics import compute_paired_tests


def make_sample(rng, means, row_count=10, std=0.01, **options):
    """Each row has its own difficulty, as a split or a data set has."""
    scores = rng.uniform(0.1, 0.3, (row_count, 1)) + rng.normal(means, std, (row_count, len(means)))
    return Sample(pd.DataFrame(scores, columns=list("abcdefgh"[: len(means)])), **options)


@pytest.mark.parametrize("options", [{}, {"overlap": 0.43}, {"is_across_datasets": True}])
def test_clearly_worse_variants_are_removed(options, rng):
    ranking = Ranking.from_sample(make_sample(rng, [0.1, 0, 0.2, 0], **options))
    assert sorted(ranking.best) == ["b", "d"]
    assert list(ranking.values.index[2:]) == ["a", "c"]


def test_two_variants_get_their_pairwise_p_value(rng):
    scores = make_sample(rng, [0, 0.04]).scores
    p_t = compute_paired_tests(scores, [("a", "b")], 0.43)["p_t"][0]
    p_wilcoxon = stats.wilcoxon(scores["a"], scores["b"]).pvalue
    for overlap, expected in ((0.43, p_t), (None, p_wilcoxon)):
        ranking = Ranking.from_sample(Sample(scores, overlap=overlap))
        assert ranking.p_value == pytest.approx(N_RANKINGS * expected)


def test_f_test_is_the_greenhouse_geisser_anova(rng):
    scores = make_sample(rng, [0, 0, 0, 0.03]).scores
    residuals = scores - scores.mean()
    residuals = residuals.sub(residuals.mean(axis=1), axis=0).to_numpy()
    statistic = 10 * scores.mean().var() / ((residuals**2).sum() / 27)
    eigenvalues = np.linalg.eigvalsh(np.cov(residuals.T))
    dof = eigenvalues.sum() ** 2 / (eigenvalues**2).sum()
    ranking = Ranking.from_sample(Sample(scores, overlap=0.0))
    assert sorted(ranking.best) == ["a", "b", "c"]
    assert ranking.p_value == pytest.approx(N_RANKINGS * stats.f.sf(statistic, dof, 9 * dof))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"overlap": 0.0}])
def test_equally_best_variants_are_seldom_removed(options, rng):
    rankings = [
        Ranking.from_sample(make_sample(rng, [0, 0, 0, 0.1], **options)) for _ in range(150)
    ]
    assert np.mean([len(ranking.best) < 3 for ranking in rankings]) <= 0.04
    assert not any("d" in ranking.best for ranking in rankings)


@pytest.mark.parametrize(("variant_count", "min_rows"), [(2, 7), (3, 5), (5, 4)])
def test_min_rows_are_necessary_and_sufficient(variant_count, min_rows, rng):
    for row_count in (min_rows - 1, min_rows):
        ranking = Ranking.from_sample(make_sample(rng, np.arange(variant_count), row_count))
        assert ranking.min_rows == min_rows
        assert (ranking.p_value < 0.05) == (row_count == min_rows)


@pytest.mark.parametrize(
    ("means", "options", "expected"),
    [
        ([0, 0.1, 0.1], {}, "a wins, and significantly beats "),
        ([0, 0.1, 0.1], {"row_count": 3}, "too few seeds to name a winner (3; the minimum is 5)."),
        ([0, 0, 0], {"std": 0.05}, "no winner; 10 seeds are too few to separate the 3 methods."),
        ([0, 0], {"std": 0.001, "is_rate": True}, "equivalent to within 1 percentage point."),
        ([0, 0], {"std": 0, "overlap": 0.43}, "the 2 methods are equivalent to within 1%."),
        ([0, 0, 0.2], {"std": 0.05}, "; 10 seeds are too few to separate the two."),
        ([0, 0, 0, 0, 0.2], {"overlap": 0.43}, "separate the top 4; they significantly beat e (p"),
    ],
)
def test_sentence_states_the_evidence(means, options, expected, rng):
    ranking = Ranking.from_sample(make_sample(rng, means, **options))
    assert expected in describe_ranking("Result", ranking)
