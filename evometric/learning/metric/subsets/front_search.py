"""Search for a Pareto front of the error against the other objectives."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.linear_algebra import to_matrix
from evometric.data.scaling import ColumnScaler
from evometric.data.target import Target
from evometric.evolution.fronts import compute_hypervolume, is_nondominated
from evometric.evolution.history import HistoryRow
from evometric.evolution.population import Population
from evometric.evolution.problem import Problem
from evometric.kernels import threads
from evometric.learning.initialization.initializers import get_default_initializers
from evometric.learning.metric.classic import ClassicProblem
from evometric.learning.metric.joint.genome import JointGenome
from evometric.learning.metric.subsets.front import Front, FrontPoint, Objective
from evometric.learning.metric.subsets.subset_search import SampledError, SubsetProblem
from evometric.learning.metric_form import MAX_FULL_METRIC_COLUMNS, MetricForm
from evometric.learning.objectives.leave_one_out import LeaveOneOut
from evometric.learning.objectives.names import ObjectiveName
from evometric.learning.reference_points.workload import Workload

N_COST_QUERIES = 256


class ParetoProblem(Problem[Front]):
    """The metric's genes select features, or are a whole matrix if only the search cost limits it.

    With the search cost as an objective, they are part of a `JointGenome`.
    """

    measure = ObjectiveName.HYPERVOLUME_LOSS

    def __init__(
        self,
        X: Array,
        target: Target,
        k: int,
        form: MetricForm,
        objectives: Sequence[Objective],
        max_features: int | None,
        rng: Generator,
        standardize: bool = True,
    ) -> None:
        self.objectives = ("error", *(name for name in objectives if name != "error"))
        self.scaler = ColumnScaler.from_data(X, target, standardize)
        U = self.scaler(X)
        self.error = SampledError(U, target, k, form.p, rng)
        self.leave_one_out = LeaveOneOut(X, target, k, form.p)
        feature_limit = min(max_features or MAX_FULL_METRIC_COLUMNS, U.shape[1])
        upper_bounds = {
            "error": self.error.query_target.chance_error,
            "n_features": feature_limit + 1,
            "rank": feature_limit + 1,
        }
        self.joint_genome = None
        if "search_cost" in objectives:
            self.joint_genome = JointGenome(self.error.U, k, form, None, rng)
            upper_bounds["search_cost"] = len(self.error.U) + self.joint_genome.n_references + 1
        self.metric_problem: ClassicProblem | SubsetProblem
        if self.joint_genome and not max_features and "n_features" not in objectives:
            initializers = list(get_default_initializers(target, form).values())
            self.metric_problem = ClassicProblem(
                self.error.U, self.error.target, k, form, rng, initializers
            )
        else:
            self.metric_problem = SubsetProblem(
                self.error, form, feature_limit, "rank" in objectives
            )
        self.worst = {name: float(upper_bounds[name]) for name in self.objectives}
        # A front changes little between generations.
        self._point_cache: dict[bytes, FrontPoint] = {}

    def initial(self, size: int, rng: Generator) -> Array:
        genomes = self.metric_problem.initial(size, rng)
        if not self.joint_genome:
            return genomes
        n_unchanged = size // 2
        if isinstance(self.metric_problem, ClassicProblem):
            n_unchanged = min(self.metric_problem.n_seeds, size - 1)
            genomes = np.resize(genomes[:n_unchanged], genomes.shape)
        genomes = self.joint_genome.extend(genomes)
        # Random spectra spread the other individuals along the front.
        spectrum_genes = self.joint_genome.split_genes(genomes[n_unchanged:])[1]
        spectrum_genes[:] = rng.random(spectrum_genes.shape)
        return genomes

    def mate(self, mothers: Array, fathers: Array, rng: Generator) -> Array:
        if self.joint_genome:
            return self.joint_genome.mate(self.metric_problem, mothers, fathers, rng)
        return self.metric_problem.mate(mothers, fathers, rng)

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        if self.joint_genome:
            return self.joint_genome.mutate(self.metric_problem, genomes, strength, rng)
        return self.metric_problem.mutate(genomes, strength, rng)

    def repair(self, genomes: Array) -> Array:
        if self.joint_genome:
            return self.joint_genome.repair(self.metric_problem, genomes)
        return self.metric_problem.repair(genomes)

    def score(self, genomes: Array) -> Array:
        return np.array(threads.parallel_map(self._score_genome, genomes))

    def _score_genome(self, genome: Array) -> list[float]:
        L, reference_points = self._decode_solution(genome)
        fitness, error = self.error.compute_fitness(L)
        return [fitness, *self._compute_costs(L, reference_points).values(), error]

    def _decode_solution(self, genome: Array) -> tuple[Array, Array | None]:
        """Return the matrix for U, and the reference points if the search cost is an objective."""
        if not self.joint_genome:
            assert isinstance(self.metric_problem, SubsetProblem)
            return self.metric_problem.decode_unpadded(genome), None
        L = to_matrix(self.metric_problem.decode(self.joint_genome.split_genes(genome)[0]))
        L = self.joint_genome.decode_metric(L, genome)
        return L, self.joint_genome.decode_references(L, genome)

    def _compute_costs(self, L: Array, reference_points: Array | None) -> dict[str, float]:
        """Return the objectives other than the error."""
        costs: dict[str, float] = {"n_features": int(L.any(axis=0).sum()), "rank": len(L)}
        if reference_points is not None:
            rng = np.random.default_rng(0)  # Every candidate gets the same queries.
            k, p = self.leave_one_out.k, self.leave_one_out.p
            workload = Workload.from_sample(self.error.U @ L.T, k, p, rng, n_queries=N_COST_QUERIES)
            costs["search_cost"] = workload.compute_costs(reference_points[None]).distances[0]
        return {name: costs[name] for name in self.objectives[1:]}

    def summary(self, population: Population) -> HistoryRow:
        """Summarize a population by its hypervolume, since no single member is the best."""
        objective_values = np.column_stack([population.errors, population.objectives[:, 1:]])
        hypervolume_loss = 1 - compute_hypervolume(objective_values / list(self.worst.values()))
        return {
            "best": hypervolume_loss,
            "fitness": hypervolume_loss,
            "median": np.nan,
            "worst": np.nan,
        }

    def decode(self, genome: Array) -> Front:
        return Front([self._build_point(genome)], self.worst)

    def result(self, best: Array, population: Population) -> Front:
        """Return the population's front, without the points that are dominated at exact errors."""
        front_points = threads.parallel_map(
            self._build_point, population.genomes[is_nondominated(population.objectives)]
        )
        front_points.sort(key=lambda point: list(point.values.values()))
        is_kept = is_nondominated(np.array([list(point.values.values()) for point in front_points]))
        return Front([front_points[i] for i in np.flatnonzero(is_kept)], self.worst)

    def _build_point(self, genome: Array) -> FrontPoint:
        key = genome.tobytes()
        if key not in self._point_cache:
            L, reference_points = self._decode_solution(genome)
            costs = self._compute_costs(L, reference_points)
            L = self.scaler.to_input_space(L)
            if reference_points is not None:  # Z is centered, but `transform` does not center.
                reference_points = reference_points + L @ self.scaler.center
            leave_one_out = self.leave_one_out
            votes = leave_one_out.target.vote(leave_one_out.find_neighbors(L, leave_one_out.k))
            default_error = leave_one_out.target.compute_weighted_mean(
                leave_one_out.target.compute_losses(votes)
            )
            values = {"error": leave_one_out.target.compute_error(votes), **costs}
            self._point_cache[key] = FrontPoint(values, default_error, L, reference_points)
        return self._point_cache[key]
