"""The choice of search from `EvoMetric`'s parameters, and the construction of its problem."""

from dataclasses import dataclass
from typing import Any

from numpy.random import Generator
from scipy.sparse import issparse

from evometric.arrays import Array
from evometric.data.global_scaling import GlobalScaler
from evometric.data.scaling import ColumnScaler, Scaler
from evometric.data.scoring import Scoring
from evometric.data.target import Target
from evometric.estimators.validation import check_component_count, check_sparse
from evometric.evolution.problem import Islands, Problem
from evometric.exceptions import ParameterError
from evometric.learning.cosine.correction_search import CorrectionProblem
from evometric.learning.cosine.cosine_map import L2Normalizer
from evometric.learning.initialization.initializers import (
    Initializer,
    fit_identity,
    get_default_initializers,
)
from evometric.learning.metric.classic import ClassicProblem
from evometric.learning.metric.islands.island_model import IslandsProblem
from evometric.learning.metric.joint.classic import JointClassicProblem
from evometric.learning.metric.joint.genome import JointGenome
from evometric.learning.metric.joint.islands import JointIslandsProblem
from evometric.learning.metric.subsets.subset_search import SampledError, SubsetProblem
from evometric.learning.metric_form import MetricForm

# Values of the parameters that are None, by algorithm. Islands have no elites: their result is an
# average, and elitism would add selection pressure that `selection` does not control.
DEFAULT_BUDGETS = {
    "guided": {"population_size": 16, "n_generations": 80, "n_elites": 0},
    "islands": {"population_size": 32, "n_generations": 120, "n_elites": 0},
    "classic": {"population_size": 64, "n_generations": 50, "n_elites": 1},
    "subsets": {"population_size": 40, "n_generations": 30, "n_elites": 0},
    "correction": {"population_size": 12, "n_generations": 8, "n_elites": 1},
}
DEFAULT_N_ISLANDS = 5
MAX_DIAGONAL_COLUMNS = 10_000  # `components_` is a dense matrix even for a diagonal metric.


@dataclass(frozen=True)
class MetricSearch:
    """The parameters that select the search algorithm. Conflicting values raise an error."""

    n_neighbors: int
    form: MetricForm
    is_cosine: bool
    scoring: Scoring | None
    preset: str
    n_islands: int
    has_migration: bool
    has_init: bool
    max_features: int | None
    n_references: int | None
    search_weight: float

    @property
    def algorithm(self) -> str:
        """A key of DEFAULT_BUDGETS."""
        if self.is_cosine or (self.scoring and self.scoring.is_retrieval):
            return "correction"
        if self.max_features:
            return "subsets"
        return self.preset

    @property
    def has_islands(self) -> bool:
        return self.algorithm in ("guided", "islands")

    def __post_init__(self) -> None:
        if self.form.diagonal and self.form.n_components:
            raise ParameterError(
                f"n_components={self.form.n_components} requires a full metric, because only the "
                "Euclidean distance is invariant to rotation. Set p=2 and diagonal=False, or "
                "remove n_components."
            )
        if self.is_cosine and self.scoring and not self.scoring.is_retrieval:
            raise ParameterError(
                'distance="cosine" requires scoring="map_at_r" or "precision_at_k", got '
                f"{self.scoring.name}."
            )
        if self.search_weight and self.n_references == 0:
            raise ParameterError("search_weight requires reference points: remove n_references=0.")
        has_search_options = self.has_init or self.search_weight or self.preset != "guided"
        if self.algorithm == "correction" and (
            has_search_options or self.max_features or self.form.diagonal
        ):
            raise ParameterError(
                'distance="cosine" or a retrieval score selects a dedicated search, which does '
                "not support preset, init, warm_start, search_weight, max_features, diagonal or "
                "p. Remove them."
            )
        if self.algorithm == "subsets" and has_search_options:
            raise ParameterError(
                f"max_features={self.max_features} selects a dedicated search, which does not "
                "support preset, init, warm_start or search_weight. Remove them, or use "
                "ParetoMetric to minimize the search cost."
            )
        if not self.has_islands and self.n_islands not in (1, DEFAULT_N_ISLANDS):
            raise ParameterError(
                f"n_islands={self.n_islands} does not apply: there is one population with "
                'preset="classic", distance="cosine", a retrieval score or max_features. '
                "Remove n_islands."
            )
        if self.has_migration and not (self.has_islands and self.n_islands > 1):
            raise ParameterError(
                'migration requires at least 2 islands, under preset="guided" or "islands". Remove '
                "migration, or the option that selects one population."
            )

    def fit_scaler(self, X: Any, target: Target, standardize: bool) -> Scaler:
        """Return the scaler that maps X to the features on which the metric evolves."""
        n_features = X.shape[1]
        rank = self.form.n_components
        check_component_count(rank, n_features)
        if self.form.diagonal and n_features > MAX_DIAGONAL_COLUMNS:
            raise ParameterError(
                f"A diagonal metric supports at most {MAX_DIAGONAL_COLUMNS:,} columns, got "
                f"{n_features:,}. Use p=2 and diagonal=False, which learns a low-rank metric."
            )
        is_truncated = (
            self.algorithm != "correction" and self.form.get_rank(n_features) < n_features
        )
        check_sparse(X, is_low_rank=(is_truncated or bool(rank)) and not self.max_features)
        if self.is_cosine:
            return L2Normalizer.from_data(X, rank)
        if issparse(X):
            return GlobalScaler.from_data(X, rank)
        return ColumnScaler.from_data(X, target, standardize)

    def build_problem(
        self, U: Array, target: Target, initializers: dict[str, Initializer], rng: Generator
    ) -> Problem[Any] | Islands[Array]:
        """Return the problem to evolve. `initializers` come from the `init` parameter."""
        k, metric_form = self.n_neighbors, self.form
        if self.algorithm == "correction":
            score_name = self.scoring.name if self.scoring else "map_at_r"
            return CorrectionProblem(
                U, target, score_name, k, self.is_cosine, metric_form.n_components, rng
            )
        if self.max_features:
            error = SampledError(U, target, k, metric_form.p, rng)
            return SubsetProblem(error, metric_form, min(self.max_features, U.shape[1]))
        if self.preset == "guided":
            # The user's initializers come first, because a small population cannot hold them all.
            initializers = initializers | get_default_initializers(target, metric_form)
        problem: ClassicProblem | IslandsProblem
        if self.algorithm == "classic":
            problem = ClassicProblem(U, target, k, metric_form, rng, list(initializers.values()))
        else:
            initializers = initializers or {"identity": fit_identity}
            problem = IslandsProblem(
                U, target, k, metric_form, initializers, self.n_islands, rng, self.has_migration
            )
        if not self.search_weight:
            return problem
        genome = JointGenome(U, k, metric_form, self.n_references, rng)
        if isinstance(problem, ClassicProblem):
            return JointClassicProblem(problem, genome, self.search_weight)
        return JointIslandsProblem(problem, genome, self.search_weight)
