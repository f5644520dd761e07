import numpy as np
import pytest
from sklearn.datasets import load_digits

from evometric.data.target import ClassificationTarget, RegressionTarget
from evometric.learning.metric.classic import ClassicProblem
from evometric.learning.metric_form import MetricForm
from evometric.learning.objectives.leave_one_out import ErrorScreen, LeaveOneOut


@pytest.mark.parametrize("k", [1, 3, 4])
@pytest.mark.parametrize("form", ["full", "diagonal", "manhattan", "regression"])
def test_error_screen_is_exact_when_all_rows_are_candidates(k, form, rng):
    X = rng.normal(size=(61, 6))
    target = (
        RegressionTarget.from_values(X[:, 0] + 9)
        if form == "regression"
        else ClassificationTarget.from_labels(rng.integers(3, size=61), True)[0]
    )
    exact_evaluator = LeaveOneOut(X, target, k, 1.0 if form == "manhattan" else 2.0)
    Ls = (
        rng.random((37, 6))
        if form in ("diagonal", "manhattan")
        else np.triu(rng.normal(size=(37, 5, 6)))
    )
    assert ErrorScreen(exact_evaluator, Ls[0], 60).estimate_errors(Ls) == pytest.approx(
        [exact_evaluator.compute_error(L) for L in Ls], rel=1e-4
    )


def test_screening_correlates_with_exact_error_near_anchor(rng):
    X, y = load_digits(return_X_y=True)
    problem = ClassicProblem(X / 16, ClassificationTarget.from_labels(y)[0], 3, MetricForm(), rng)
    genomes = problem.initial(24, rng)
    exact_errors, screened_errors = (
        problem.score(genomes),
        problem.screen(genomes, genomes.mean(axis=0)),
    )
    assert np.corrcoef(exact_errors[:, 0], screened_errors[:, 0])[0, 1] > 0.85


def test_classic_genome_decodes_to_cholesky_factor(rng):
    X, y = rng.normal(size=(30, 4)), np.arange(30) % 2
    problem = ClassicProblem(X, ClassificationTarget.from_labels(y)[0], 3, MetricForm(), rng)
    parents = problem.initial(10, rng)
    children = problem.mutate(problem.mate(parents[:5], parents[5:], rng), 1.0, rng)
    for genome in problem.repair(children):
        L = problem.decode(genome) @ problem.basis.T
        np.testing.assert_allclose(np.linalg.cholesky(L.T @ L).T, L, atol=1e-6)
