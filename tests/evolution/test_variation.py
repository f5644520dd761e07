import numpy as np
import pytest
from deap import tools
from reference import SMALL_BUDGET, make_xor_dataset
from scipy.stats import ks_2samp, kstest, uniform

from evometric import (
    EvoKNNClassifier,
    EvoMetric,
    from_deap,
    loo_error,
    register_crossover,
    register_mutation,
)
from evometric.evolution.plugins import CROSSOVERS, MUTATIONS

register_crossover("two_points", tools.cxTwoPoint)
register_mutation("deap_gaussian", tools.mutGaussian)
ALL_CROSSOVERS = ["blend", "uniform", "sbx", "two_points", {"sbx": {"eta": 2}}]
ALL_MUTATIONS = ["gaussian", "polynomial", {"deap_gaussian": {"mu": 0, "sigma": 1, "indpb": 0.1}}]


@pytest.mark.parametrize("spec", ALL_CROSSOVERS, ids=str)
def test_crossover_contract(spec, rng):
    crossover = CROSSOVERS.resolve(spec)
    parents = rng.normal(size=(2, 30, 8))
    first_parents, second_parents = parents.copy()
    offspring, repeated_offspring = (
        crossover(first_parents, second_parents, np.random.default_rng(1)) for _ in range(2)
    )
    assert offspring.shape == (30, 8)
    assert (offspring == repeated_offspring).all()
    assert (offspring != first_parents).any() and (offspring != second_parents).any()
    assert (parents == [first_parents, second_parents]).all()
    assert crossover(first_parents, first_parents, rng) == pytest.approx(first_parents)


@pytest.mark.parametrize("spec", ALL_MUTATIONS, ids=str)
def test_mutation_contract(spec):
    genomes = np.ones((1000, 20))
    mutants, repeated_mutants = (
        MUTATIONS.resolve(spec)(genomes, np.random.default_rng(1)) for _ in range(2)
    )
    assert mutants.shape == genomes.shape
    assert (mutants == repeated_mutants).all()
    assert (genomes == 1).all()
    assert np.mean(mutants != 1) == pytest.approx(0.1, abs=0.01)
    assert np.mean(mutants[mutants != 1] > 1) == pytest.approx(0.5, abs=0.04)


ZEROS, ONES = np.zeros((500, 20)), np.ones((500, 20))


def test_blend_is_uniform_around_parents(rng):
    genes = CROSSOVERS.resolve("blend")(ZEROS, ONES, rng).ravel()
    assert kstest(genes, uniform(-0.5, 2).cdf).pvalue > 0.01


def test_sbx_distribution_matches_deap(rng):
    actual = CROSSOVERS.resolve({"sbx": {"eta": 3}})(ZEROS, ONES, rng)
    expected = from_deap(tools.cxSimulatedBinary, eta=3)(ZEROS, ONES, rng)
    assert ks_2samp(*np.abs([actual.ravel() - 0.5, expected.ravel() - 0.5])).pvalue > 0.01


def test_polynomial_distribution_matches_deap_far_from_bounds(rng):
    actual = MUTATIONS.resolve({"polynomial": {"rate": 1}})(ZEROS, rng)
    expected = from_deap(tools.mutPolynomialBounded, eta=20, low=-1, up=1, indpb=1)(ZEROS, rng)
    assert ks_2samp(actual.ravel(), expected.ravel()).pvalue > 0.01


@pytest.mark.parametrize("preset", ["islands", "classic"])
@pytest.mark.parametrize(
    "options",
    [
        {"crossover": "sbx", "mutation": {"polynomial": {"eta": 5, "rate": 0.5}}},
        {"optimizer": "cma"},
        {"optimizer": {"de": {"recombination": 0.9}}},
    ],
    ids=str,
)
def test_nondefault_operators_and_optimizers_learn_metric(preset, options, rng):
    X, y = make_xor_dataset(rng, 200, 4)
    budget = {"population_size": 16, "n_generations": 25, "n_references": 0, "diagonal": True}
    metric = EvoMetric(preset=preset, **budget, **options).fit(X, y)
    assert set(np.argsort(metric.components_.diagonal())[-2:]) == {0, 1}
    assert metric.loo_error_ < 0.7 * loo_error(X, y, np.eye(6))[0]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [EvoMetric, EvoKNNClassifier])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crossover": "sxb"}, "Did you mean 'sbx'"),
        ({"mutation": {"gaussian": {"rate": 2}}}, "rate must be from 0 to 1"),
        ({"optimizer": {"de": {"stratgy": "rand1bin"}}}, "Did you mean 'strategy'"),
        ({"optimizer": "cma", "population_size": 4}, "Increase population_size"),
        ({"optimizer": {"de": {"strategy": "best9"}}, "population_size": 8}, "rejects.*best9"),
        ({"crossover": lambda mothers, fathers, rng: mothers[0]}, "A crossover must return"),
        ({"mutation": lambda genomes, rng: genomes * np.nan}, "got NaN"),
    ],
)
def test_invalid_operator_raises(estimator, options, message, wine):
    with pytest.raises(ValueError, match=message):
        estimator(**SMALL_BUDGET | options).fit(*wine)
