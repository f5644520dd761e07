"""The base class of the evolved predictors: the ensemble's parameters, fit and neighbors."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from pydantic import PositiveInt

from evometric.arrays import Array
from evometric.data.scaling import ColumnScaler
from evometric.data.target import Target
from evometric.estimators.docstrings import expand_docstring
from evometric.estimators.evolutionary import EvolutionRun, SingleObjectiveEstimator
from evometric.estimators.initial_metrics import build_custom_initializers
from evometric.estimators.knn_predictor import KNNPredictor
from evometric.estimators.parameters import Count, MinkowskiOrder
from evometric.estimators.plugin_parameters import InitSpec
from evometric.estimators.validation import select_training_rows
from evometric.evolution.loop import Callback, State
from evometric.evolution.problem import Problem
from evometric.exceptions import ParameterError
from evometric.learning.cosine.cosine_map import L2Normalizer
from evometric.learning.ensemble.cosine_genome import CosineGenome, CosineInitialMetrics
from evometric.learning.ensemble.genome import MemberGenome
from evometric.learning.ensemble.member import MAX_NEIGHBORS
from evometric.learning.ensemble.member_search import EnsembleProblem
from evometric.learning.ensemble.model import Ensemble
from evometric.learning.initialization.cross_fitting import CrossFit, cross_fit_initial_metrics
from evometric.learning.initialization.initializers import get_default_initializers
from evometric.learning.initialization.mixture import MetricMixture
from evometric.learning.metric_form import MetricForm
from evometric.learning.tangent.model import TangentModel

DEFAULT_MAX_MEMBERS = 6


@dataclass(repr=False, eq=False)
class EvolvedPredictor(KNNPredictor, SingleObjectiveEstimator):
    """A kNN predictor whose model is evolved."""

    n_neighbors: PositiveInt | None = None
    _: KW_ONLY
    max_members: PositiveInt = DEFAULT_MAX_MEMBERS
    p: MinkowskiOrder | None = None
    distance: str = "learned"
    standardize: bool = True
    init: InitSpec = None
    n_elites: Count = 1

    model_: Ensemble | TangentModel = field(init=False)

    @expand_docstring
    def voters(self, X: Any) -> tuple[Array, Array]:
        """Find the training rows that determine each prediction.

        A regression prediction is the weighted sum of these neighbors' targets. A class's vote is
        the sum of its neighbors' weights, which calibration then converts to a probability.

        Parameters
        ----------
        $X

        Returns
        -------
        ids : ndarray of shape (n_samples, n_voters)
            Indices of training rows, by descending weight, padded with -1.
        weights : ndarray of shape (n_samples, n_voters)
            Each row sums to 1. A neighbor that is screened by nearer ones may have a negative
            weight.
        """
        return self.get_batch_predictor().find_weighted_neighbors(self._validate_rows(X))

    def _fit_model(
        self, X: Array, target: Target, callback: Callback | None, resume: State | None
    ) -> None:
        X_train, train_target = select_training_rows(X, target, self.n_neighbors)
        run = self._prepare_run([X, target.values, target.weights, target.groups], callback, resume)
        problem = self._build_problem(X_train, train_target, run)
        # Building the problem has consumed the seed's stream, so the loop uses a spawned one.
        run = run._replace(rng=self._make_rng().spawn(1)[0])
        result = self._evolve(problem, run, self.optimizer)
        self.model_ = problem.result(result.best, result.population)
        if len(train_target) < len(target):  # Rows of weight 0 never vote, but keep their indices.
            self.model_ = self.model_.add_rows(X, target)

    def _build_problem(self, X: Array, target: Target, run: EvolutionRun) -> Problem[Any]:
        k, rng, population_size = self.n_neighbors, run.rng, run.settings.population_size
        if k is not None and k > MAX_NEIGHBORS:
            raise ParameterError(
                f"n_neighbors={k} exceeds an ensemble's limit of {MAX_NEIGHBORS}. Decrease "
                "n_neighbors."
            )
        if self.distance == "cosine":
            return self._build_cosine_problem(X, target, run)
        scaler = ColumnScaler.from_data(X, target, self.standardize)
        U = scaler(X)
        metric_form = MetricForm()
        custom_initializers = build_custom_initializers(self.init, scaler, target)
        initializers = get_default_initializers(target, metric_form) | custom_initializers
        crossfit = cross_fit_initial_metrics(U, target, initializers, metric_form, rng)
        mixture = MetricMixture(*crossfit.final_metrics.diagonals.shape)
        genome = MemberGenome(
            mixture, crossfit.final_metrics.names, k, self.p, len(crossfit.rows) - 1
        )
        return EnsembleProblem(
            U, scaler, target, crossfit, genome, self.max_members, population_size, rng
        )

    def _build_cosine_problem(self, X: Array, target: Target, run: EvolutionRun) -> Problem[Any]:
        if self.p or self.init:
            raise ParameterError(
                f'distance="cosine" does not support p or init, got p={self.p} and '
                f"{len(self.init or ())} init metric(s). Remove them."
            )
        rng, population_size = run.rng, run.settings.population_size
        scaler = L2Normalizer()
        U = scaler(X)
        crossfit = CrossFit.from_data(U, target, CosineInitialMetrics.fit, rng)
        genome = CosineGenome(self.n_neighbors, len(crossfit.rows) - 1)
        return EnsembleProblem(
            U, scaler, target, crossfit, genome, self.max_members, population_size, rng
        )

    def _extend_sample_weights(self, n_added: int) -> Array:
        """Return the training rows' sample weights, and their mean of 1 for each added row."""
        return np.concatenate([self.model_.target.sample_weights, np.ones(n_added)])
