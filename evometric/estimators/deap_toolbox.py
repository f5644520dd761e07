"""A DEAP toolbox with `EvoMetric`'s genome, operators, selector and batched fitness."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from deap import base

from evometric.arrays import Array
from evometric.estimators.metric import EvoMetric, PreparedSearch
from evometric.evolution.deap_adapter import Individual
from evometric.evolution.optimizers import GA
from evometric.evolution.problem import Problem
from evometric.exceptions import ParameterError
from evometric.kernels import threads


def make_deap_toolbox(
    estimator: EvoMetric, X: Any, y: Any, groups: Any = None, sample_weight: Any = None
) -> base.Toolbox:
    """Return a toolbox on which DEAP's algorithms evolve the estimator's metric.

    Parameters
    ----------
    estimator : EvoMetric
        Must have `preset="classic"`. It is not modified. It sets the genome, the fitness, the
        operators, the selector, `n_jobs` and the operators' `random_state`. DEAP's algorithm
        replaces its `optimizer`, `crossover_rate`, `survival`, budget and stopping rules.
    X : array-like of shape (n_samples, n_features)
        Training rows.
    y : array-like of shape (n_samples,)
        Class labels or regression targets.
    groups : array-like of shape (n_samples,), default=None
        As in `EvoMetric.fit`.
    sample_weight : array-like of shape (n_samples,), default=None
        As in `EvoMetric.fit`.

    Returns
    -------
    toolbox : deap.base.Toolbox
        It has `population(n)`, `evaluate`, `mate`, `mutate`, `select`, `map`, and `decode`, which
        returns an individual's L in the units of X. An individual is a list of floats, with a
        minimized `fitness`. `toolbox.map(toolbox.evaluate, individuals)` scores one batch.

    Examples
    --------
    >>> from deap import algorithms, tools
    >>> from sklearn.datasets import load_wine
    >>> toolbox = make_deap_toolbox(EvoMetric(preset="classic"), *load_wine(return_X_y=True))
    >>> best = tools.HallOfFame(1)
    >>> _ = algorithms.eaSimple(toolbox.population(32), toolbox, 0.9, 1.0, 10, None, best, False)
    >>> best[0].fitness.values[0] < 0.03
    True
    >>> toolbox.decode(best[0]).shape
    (13, 13)
    """
    if not isinstance(estimator, EvoMetric):
        raise ParameterError(
            f'estimator must be an EvoMetric, got {estimator!r}. Pass EvoMetric(preset="classic").'
        )
    estimator = copy(estimator)
    previous_components = getattr(estimator, "components_", None)
    with estimator._fit_context():
        if estimator.get_search().algorithm != "classic":
            raise ParameterError(
                "DEAP's algorithms require one population whose scores are exact, but islands and "
                'the dedicated searches score on samples. Set preset="classic", without '
                'max_features, distance="cosine" or a retrieval score.'
            )
        prepared = estimator._prepare_search(X, y, groups, sample_weight, previous_components)
        adapter = _ToolboxAdapter(prepared)
    toolbox = base.Toolbox()
    toolbox.register("population", adapter.make_population)
    toolbox.register("evaluate", adapter.evaluate_individual)
    toolbox.register("mate", adapter.mate_individuals)
    toolbox.register("mutate", adapter.mutate_individual)
    toolbox.register("select", adapter.select_individuals)
    toolbox.register("map", adapter.map_function)
    toolbox.register("decode", adapter.decode_individual)
    return toolbox


class _Fitness(base.Fitness):
    """Defined at module level, so that a population can be pickled."""

    weights = (-1.0,)


class _FlatIndividual(Individual):
    """An individual whose genes are immutable, so that a clone needs no copy of each gene."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        clone = type(self)(self, None)
        for name, value in vars(self).items():  # A user may add attributes, as `History` does.
            setattr(clone, name, deepcopy(value, memo))
        return clone


class _ToolboxAdapter(GA):
    """Exposes the GA's operators and fitness with DEAP's signatures, which take individuals."""

    def __init__(self, search: PreparedSearch) -> None:
        assert isinstance(search.problem, Problem)
        super().__init__(search.problem, search.run.settings, search.run.rng)
        self.scaler = search.scaler
        self.thread_count = threads.get_thread_count()
        self.gene_count = self.problem.initial(2, np.random.default_rng(0)).shape[1]

    def make_population(self, n: int) -> list[Individual]:
        """Return `n` unscored individuals: the initial metrics, and mutants of them."""
        if not isinstance(n, int | np.integer) or n < 1:
            raise ParameterError(f"n must be a positive integer, got {n!r}.")
        with threads.serial_blas:
            genomes = self.problem.initial(n, self.rng)
        return [_FlatIndividual(genes, _Fitness()) for genes in genomes.tolist()]

    def evaluate_individual(self, individual: Sequence[float]) -> tuple[float]:
        """Return the exact fitness of the metric that `decode` returns. Lower is better."""
        return self._evaluate_batch([individual])[0]

    def map_function(
        self, function: Callable[..., Any], *iterables: Iterable[Any]
    ) -> Iterator[Any]:
        """Like the built-in `map`, but `evaluate` scores all individuals in one batch."""
        # `Toolbox.register` wraps each entry in a partial.
        if isinstance(function, partial) and function.func == self.evaluate_individual:
            return iter(self._evaluate_batch(list(*iterables)))
        return map(function, *iterables)

    def mate_individuals(
        self, first: Individual, second: Individual
    ) -> tuple[Individual, Individual]:
        """Replace the genes of both parents by those of two offspring."""
        parents = self._to_genomes([first, second])
        offspring = self._cross_genomes(parents, parents[::-1].copy())
        first[:], second[:] = self.problem.repair(offspring).tolist()
        return first, second

    def mutate_individual(self, individual: Individual) -> tuple[Individual]:
        """Mutate the genes in place."""
        mutants = self.mutate_genomes(self._to_genomes([individual]))
        individual[:] = self.problem.repair(mutants)[0].tolist()
        return (individual,)

    def select_individuals(self, individuals: Sequence[Individual], k: int) -> list[Individual]:
        """Return references to `k` of the scored individuals, selected with replacement."""
        if not individuals or not all(individual.fitness.valid for individual in individuals):
            raise ParameterError(
                "select requires individuals with a valid fitness. Assign the result of evaluate "
                "to each individual's fitness.values first."
            )
        errors = -np.array([individual.fitness.wvalues[0] for individual in individuals])
        self._generation += 1  # DEAP's algorithms select once per generation.
        with threads.limit_threads(self.thread_count), threads.serial_blas:
            indices = self._select_parents(errors, k, partial(self._to_valid_genomes, individuals))
        return [individuals[index] for index in indices]

    def decode_individual(self, individual: Sequence[float]) -> Array:
        """Return the individual's matrix L, in the units of X."""
        with threads.serial_blas:
            metric = self.problem.decode(self._to_valid_genomes([individual])[0])
        return np.asarray(self.scaler.to_input_space(metric))

    def _evaluate_batch(self, individuals: Sequence[Sequence[float]]) -> list[tuple[float]]:
        if not individuals:
            return []
        with threads.limit_threads(self.thread_count), threads.serial_blas:
            scores = self.problem.score(self._to_valid_genomes(individuals))
        return [(fitness,) for fitness in scores[:, 0].tolist()]

    def _to_genomes(self, individuals: Sequence[Sequence[float]]) -> Array:
        for individual in individuals:
            if len(individual) != self.gene_count:
                raise ParameterError(
                    f"An individual must have {self.gene_count} genes, got {len(individual)}. "
                    "Create it with this toolbox's population, and keep its length in operators."
                )
        return np.array(individuals, float)

    def _to_valid_genomes(self, individuals: Sequence[Sequence[float]]) -> Array:
        """Return repaired genomes, because a user's operator does not repair its offspring."""
        with np.errstate(all="ignore"):
            genomes = self.problem.repair(self._to_genomes(individuals))
        if not (np.isfinite(genomes).all() and genomes.any(axis=1).all()):
            raise ParameterError(
                "An individual encodes no metric: its genes are all 0, or include NaN or overflow. "
                "Register operators that return finite genes."
            )
        return genomes
