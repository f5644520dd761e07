"""`ParetoMetric`: a Pareto front of metrics that trade error against cost."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import AfterValidator, PositiveInt
from sklearn.utils.validation import check_is_fitted

from evometric.data.task import Task
from evometric.estimators.docstrings import expand_docstring
from evometric.estimators.evolutionary import ConfigurableEstimator
from evometric.estimators.metric import EvoMetric, SupervisedMetric
from evometric.estimators.parameters import (
    Count,
    FeatureCount,
    MinkowskiOrder,
    PopulationSize,
    Probability,
)
from evometric.estimators.plugin_parameters import ScoringSpec
from evometric.evolution.loop import Callback, State
from evometric.evolution.optimizers import NSGA2
from evometric.exceptions import ParameterError
from evometric.learning.metric.subsets.front import Front, Objective
from evometric.learning.metric.subsets.front_search import ParetoProblem
from evometric.learning.metric_form import MAX_FULL_METRIC_COLUMNS, MetricForm
from evometric.suggestions import format_suggestion


def _validate_objectives(objectives: tuple[Objective, ...]) -> tuple[Objective, ...]:
    if "error" not in objectives or not 1 < len(set(objectives)) == len(objectives):
        raise ValueError(
            'objectives must contain "error" and at least one other objective, without '
            f"duplicates, got {objectives}."
        )
    return objectives


Objectives = Annotated[tuple[Objective, ...], AfterValidator(_validate_objectives)]

# Fitted attributes that `choose` copies to the metric that it returns.
_COPIED_ATTRIBUTES = (
    "n_features_in_",
    "feature_names_in_",
    "task_",
    "history_",
    "history_measure_",
    "n_evaluations_",
    "stopped_by_",
)


@expand_docstring
@dataclass(repr=False, eq=False)
class ParetoMetric(SupervisedMetric, ConfigurableEstimator):
    """Evolves the non-dominated metrics for several objectives, by NSGA-II.

    As a transformer, it is the metric with the lowest error.

    Parameters
    ----------
    objectives : tuple of str, default=("error", "n_features")
        "error", and one or more of "n_features", "rank" and "search_cost".
    n_neighbors : int, default=3
        The k of the kNN error.
    max_features : int or None, default=None
        Maximum number of columns that a metric may use. None allows all, up to 128 if the
        metrics select columns.
    $diagonal $p $standardize $task $balanced $scoring $evolution_parameters

    Attributes
    ----------
    front_ : DataFrame
        A row for each metric and a column for each objective, sorted by error. The error is the
        leave-one-out error on the training rows, which is optimistically biased.
    hypervolume_ : float
        Fraction of the objective space that the front dominates.
    $components_ $task_ $history_attributes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> front = ParetoMetric(objectives=("error", "n_features")).fit(X, y)
    >>> list(front.front_)
    ['error', 'n_features']
    >>> metric = front.choose(n_features=3)
    >>> int(metric.components_.any(axis=0).sum())
    3
    """

    objectives: Objectives = ("error", "n_features")
    n_neighbors: PositiveInt = 3
    _: KW_ONLY
    max_features: FeatureCount | None = None
    diagonal: bool = False
    p: MinkowskiOrder = 2.0
    standardize: bool = True
    task: Task | None = None
    balanced: bool = False
    scoring: ScoringSpec = "error"
    population_size: PopulationSize = 40
    n_generations: Count = 30
    crossover_rate: Probability = 0.5

    model_: Front = field(init=False)

    @expand_docstring
    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        callback: Callback | None = None,
        resume: State | None = None,
    ) -> Self:
        """Evolve the front.

        Parameters
        ----------
        $X $y $groups $sample_weight $callback $resume

        $returns_self
        """
        with self._fit_context():
            X, target = self._prepare_training_data(X, y, groups, sample_weight, self.scoring)
            fingerprint_arrays = [X, target.values, target.weights, target.groups]
            run = self._prepare_run(fingerprint_arrays, callback, resume)
            metric_form = MetricForm(self.p, self.diagonal or self.p != 2)
            problem = ParetoProblem(
                X,
                target,
                self.n_neighbors,
                metric_form,
                self.objectives,
                self.max_features,
                run.rng,
                self.standardize,
            )
            result = self._evolve(problem, run, NSGA2)
            self.model_ = problem.result(result.best, result.population)
            self.components_ = self.model_.points[0].L
        return self

    def get_default_budget(self) -> dict[str, Any]:
        return {"n_elites": 0}  # In NSGA-II, parents already compete with their offspring.

    @property
    def front_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.table

    @property
    def hypervolume_(self) -> float:
        return self.model_.compute_hypervolume(self.front_["error"])

    def choose(self, **bounds: float) -> EvoMetric:
        """Return the metric with the lowest error, among those within the bounds.

        Parameters
        ----------
        **bounds : float
            Upper bounds of objectives, as in `n_features=4`. If the error is bounded, the next
            objective is minimized instead.

        Returns
        -------
        metric : EvoMetric
            A fitted metric. It has reference points if "search_cost" is an objective.
        """
        feasible_points = front = self.front_
        for name, upper_bound in bounds.items():
            if name not in front:
                raise ParameterError(
                    f"{name!r} is not an objective of this front. {format_suggestion(name, front)}"
                )
            feasible_points = feasible_points[feasible_points[name] <= upper_bound]
        if feasible_points.empty:
            minima_text = ", ".join(f"{name}={front[name].min():g}" for name in bounds)
            raise ParameterError(
                f"No metric is within the bounds {bounds}. The minimum values are {minima_text}. "
                "Increase the bounds."
            )
        return self._build_metric(feasible_points.iloc[:, 1 if "error" in bounds else 0].idxmin())

    def _build_metric(self, point_index: int) -> EvoMetric:
        _, loo_error, L, reference_points = self.model_.points[point_index]
        # With these parameters, a refit searches within this point's feature count and rank.
        parameters = self._get_library_parameters()
        del parameters["objectives"]
        metric = EvoMetric(
            **parameters, n_references=0 if reference_points is None else len(reference_points)
        )
        n_features = max(1, int(L.any(axis=0).sum()))
        metric.max_features = n_features if n_features <= MAX_FULL_METRIC_COLUMNS else None
        metric.n_components = len(L) if len(L) < n_features else None
        metric.components_ = L
        metric.reference_points_ = reference_points
        metric.loo_error_ = loo_error
        for name in _COPIED_ATTRIBUTES:
            if hasattr(self, name):
                setattr(metric, name, getattr(self, name))
        return metric
