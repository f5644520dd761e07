"""The mutation kernels, against their formulas in float64."""

import numpy as np
import pytest

from evometric.data.target import ClassificationTarget
from evometric.learning.metric.islands.mutation import N_DRAWS, DiagonalMutation, FullMutation
from evometric.learning.metric.islands.neighborhoods import Neighborhoods

COUNT = 200


@pytest.fixture
def rows(rng):
    U = rng.normal(size=(150, 5)).astype(np.float32)
    target = ClassificationTarget.from_labels(U[:, 0] + 0.3 * U[:, 1] > 0)[0]
    indices = np.arange(len(U))
    return U, target, Neighborhoods(U, target, indices, indices, indices, np.eye(5), False)


def iterate_mutants(mutation, Ls, neighborhoods, rng):
    """Yield each L, its mutant, its step and draws, and the rows of the conflict they select."""
    mutants, steps = Ls.copy(), rng.uniform(0.1, 1.2, len(Ls))
    mutation(mutants, steps, np.random.default_rng(1))
    all_draws = np.random.default_rng(1).random((len(Ls), N_DRAWS))
    rows, candidates, gradients, weights = neighborhoods.conflicts
    for L, mutant, step, draws in zip(Ls.astype(float), mutants, steps, all_draws, strict=True):
        index = np.searchsorted(weights, draws[0] * weights[-1])
        neighbors = []
        for sign, draw in ((1, draws[1]), (-1, draws[2])):
            sums = np.cumsum(np.maximum(sign * gradients[index], 0), dtype=float)
            neighbors.append(candidates[index, np.searchsorted(sums, draw * sums[-1])])
        yield L, mutant, step, draws, (rows[index], *neighbors)


@pytest.mark.parametrize("rank", [1, 3, 5])
def test_full_mutation_matches_its_formulas(rank, rows, rng):
    U, target, neighborhoods = rows
    mutation = FullMutation(U, target)
    Ls = rng.normal(size=(COUNT, rank, 5)).astype(np.float32)
    mutation.set_anchor(Ls[0], neighborhoods)

    def scale_direction(L, direction, factor):
        dual = mutation.precision @ direction
        return L @ (np.eye(5) + (factor - 1) * np.outer(direction, dual) / (dual @ direction))

    for L, mutant, step, draws, conflict in iterate_mutants(mutation, Ls, neighborhoods, rng):
        (row, harmful, helpful), sign = conflict, 1 if draws[4] < 0.5 else -1
        assert target.values[harmful] != target.values[row] == target.values[helpful]
        if draws[3] < 0.3:
            expected = L * np.exp(4 * sign * step * (np.arange(5) == int(5 * draws[0])))
        elif draws[3] < 0.6:
            expected = scale_direction(L, U[harmful] - U[row], 1 + step)
            expected = scale_direction(expected, U[helpful] - U[row], 1 / (1 + step))
        elif draws[3] < 0.75:
            direction = mutation.class_means[harmful] - mutation.class_means[row]
            expected = scale_direction(L, direction, np.exp(sign * step))
        else:
            expected = L + sign * min(step, 0.9) * mutation.spectra[int(3 * draws[0])] @ L
        np.testing.assert_allclose(mutant, expected, rtol=1e-4, atol=1e-5)


def test_diagonal_mutation_matches_its_formulas(rows, rng):
    U, _, neighborhoods = rows
    mutation = DiagonalMutation(U)
    Ls = rng.uniform(0.5, 2, (COUNT, 5)).astype(np.float32)
    mutation.set_anchor(Ls[0], neighborhoods)
    for L, mutant, step, draws, conflict in iterate_mutants(mutation, Ls, neighborhoods, rng):
        log_scales = (4 if draws[4] < 0.5 else -4) * (np.arange(5) == int(5 * draws[0]))
        if draws[3] >= 0.5:
            squares = (L * (U[list(conflict[1:])] - U[conflict[0]])) ** 2
            log_scales = np.subtract(*(squares / squares.sum(axis=1, keepdims=True)))
            log_scales /= np.abs(log_scales).max()
        np.testing.assert_allclose(mutant, L * np.exp(step * log_scales), rtol=1e-4)


def test_conflicts_lie_near_the_class_boundary(rows):
    U, _, neighborhoods = rows
    conflicts = neighborhoods.conflicts
    margins = np.abs(U[:, 0] + 0.3 * U[:, 1])
    probabilities = np.diff(conflicts.cumulative_weights, prepend=0)
    assert np.average(margins[conflicts.rows], weights=probabilities) < margins.mean() / 2
