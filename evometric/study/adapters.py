"""The table of estimators that a study can evolve. To support another, add an `ADAPTERS` entry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from evometric.data.tables.read_options import to_list
from evometric.data.task import Task
from evometric.estimators.constraints import PairMetric, TripletMetric
from evometric.estimators.index import IDistanceIndex
from evometric.estimators.metric import EvoMetric
from evometric.estimators.pareto import ParetoMetric
from evometric.estimators.predictors import EvoKNNClassifier, EvoKNNRegressor
from evometric.learning.constraints.sampling import sample_pairs, sample_triplets
from evometric.study.problems import ProblemFactory, ProblemSolver
from evometric.study.query_trace import trace_query

if TYPE_CHECKING:
    from evometric.study.trial import Trial

DEFAULT_ESTIMATOR = "metric"


@dataclass(frozen=True)
class Adapter:
    """Everything that a study needs to know about one estimator.

    Attributes
    ----------
    estimator_class : type
        An `EvolutionaryEstimator`. Its parameters are valid config keys.
    fit_and_evaluate : callable
        Takes a `Trial` and the unfitted estimator. Calls `Trial.evolve` and records the results.
    regressor_class : type, optional
        Replaces `estimator_class` for a numeric target.
    defaults_class : type
        Supplies `n_neighbors`, `p` and `n_references` for evaluation if the config omits them.
    is_implied_by : callable, optional
        Takes a config without the key `estimator`, and returns whether it selects this adapter.
    validate : callable, optional
        Takes the unfitted estimator, and raises during planning if its parameters conflict.
    has_islands : callable, optional
        Takes the estimator's parameters, and returns whether they select a search with islands.
    config_keys : tuple of str
        `Config` fields that only some estimators accept. They are part of the run key.
    unsupported_keys : mapping of str to str
        The reason for rejecting each of `split`, `scores` and `control`, if rejected.
    requires_classes : bool
        Whether a numeric target is rejected.
    supports_retrieval : bool
        Whether retrieval scores apply, which requires a single metric.
    depends_on_population : bool
        Whether the model can change while the best genome does not.
    has_front : bool
        Whether the model is a Pareto front, of which a baseline is comparable to one point only.
    is_index : bool
        Whether the model is an index, which accepts unlabeled rows and has placements as baselines.
    has_data : bool
        Whether runs fit and test on the rows of `data`. Otherwise they evolve a `problem`.
    held_out_column : tuple of (str, str), optional
        The results column that the report tests, and its display name. The default is the held-out
        error, or the loss of the study's `scoring`.
    panel_parameters : tuple of str
        Parameters that change the meaning of the held-out result, so each value gets a panel.
    """

    estimator_class: type
    fit_and_evaluate: Callable[["Trial", Any], None]
    regressor_class: type | None = None
    defaults_class: type = EvoMetric
    is_implied_by: Callable[[Mapping[str, Any]], bool] | None = None
    validate: Callable[[Any], object] | None = None
    has_islands: Callable[[dict[str, Any]], bool] | None = None
    config_keys: tuple[str, ...] = ()
    unsupported_keys: Mapping[str, str] = field(default_factory=dict)
    requires_classes: bool = False
    supports_retrieval: bool = False
    depends_on_population: bool = False
    has_front: bool = False
    is_index: bool = False
    has_data: bool = True
    held_out_column: tuple[str, str] | None = None
    panel_parameters: tuple[str, ...] = ("balanced",)

    @property
    def dataset_noun(self) -> str:
        """The report's plural for the values of the results column `dataset`."""
        return "data sets" if self.has_data else "problems"

    def build_estimator(self, task: Task | None) -> Any:
        """Return an unfitted estimator for `task`, with default parameters."""
        if task == "regression" and self.regressor_class:
            return self.regressor_class()
        estimator = self.estimator_class()
        return estimator.set_params(task=task) if "task" in estimator.get_params() else estimator

    def fill_defaults(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return `parameters` with a default for each that is omitted or None (left to evolve)."""
        defaults = {"n_components": None, "balanced": False, **self.defaults_class().get_params()}
        return defaults | {name: value for name, value in parameters.items() if value is not None}


def get_population_size(estimator: Any) -> int:
    return int(estimator.population_size or estimator.get_default_budget()["population_size"])


def _has_islands(parameters: dict[str, Any]) -> bool:
    metric = EvoMetric(**parameters).set_params(n_islands=1, migration=None)
    return bool(metric.get_search().has_islands)


def _fit_metric(trial: "Trial", metric: EvoMetric) -> None:
    trial.evolve(metric, trial.training_data, trial.evaluator.evaluate_metric_generation)
    trial.record_metric(metric.get_fitted_map(), metric.reference_points_)


def _fit_ensemble(trial: "Trial", predictor: Any) -> None:
    evaluator = trial.evaluator
    trial.evolve(predictor, trial.training_data, evaluator.evaluate_generation)
    outputs = evaluator.held_out.compute_outputs(predictor.model_)
    trial.results |= evaluator.evaluate_outputs(outputs)


def _fit_index(trial: "Trial", index: IDistanceIndex) -> None:
    queries = trial.evaluator.index_queries
    trial.evolve(index, (queries.Z,), trial.evaluator.evaluate_index_generation)
    trial.results |= trial.evaluator.evaluate_references(queries, index.reference_points_)
    if trial.run.keeps_plot_data:
        initial_index = IDistanceIndex(**trial.run.setting.parameters).set_params(
            n_generations=0, random_state=trial.run.split.seed, n_jobs=trial.n_jobs
        )
        initial_points = initial_index.fit(queries.Z).reference_points_
        trial.record["picture"] = trace_query(
            before=(queries, initial_points), after=(queries, index.reference_points_)
        )


def _fit_front(trial: "Trial", pareto: ParetoMetric) -> None:
    trial.evolve(pareto, trial.training_data, trial.evaluator.evaluate_front_generation)
    trial.results |= trial.evaluator.evaluate_front(pareto.model_)
    trial.record["front"] = trial.evaluator.build_front_table(pareto.model_).to_dict("list")


def _fit_pairs(trial: "Trial", metric: PairMetric) -> None:
    indices, signs = _sample_constraints(trial, sample_pairs)
    trial.evolve(metric, (trial.data.X[indices], signs), trial.evaluator.evaluate_generation)
    trial.record_metric(metric.get_fitted_map())


def _fit_triplets(trial: "Trial", metric: TripletMetric) -> None:
    indices = _sample_constraints(trial, sample_triplets)
    trial.evolve(metric, (trial.data.X[indices],), trial.evaluator.evaluate_generation)
    trial.record_metric(metric.get_fitted_map())


def _solve_problem(trial: "Trial", solver: ProblemSolver) -> None:
    assert isinstance(trial.source, ProblemFactory)
    trial.evolve(solver, (trial.source.create_problem(),))
    trial.record["best_genome"] = solver.best_genome_.tolist()


def _sample_constraints(trial: "Trial", sample: Callable[..., Any]) -> Any:
    """Sample from a stream that depends only on the seed, so all methods get equal constraints."""
    rng = np.random.default_rng([trial.run.split.seed, 2])
    return sample(trial.data.y, trial.run.setting.run_parameters["n_constraints"], rng)


# By the value of the config key `estimator`. If a config implies several, the first applies.
ADAPTERS = {
    "metric": Adapter(
        EvoMetric,
        _fit_metric,
        validate=EvoMetric.get_search,
        has_islands=_has_islands,
        supports_retrieval=True,
    ),
    "problem": Adapter(
        ProblemSolver,
        _solve_problem,
        is_implied_by=lambda config: "problem" in config,
        has_data=False,
        held_out_column=("final_fitness", "fitness"),
        panel_parameters=(),
    ),
    "committee": Adapter(
        EvoKNNClassifier,
        _fit_ensemble,
        regressor_class=EvoKNNRegressor,
        is_implied_by=lambda config: "tangent" in to_list(config.get("distance")),
        unsupported_keys={"split": "it cannot predict classes that are not in the training rows"},
        depends_on_population=True,
    ),
    "index": Adapter(
        IDistanceIndex,
        _fit_index,
        defaults_class=IDistanceIndex,
        unsupported_keys={
            "scores": "an index makes no predictions to score",
            "control": "an index uses no labels, so there are none to shuffle",
        },
        is_index=True,
        held_out_column=("search_cost", "held-out search cost"),
    ),
    "pareto": Adapter(
        ParetoMetric,
        _fit_front,
        is_implied_by=lambda config: "objectives" in config,
        depends_on_population=True,
        has_front=True,
        held_out_column=("test_loss", "1 − held-out hypervolume"),
        panel_parameters=("balanced", "objectives", "max_features", "scoring"),
    ),
    "pairs": Adapter(
        PairMetric,
        _fit_pairs,
        config_keys=("n_constraints",),
        requires_classes=True,
        supports_retrieval=True,
    ),
    "triplets": Adapter(
        TripletMetric,
        _fit_triplets,
        config_keys=("n_constraints",),
        requires_classes=True,
        supports_retrieval=True,
    ),
}


def get_adapter(name: object) -> Adapter:
    """Return the adapter `name`, or the default for an unknown name, which `Config` rejects."""
    return ADAPTERS.get(str(name).lower(), ADAPTERS[DEFAULT_ESTIMATOR])


def infer_estimator_name(config: Mapping[str, Any]) -> str:
    for name, adapter in ADAPTERS.items():
        if adapter.is_implied_by and adapter.is_implied_by(config):
            return name
    return DEFAULT_ESTIMATOR
