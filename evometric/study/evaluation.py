"""Evaluation of a fitted model on the rows of one split."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.scaling import ColumnScaler
from evometric.data.splits import TrainTestSplit
from evometric.data.target import Target
from evometric.estimators.validation import check_neighbor_count
from evometric.learning.cosine.cosine_map import CosineMap, MetricMap, apply_map
from evometric.learning.metric.subsets.front import Front
from evometric.learning.objectives.leave_one_out import LeaveOneOut
from evometric.learning.reference_points.placements import compute_kmeans_centers
from evometric.study import plot_data
from evometric.study.baselines import BaselineSettings
from evometric.study.held_out import FittedModel, HeldOutEvaluator
from evometric.study.plan import Run
from evometric.study.query_set import QuerySet
from evometric.study.query_trace import trace_query

MAX_JACKKNIFE_BLOCKS = 50  # With 49 degrees of freedom, the t quantile is within 3% of its limit.
MAX_TRAINING_QUERIES = 1000  # The training rows that are scored in each generation.

Results = dict[str, float]  # Values by column name.
Statistic = Callable[[Array], float]  # Maps indices of test rows to the result on those rows.


def compute_jackknife(statistic: Statistic, row_count: int) -> list[float]:
    """Return the statistic without each block in turn, or NaN where that leaves it undefined.

    The blocks depend only on `row_count`, so all runs share them. They are random, because a test
    file may be sorted by class.
    """
    block_ids = np.random.default_rng(0).permutation(row_count) % MAX_JACKKNIFE_BLOCKS
    replicates = []
    with warnings.catch_warnings(action="ignore"):
        for block_id in np.unique(block_ids):
            try:
                replicates.append(float(statistic(np.flatnonzero(block_ids != block_id))))
            except ValueError:  # For example, an AUC without the only row of a class.
                replicates.append(math.nan)
    return replicates


def _compute_error(target: Target, outputs: Array, rows: Array) -> float:
    return target.take(rows).compute_error(outputs[rows])


class RunEvaluator:
    """Computes a run's columns of the results and the history.

    `p` overrides the study's Minkowski order, for a model that has a different one.

    Attributes
    ----------
    loss_target : Target
        The held-out target whose error is the loss of the run's `scoring`.
    statistics : dict of str to callable
        For each column that a study may test, its latest value as a function of the test rows.
    """

    def __init__(self, run: Run, data: TrainTestSplit, p: float | None = None) -> None:
        parameters = run.setting.adapter.fill_defaults(run.setting.parameters)
        self.data = data
        self.baseline_settings = BaselineSettings.from_parameters(
            parameters, data.task, run.split.seed
        )
        self.k = self.baseline_settings.k
        self.p = p or self.baseline_settings.p
        self.n_references = parameters["n_references"]
        self.held_out = held_out = HeldOutEvaluator(data, self.k, self.p, parameters["balanced"])
        check_neighbor_count(self.k, held_out.train_target)
        scoring = run.setting.parameters.get("scoring")
        self.retrieval_scoring = scoring.name if scoring and scoring.is_retrieval else None
        self.loss_target = held_out.build_scoring_target(
            None if self.retrieval_scoring else scoring
        )
        scores = run.setting.scores
        self.retrieval_names = [name for name, score in scores.items() if score.is_retrieval]
        self.score_targets = {
            name: held_out.build_scoring_target(score)
            for name, score in scores.items()
            if name not in self.retrieval_names
        }
        # Most points of a front persist for many generations.
        self._loss_cache: dict[bytes, float] = {}
        self.statistics: dict[str, Statistic] = {}

    @cached_property
    def scaler(self) -> ColumnScaler:
        standardize = self.baseline_settings.standardize
        return ColumnScaler.from_data(self.data.X, self.held_out.train_target, standardize)

    @cached_property
    def index_queries(self) -> QuerySet:
        """The held-out rows as queries of the training rows, without a metric."""
        return self._build_queries(np.asarray)

    def _build_queries(self, transform: Callable[[Array], Array]) -> QuerySet:
        return QuerySet.from_rows(
            transform(self.data.X), transform(self.data.X_test), self.k, self.p
        )

    @cached_property
    def _training_query_rows(self) -> Array:
        """A sample that depends only on the seed, so all methods and generations share it."""
        rng = np.random.default_rng([self.baseline_settings.seed, 3])
        return self.held_out.train_target.sample(MAX_TRAINING_QUERIES, rng)

    @cached_property
    def _training_queries(self) -> QuerySet:
        Z = self.data.X
        # An indexed row is its own nearest neighbor.
        return QuerySet.from_rows(Z, Z[self._training_query_rows], self.k + 1, self.p)

    def evaluate_index_generation(self, references: Array) -> Results:
        return {
            "training": self._training_queries.compute_cost(references),
            "held_out": self.index_queries.compute_cost(references),
        }

    def evaluate_metric_generation(self, metric: MetricMap) -> Results:
        training_error = self._compute_loo_error(metric, self._training_query_rows)
        return {"training": training_error, **self.evaluate_generation(metric)}

    def _compute_loo_error(self, metric: MetricMap, rows: Array | None = None) -> float:
        Z = apply_map(self.data.X, metric)
        leave_one_out = LeaveOneOut(Z, self.held_out.train_target, self.k, self.p, rows)
        return leave_one_out.compute_error(np.ones(Z.shape[1]))

    def evaluate_generation(self, model: FittedModel) -> Results:
        """Return a generation's held-out columns of the history."""
        outputs = self.held_out.compute_outputs(model)
        results = {"held_out": self.held_out.test_target.compute_error(outputs)}
        if self.loss_target.scorer:
            results["held_out_loss"] = self.loss_target.compute_error(outputs)
        if self.retrieval_scoring and isinstance(model, np.ndarray | CosineMap):
            Q = apply_map(self.data.X_test, model)
            results["held_out_loss"] = self.evaluate_retrieval(Q)["test_loss"]
        return results

    def evaluate_outputs(self, outputs: Array) -> Results:
        self.statistics["test_error"] = partial(_compute_error, self.held_out.test_target, outputs)
        results = {
            "test_error": self.held_out.test_target.compute_error(outputs),
            "chance_error": self.held_out.compute_chance_error(outputs),
        }
        if self.loss_target.scorer:
            self.statistics["test_loss"] = partial(_compute_error, self.loss_target, outputs)
            results["test_loss"] = self.loss_target.compute_error(outputs)
        for name, target in self.score_targets.items():
            results[f"score_{name}"] = target.score(outputs)
        return results

    def evaluate_retrieval(self, Q: Array) -> Results:
        """Return the study's retrieval scores for the transformed held-out rows `Q`."""
        if not self.retrieval_names:
            return {}
        compute_scores = partial(self.held_out.compute_retrieval_scores, np.asarray(Q, float))
        scores = compute_scores()._asdict()
        if scoring := self.retrieval_scoring:
            self.statistics["test_loss"] = lambda rows: 1 - getattr(compute_scores(rows), scoring)
        loss = {"test_loss": 1 - scores[scoring]} if scoring else {}
        return loss | {f"score_{name}": scores[name] for name in self.retrieval_names}

    def evaluate_metric(self, metric: MetricMap, references: Array | None) -> Results:
        Q = apply_map(self.data.X_test, metric)
        results = {
            "loo_error": self._compute_loo_error(metric),
            **self.evaluate_outputs(self.held_out.compute_outputs(metric)),
            **self.evaluate_retrieval(Q),
        }
        if self.n_references == 0:
            return results
        queries = QuerySet.from_rows(apply_map(self.data.X, metric), Q, self.k, self.p)
        return results | self.evaluate_references(queries, references)

    def evaluate_references(self, queries: QuerySet, references: Array | None) -> Results:
        """Return the search cost with k-means reference points and, if any, with `references`."""
        centers = self._fit_centers(queries.Z, self.n_references)
        references = centers if references is None else references
        self.statistics["search_cost"] = partial(queries.compute_cost, references)
        return {
            "search_cost": queries.compute_cost(references),
            "kmeans_search_cost": queries.compute_cost(centers),
            "references_used": len(references),
        }

    def _fit_centers(self, Z: Array, count: int | None) -> Array:
        return compute_kmeans_centers(
            Z, count, self.p, np.random.default_rng(self.baseline_settings.seed)
        )

    def build_front_table(self, front: Front) -> pd.DataFrame:
        """Return the front's points, each with its error on the held-out rows."""
        return front.table.assign(test_error=self._compute_front_losses(front))

    def _compute_front_losses(self, front: Front) -> list[float]:
        matrices = [point.L for point in front.points]
        for L in matrices:
            if L.tobytes() not in self._loss_cache:
                self._loss_cache[L.tobytes()] = self.loss_target.compute_error(
                    self.held_out.compute_outputs(L)
                )
        return [self._loss_cache[L.tobytes()] for L in matrices]

    def evaluate_front_generation(self, front: Front) -> Results:
        loss = 1 - front.compute_hypervolume(self._compute_front_losses(front))
        return self.evaluate_generation(front.points[0].L) | {"held_out_loss": loss}

    def evaluate_front(self, front: Front) -> Results:
        """Return the front's hypervolume, and the other columns for its lowest-error point."""
        _, loo_error, L, _ = front.points[0]
        test_hypervolume = front.compute_hypervolume(self._compute_front_losses(front))
        results = {
            "loo_error": loo_error,
            **self.evaluate_outputs(self.held_out.compute_outputs(L)),
            "hypervolume": front.compute_hypervolume(front.table["error"]),
            "test_hypervolume": test_hypervolume,
            "test_loss": 1 - test_hypervolume,
        }
        get_outputs = cache(
            lambda: [self.held_out.compute_outputs(point.L) for point in front.points]
        )

        def compute_loss(rows: Array) -> float:
            losses = [_compute_error(self.loss_target, outputs, rows) for outputs in get_outputs()]
            return 1 - front.compute_hypervolume(losses)

        self.statistics["test_loss"] = compute_loss
        return results

    def build_metric_plot_data(
        self, metric: MetricMap, references: Array | None
    ) -> plot_data.PlotData:
        X, y = self.data.X, self.data.y
        L = metric.L if isinstance(metric, CosineMap) else metric
        rows = self.held_out.train_target.sample(plot_data.MAX_ROWS, np.random.default_rng(0))
        metric_data = {
            **plot_data.project_rows(self.scaler(X[rows]), apply_map(X[rows], metric), y[rows]),
            **plot_data.summarize_metric(L, X, self.data.column_names),
        }
        if references is None:
            return metric_data
        standardized_queries = self._build_queries(self.scaler)
        centers = self._fit_centers(standardized_queries.Z, len(references))
        return metric_data | trace_query(
            before=(standardized_queries, centers),
            after=(self._build_queries(lambda rows: apply_map(rows, metric)), references),
        )
