"""The evolution parameters, and the steps that every evolutionary fit shares.

The parameters are dataclass fields, so a subclass's constructor inherits them. A subclass
declares a field again only to change its type or default. `docstrings.py` describes them.
"""

from __future__ import annotations

import hashlib
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from pydantic import PositiveInt

from evometric.arrays import Array
from evometric.estimators.base import CODE_PARAMETERS, Estimator
from evometric.estimators.initial_metrics import describe_initial_metric
from evometric.estimators.parameters import (
    Count,
    MutationStrength,
    NonNegative,
    PopulationSize,
    Probability,
)
from evometric.estimators.plugin_parameters import (
    Crossover,
    Mutation,
    Optimizer,
    Selection,
    Survival,
)
from evometric.evolution.loop import Callback, EvolutionResult, Generation, State, evolve
from evometric.evolution.problem import Islands, Problem
from evometric.evolution.settings import Settings

logger = logging.getLogger(__name__)

# Parameters that are passed to `Settings` under the same name, if the estimator has them.
_SETTINGS_PARAMETERS = {field.name for field in fields(Settings)}
# Parameters that affect no genome's score, so that a run may resume with other values.
_RESUMABLE_PARAMETERS = {*_SETTINGS_PARAMETERS, "n_jobs", "verbose"} - {
    "population_size",
    "migration",
}


class EvolutionRun(NamedTuple):
    """The arguments of `evolve` that are determined before the problem is built."""

    settings: Settings
    rng: Generator
    callback: Callback | None
    resume: State | None
    fingerprint: str


@dataclass(repr=False, eq=False, kw_only=True)
class EvolutionaryEstimator(Estimator):
    """An estimator whose fit runs an evolution."""

    selection: Selection = "tournament"
    population_size: PopulationSize | None = None
    n_generations: Count | None = None
    random_state: Any = 0
    n_jobs: int | None = None

    def get_default_budget(self) -> dict[str, Any]:
        """Return the values of the evolution parameters that are None."""
        return {}

    def _prepare_run(
        self, arrays: list[Array | None], callback: Callback | None, resume: State | None
    ) -> EvolutionRun:
        """Return a run whose fingerprint covers the parameters, the seed and `arrays`."""
        overrides = {
            name: value
            for name, value in self._get_library_parameters().items()
            if name in _SETTINGS_PARAMETERS and value is not None
        }
        settings = Settings(self.selection, **(self.get_default_budget() | overrides))
        rng = self._make_rng()
        return EvolutionRun(settings, rng, callback, resume, self._compute_fingerprint(rng, arrays))

    def _make_rng(self) -> Generator:
        if isinstance(self.random_state, np.random.RandomState):
            return np.random.default_rng(self.random_state.randint(2**31))
        return np.random.default_rng(self.random_state)

    def _compute_fingerprint(self, rng: Generator, arrays: list[Array | None]) -> str:
        """Hash everything that determines a genome's score. `rng` must still be unused."""
        parameters = self._get_library_parameters()
        parameter_names = parameters.keys() - _RESUMABLE_PARAMETERS - set(CODE_PARAMETERS)
        hashed_parameters = {name: parameters[name] for name in sorted(parameter_names)}
        init = parameters.get("init", [])
        init_descriptions = init if isinstance(init, str) else [*map(describe_initial_metric, init)]
        optimizer = parameters.get("optimizer")  # The format of the state depends on its class.
        hashed_parameters["optimizer"] = repr(getattr(optimizer, "func", optimizer))
        if scoring := parameters.get("scoring"):
            hashed_parameters["scoring"] = [scoring.name, scoring.fingerprint]
        digest = hashlib.sha256(
            repr([hashed_parameters, rng.bit_generator.state, init_descriptions]).encode()
        )
        for array in arrays:
            if array is not None:
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def _record_result(self, result: EvolutionResult, objective_name: str) -> None:
        self.history_ = pd.DataFrame(result.history)
        self.history_measure_ = str(objective_name)
        self.n_evaluations_ = int(result.history[-1]["evaluations"])
        self.stopped_by_ = result.stopped_by
        logger.info(
            "%s stopped by %s after %d evaluations.",
            type(self).__name__,
            self.stopped_by_,
            self.n_evaluations_,
        )


@dataclass(repr=False, eq=False, kw_only=True)
class ConfigurableEstimator(EvolutionaryEstimator):
    """An evolutionary estimator with configurable variation operators and stopping rules."""

    crossover: Crossover = "default"
    mutation: Mutation = "default"
    crossover_rate: Probability = 0.9
    mutation_strength: MutationStrength = 1.0
    max_evaluations: PositiveInt | None = None
    max_time: NonNegative | None = None
    patience: PositiveInt | None = None
    verbose: Count = False

    def _evolve(
        self,
        problem: Problem[Any] | Islands[Any],
        run: EvolutionRun,
        optimizer: Any,
        to_input_space: Callable[[Any], Any] = lambda solution: solution,
    ) -> EvolutionResult:
        """Evolve `problem` and record the history. The callback gets `to_input_space(best)`."""

        def report_generation(generation: Generation[Any]) -> None:
            if self.verbose:
                row = generation.row
                line = f"generation {row['generation']}: {problem.measure} {row['best']:.4g}"
                print(line, file=sys.stderr)
            if run.callback:
                run.callback(
                    replace(generation, decode_best=lambda: to_input_space(generation.best))
                )

        # Without a callback, the loop does not copy its state in each generation.
        callback = report_generation if self.verbose or run.callback else None
        result = evolve(
            problem, run.settings, run.rng, callback, run.resume, run.fingerprint, optimizer
        )
        self._record_result(result, problem.measure)
        return result


@dataclass(repr=False, eq=False, kw_only=True)
class SingleObjectiveEstimator(ConfigurableEstimator):
    """A configurable estimator with one objective, which any optimizer can minimize."""

    optimizer: Optimizer = "ga"
    survival: Survival = "generational"
    n_elites: Count | None = None
    tol: NonNegative | None = None
