"""The evolution loop, shared by metrics, ensembles, tangent distances and reference points."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from numpy.random import Generator

from evometric.arrays import Array
from evometric.evolution.generations import build_evolution
from evometric.evolution.history import HistoryRow
from evometric.evolution.optimizers import GA, OptimizerFactory
from evometric.evolution.population import Population
from evometric.evolution.problem import Islands, Problem, Solution
from evometric.evolution.settings import Settings
from evometric.exceptions import ParameterError

__all__ = ["Callback", "EvolutionResult", "Generation", "State", "StateMismatchError", "evolve"]

logger = logging.getLogger(__name__)


class StateMismatchError(ParameterError):
    """The state to resume from belongs to another problem."""


@dataclass(frozen=True)
class State:
    """The state from which a run can resume, as arrays and JSON values. Checkpoints store it.

    Attributes
    ----------
    fingerprint : str
        Identifies the problem that the scores belong to.
    run : dict
        The state of the optimizer, the evaluator and the random generator.
    history : list of dict
        One row for each generation so far.
    seconds : float
        The elapsed time.
    """

    fingerprint: str
    run: dict[str, Any]
    history: list[HistoryRow]
    seconds: float


@dataclass(frozen=True)
class Generation(Generic[Solution]):
    """A callback's argument. The callback may add columns to `row`, or raise StopIteration.

    Attributes
    ----------
    state : State
        The state to pass as `resume`, to continue after this generation.
    population : Population
        The generation's genomes and scores.
    best_genome : ndarray
        The best genome so far.
    decode_best : callable
        Computes `best`. Decoding can be slow, so it runs only on access.
    """

    state: State
    population: Population
    best_genome: Array
    decode_best: Callable[[], Solution]

    @property
    def row(self) -> HistoryRow:
        """The generation's row of the history."""
        return self.state.history[-1]

    @property
    def best(self) -> Solution:
        """The best solution so far."""
        return self.decode_best()


Callback = Callable[[Generation[Any]], object]


@dataclass(frozen=True)
class EvolutionResult:
    """The return value of `evolve`.

    Attributes
    ----------
    best : ndarray
        The fittest genome, or a noisy problem's average. Pass it to `Problem.decode`.
    population : Population
        The last generation.
    history : list of dict
        One row for each generation.
    stopped_by : str
        The name of the setting that ended the run, or "callback".
    """

    best: Array
    population: Population
    history: list[HistoryRow]
    stopped_by: str


def evolve(
    problem: Problem[Any] | Islands[Any],
    settings: Settings,
    rng: Generator,
    callback: Callback | None = None,
    resume: State | None = None,
    fingerprint: str = "",
    optimizer: OptimizerFactory = GA,
) -> EvolutionResult:
    """Evolve a problem's genomes until a stopping rule applies.

    Parameters
    ----------
    problem : Problem or Islands
        The genomes to search, and their scores.
    settings : Settings
        The operators, the population size and the stopping rules.
    rng : numpy.random.Generator
        The source of all randomness.
    callback : callable, default=None
        Called with each `Generation`.
    resume : State, default=None
        The `state` of the generation after which to continue.
    fingerprint : str, default=""
        Identifies the problem and its data. `resume` must have the same fingerprint.
    optimizer : callable, default=GA
        A subclass of `Optimizer`, such as `GA`, `NSGA2` or `CMA`.

    Returns
    -------
    result : EvolutionResult
        The best genome, the last population, the history and the reason for stopping.
    """
    evolution = build_evolution(problem, settings, optimizer, rng)
    history: list[HistoryRow] = []
    start_time = time.monotonic()
    if resume is not None:
        _validate_fingerprint(resume, fingerprint)
        evolution.set_state(resume.run)
        history += resume.history
        start_time -= resume.seconds
    logger.debug("Evolving %s from generation %d.", type(problem).__name__, len(history))
    while not (stopped_by := settings.get_stop_reason(history, time.monotonic() - start_time)):
        index = len(history)
        columns = evolution.run_generation(index, settings.get_remaining_evaluations(history))
        history.append({"generation": index, "evaluations": evolution.n_evaluations, **columns})
        try:
            if callback:
                elapsed_seconds = time.monotonic() - start_time
                state = State(fingerprint, evolution.get_state(), list(history), elapsed_seconds)
                decoder = evolution.make_result_decoder()
                callback(Generation(state, evolution.population, evolution.best_genome, decoder))
        except StopIteration:
            stopped_by = "callback"
            break
    logger.debug("Evolution stopped by %s at generation %d.", stopped_by, len(history) - 1)
    return EvolutionResult(evolution.best_genome, evolution.population, history, stopped_by)


def _validate_fingerprint(state: State, fingerprint: str) -> None:
    if not isinstance(state, State) or state.fingerprint != fingerprint:
        raise StateMismatchError(
            "resume must be a generation's `state` from a fit with the same data and parameters, "
            "apart from selection, variation and stopping, and with an integer random_state. "
            "Omit resume to start a new run."
        )
