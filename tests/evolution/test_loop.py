from itertools import pairwise

import numpy as np
import pytest
from deap import tools

from evometric import Tournament, from_deap
from evometric.evolution.evaluation import MAX_ANCHOR_LIFETIME
from evometric.evolution.history import summarize_genes
from evometric.evolution.loop import evolve
from evometric.evolution.optimizers import CMA, GA, NSGA2, DifferentialEvolution, RandomSearch
from evometric.evolution.problem import Problem
from evometric.evolution.settings import Settings
from evometric.study.checkpoint import deserialize_state, serialize_state


class Sphere(Problem):
    measure = "squared length"

    def __init__(self):
        self.scored_genomes = []

    def initial(self, size, rng):
        return self.repair(rng.normal(3, 1, (size, 4)))

    def mutate(self, genomes, strength, rng):
        return genomes + 0.2 * strength * rng.normal(size=genomes.shape)

    def score(self, genomes):
        self.scored_genomes += map(bytes, genomes)
        return np.repeat((genomes**2).sum(axis=1, keepdims=True), 2, axis=1)

    def decode(self, genome):
        return genome


class ScreenedSphere(Sphere):
    screens = True

    def __init__(self, sign):
        super().__init__()
        self.sign = sign

    def screen(self, genomes, anchor):
        return Sphere().score(genomes) * self.sign - 100 + 1e-9 * anchor.sum()


def run_evolution(problem=None, callback=None, resume=None, optimizer=GA, **options):
    settings = Settings(Tournament(), **{"population_size": 20, "n_generations": 30, **options})
    rng = np.random.default_rng(0)
    return evolve(problem or Sphere(), settings, rng, callback, resume, optimizer=optimizer)


@pytest.mark.parametrize("n_elites", [0, 1, 3])
def test_evolve_converges_with_monotonic_best(n_elites):
    result = run_evolution(n_elites=n_elites)
    best_errors = [row["best"] for row in result.history]
    assert best_errors == sorted(best_errors, reverse=True)
    assert best_errors[-1] == (result.best**2).sum() < 0.1
    assert all(row["best"] <= row["median"] <= row["worst"] for row in result.history)


@pytest.mark.parametrize(
    ("options", "column", "value"),
    [
        ({"n_generations": 4}, "generation", 4),
        ({"max_evaluations": 71}, "evaluations", 71),
        ({"max_time": 0}, "generation", 0),
        ({"patience": 3, "mutation_strength": 0, "crossover_rate": 0}, "generation", 3),
        ({"tol": 0.01, "mutation_strength": 0}, "converged", 1),
    ],
)
def test_stopping_rules(options, column, value):
    result = run_evolution(**options)
    assert result.stopped_by == next(iter(options))
    assert result.history[-1][column] == value


def test_callback_adds_columns_and_stops_run():
    def record_and_stop(generation):
        generation.row["first gene"] = generation.best[0]
        if generation.row["generation"] == 2:
            raise StopIteration

    result = run_evolution(callback=record_and_stop)
    assert (result.stopped_by, len(result.history)) == ("callback", 3)
    assert result.history[-1]["first gene"] == result.best[0]


def test_evaluator_scores_each_genome_once():
    problem = Sphere()
    result = run_evolution(problem, mutation_strength=0, crossover_rate=0.3)
    assert (
        len(problem.scored_genomes)
        == len(set(problem.scored_genomes))
        == result.history[-1]["evaluations"]
        < 300
    )


def test_gene_convergence_threshold_is_95_percent():
    genomes = np.zeros((40, 2))
    genomes[:2, 0] = genomes[:3, 1] = 1
    assert summarize_genes(genomes, 0.1)["converged"] == 0.5


@pytest.mark.parametrize("optimizer", [GA, NSGA2, CMA, DifferentialEvolution, RandomSearch])
class TestOptimizerContract:
    def test_converges_to_optimum(self, optimizer):
        first_row, *_, last_row = run_evolution(optimizer=optimizer).history
        # Random search stays within one mutation of the initial population.
        assert last_row["best"] < (first_row["best"] if optimizer is RandomSearch else 0.1)

    def test_respects_bounds(self, optimizer):
        problem = Sphere()
        problem.bounds = (1, 9)
        result = run_evolution(problem, optimizer=optimizer)
        assert result.population.genomes.min() >= 1
        assert optimizer is RandomSearch or result.best == pytest.approx([1] * 4, abs=0.05)

    def test_evaluation_count_per_generation(self, optimizer):
        history = run_evolution(optimizer=optimizer, n_generations=4, n_elites=2).history
        assert [row["evaluations"] for row in history] == [20, 38, 56, 74, 92]

    def test_respects_max_evaluations(self, optimizer):
        problem = Sphere()
        run_evolution(problem, optimizer=optimizer, max_evaluations=71)
        assert len(problem.scored_genomes) == 71

    @pytest.mark.parametrize("make_problem", [Sphere, lambda: ScreenedSphere(1)])
    def test_resumed_run_equals_uninterrupted_run(self, optimizer, make_problem):
        checkpoints = []
        options = {"optimizer": optimizer, "n_elites": 3}
        uninterrupted_result = run_evolution(
            make_problem(),
            lambda generation: checkpoints.append(serialize_state(generation.state)),
            **options,
        )
        resumed_result = run_evolution(
            make_problem(), resume=deserialize_state(checkpoints[11]), **options
        )
        np.testing.assert_equal(resumed_result.history, uninterrupted_result.history)


def test_cma_uses_diagonal_covariance_for_many_genes():
    class HighDimensionalSphere(Sphere):
        def initial(self, size, rng):
            return rng.normal(3, 1, (size, 500))

    generations = []
    first_row, *_, last_row = run_evolution(
        HighDimensionalSphere(), generations.append, optimizer=CMA, n_generations=200
    ).history
    assert last_row["best"] < first_row["best"] / 2
    assert len(serialize_state(generations[-1].state)) < 500 * 500 * 8


def test_differential_evolution_replaces_parent_only_if_not_worse():
    generations = []
    run_evolution(callback=generations.append, optimizer=DifferentialEvolution, n_generations=5)
    for previous_fitness, next_fitness in pairwise(
        generation.population.fitness for generation in generations
    ):
        assert (next_fitness <= np.sort(previous_fitness)).all()
        assert (next_fitness < np.sort(previous_fitness)).any()


def test_nsga2_covers_pareto_front():
    class TwoSpheres(Sphere):
        objectives = ("from zeros", "from ones")

        def score(self, genomes):
            from_zeros, from_ones = (((genomes - center) ** 2).sum(axis=1) for center in (0, 1))
            return np.column_stack([from_zeros, from_ones, from_zeros])

    front = run_evolution(TwoSpheres(), optimizer=NSGA2, n_generations=80).population
    distances = np.sqrt(front.objectives)
    # On the line between the two centers, the distances to both add up to its length.
    assert np.median(distances.sum(axis=1)) == pytest.approx(2, abs=0.1)
    assert np.diff(np.sort([0, *distances[:, 0], 2])).max() < 0.35


def test_deap_operators_override_problem_operators():
    class WithoutOperators(Sphere):
        mate = mutate = None

    operators = {
        "crossover": from_deap(tools.cxBlend, alpha=0.5),
        "mutation": from_deap(tools.mutGaussian, mu=0, sigma=0.2, indpb=0.5),
    }
    first_best_genome, second_best_genome = (
        run_evolution(WithoutOperators(), **operators).best for _ in range(2)
    )
    assert (first_best_genome**2).sum() < 0.1
    assert (first_best_genome == second_best_genome).all()


def test_deap_crossover_copies_genes_without_modifying_parents(rng):
    first_parents, second_parents = np.zeros((50, 6)), np.ones((50, 6))
    children = from_deap(tools.cxOnePoint)(first_parents, second_parents, rng)
    assert (np.diff(children).sum(axis=1) == 1).all()
    assert (first_parents.sum(), second_parents.sum()) == (0, 300)


def test_screening_reports_exact_best_and_adapts_anchor_lifetime():
    class ExactlyScreenedSphere(ScreenedSphere):
        def screen(self, genomes, anchor):
            return Sphere().score(genomes)

    accurate_generations, inverted_generations = [], []
    run_evolution(ExactlyScreenedSphere(1), accurate_generations.append)
    run_evolution(ScreenedSphere(-1), inverted_generations.append)
    assert inverted_generations[-1].row["best"] == (inverted_generations[-1].best ** 2).sum()
    assert accurate_generations[-1].state.run["evaluator"]["trust"] == MAX_ANCHOR_LIFETIME
    assert inverted_generations[-1].state.run["evaluator"]["trust"] == 1


def test_generation_is_unchanged_by_later_generations():
    generations = []
    run_evolution(callback=generations.append, n_generations=3)
    assert [generation.row["generation"] for generation in generations] == [0, 1, 2, 3]
