"""Minimizes the LMNN loss in rounds of L-BFGS, with an impostor search between rounds."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.learning.lbfgs import minimize_lbfgs
from evometric.learning.objectives.large_margin import (
    DEFAULT_PUSH_WEIGHT,
    LargeMarginLoss,
    find_target_neighbors,
)

MAX_ROUND_STEPS = 20
# Early impostor sets become stale fastest, so rounds start short and then double.
FIRST_ROUND_STEPS = 4
INITIAL_NORM = 10  # Norm of the scaled Ls, which makes L-BFGS's first step (of length 1) small.


class MarginFit(NamedTuple):
    metric: Array  # One matrix, or a stack of them.
    n_iter: int
    converged: bool  # False if `max_iter` stopped the minimization.


def minimize_margin_loss(
    margin_loss: LargeMarginLoss, Ls: Array, max_iter: int, tol: float
) -> MarginFit:
    """Iterate until a round and its impostor search both change the loss by at most `tol` of it."""
    norm = np.sqrt((Ls**2).sum()) or 1.0
    margin_loss.extend_working_set(Ls)
    loss = margin_loss(Ls)[0] or 1.0

    def compute_relative_loss(x: Array, loss_scale: float) -> tuple[float, Array]:
        value, gradient = margin_loss(x * norm / INITIAL_NORM)
        return value / loss_scale, gradient * norm / INITIAL_NORM / loss_scale

    n_iter = 0
    while n_iter < max_iter:
        n_steps = min(max_iter - n_iter, MAX_ROUND_STEPS, FIRST_ROUND_STEPS + n_iter)
        x, n_steps_taken = minimize_lbfgs(
            partial(compute_relative_loss, loss_scale=loss),
            Ls / norm * INITIAL_NORM,
            n_steps,
            tol / 100,
        )
        Ls = x * norm / INITIAL_NORM
        n_iter += max(1, n_steps_taken)
        if n_iter >= max_iter:
            break
        loss_before_round = loss
        loss_before_search = margin_loss(Ls)[0]
        may_have_more = margin_loss.extend_working_set(Ls)
        loss = margin_loss(Ls)[0] or 1.0
        round_decrease = loss_before_round - loss_before_search
        search_increase = loss - loss_before_search
        if not may_have_more and max(round_decrease, search_increase) <= tol * loss:
            return MarginFit(Ls, n_iter, True)
    return MarginFit(Ls, n_iter, False)


def fit_lmnn(
    U: Array,
    target: Target,
    k: int,
    initial_metric: Array,
    max_iter: int,
    tol: float,
    perturbed: Sequence[Array] = (),
    push_weight: float = DEFAULT_PUSH_WEIGHT,
) -> MarginFit:
    """Return one metric for the standardized rows U.

    Each array in `perturbed` is a copy of U, displaced along its tangents. A perturbed row has the
    target neighbors of its original, and can also be an impostor.
    """
    n_repeats = 1 + len(perturbed)
    target_neighbors = np.tile(
        find_target_neighbors(U, target.values, k, target.groups), (n_repeats, 1)
    )
    classes, weights = np.tile(target.values, n_repeats), np.tile(target.weights, n_repeats)
    margin_loss = LargeMarginLoss(
        np.vstack([U, *perturbed]),
        classes,
        target_neighbors,
        np.zeros_like(classes),
        weights,
        push_weight,
    )
    target_distances = margin_loss.compute_target_distances(initial_metric[None])
    if not target_distances.any():  # No row has a distinct target neighbor.
        return MarginFit(initial_metric, 0, True)
    Ls, n_iter, converged = minimize_margin_loss(
        margin_loss, initial_metric[None] / np.sqrt(target_distances.mean()), max_iter, tol
    )
    return MarginFit(Ls[0], n_iter, converged)


def fit_class_metrics(
    U: Array,
    target: Target,
    k: int,
    global_metric: Array,
    max_iter: int,
    tol: float,
    push_weight: float,
) -> MarginFit:
    """Fit one metric per class jointly, starting from `global_metric` and its target neighbors."""
    classes = target.values
    target_neighbors = find_target_neighbors(U @ global_metric.T, classes, k, target.groups)
    margin_loss = LargeMarginLoss(
        U, classes, target_neighbors, classes, target.weights, push_weight
    )
    return minimize_margin_loss(
        margin_loss, np.stack([global_metric] * (classes.max() + 1)), max_iter, tol
    )
