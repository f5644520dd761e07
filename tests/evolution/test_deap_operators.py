"""Each operator of deap.tools works as DEAP documents it, or raises an error with the reason."""

import random
from functools import partial

import numpy as np
import pytest
from deap import tools
from scipy.stats import norm

from evometric import EvoMetric, from_deap
from evometric.evolution.history import compute_selection_intensity
from evometric.exceptions import ParameterError

BOUNDS = {"low": -1, "up": 1}
TRUNCATION_INTENSITY = 2 * norm.pdf(0)
BINARY_TOURNAMENT_INTENSITY = 1 / np.sqrt(np.pi)
ERRORS = 0.2 + 0.02 * norm.ppf((np.arange(30) + 0.5) / 30)
# The intensity of fitness-proportionate selection is the coefficient of variation of the fitness.
PROPORTIONATE_INTENSITY = ERRORS.std() / (ERRORS.max() - ERRORS.mean())
SELECTORS = {
    "selBest": ({}, TRUNCATION_INTENSITY),
    "selNSGA2": ({}, TRUNCATION_INTENSITY),
    "selSPEA2": ({}, TRUNCATION_INTENSITY),
    "selWorst": ({}, -TRUNCATION_INTENSITY),
    "selRandom": ({}, 0),
    "selRoulette": ({}, PROPORTIONATE_INTENSITY),
    "selStochasticUniversalSampling": ({}, PROPORTIONATE_INTENSITY),
    "selTournament": ({"tournsize": 2}, BINARY_TOURNAMENT_INTENSITY),
    "selTournamentDCD": ({}, BINARY_TOURNAMENT_INTENSITY),
    "selDoubleTournament": (
        {"fitness_size": 2, "parsimony_size": 1.4, "fitness_first": True},
        BINARY_TOURNAMENT_INTENSITY,
    ),
}
REAL_VALUED = {
    "cxBlend": {"alpha": 0.5},
    "cxOnePoint": {},
    "cxTwoPoint": {},
    "cxTwoPoints": {},
    "cxUniform": {"indpb": 0.5},
    "cxSimulatedBinary": {"eta": 2.5},
    "cxSimulatedBinaryBounded": {"eta": 2.5, **BOUNDS},
    "mutGaussian": {"mu": 0, "sigma": 0.1, "indpb": 0.5},
    "mutPolynomialBounded": {"eta": 2.5, "indpb": 0.5, **BOUNDS},
    "mutInversion": {},
    "mutShuffleIndexes": {"indpb": 0.5},
}
INTEGER_VALUED = {
    "cxOrdered": {},
    "cxPartialyMatched": {},
    "cxUniformPartialyMatched": {"indpb": 0.5},
    "mutFlipBit": {"indpb": 0.5},
    "mutUniformInt": {"indpb": 0.5, **BOUNDS},
}
UNSUPPORTED = {
    **dict.fromkeys(["selNSGA3", "selNSGA3WithMemory"], "several objectives"),
    **dict.fromkeys(
        ["selLexicase", "selEpsilonLexicase", "selAutomaticEpsilonLexicase"], "each test case"
    ),
    **dict.fromkeys(["cxESBlend", "cxESTwoPoint", "cxESTwoPoints", "mutESLogNormal"], "strategy"),
    "cxMessyOnePoint": "length",
}


def apply_operator(name, options, parents, rng):
    arguments = parents if name.startswith("cx") else parents[:1]
    return from_deap(getattr(tools, name), **options)(*arguments, rng)


def test_every_operator_is_covered():
    operator_names = {name for name in dir(tools) if name.startswith(("sel", "cx", "mut"))}
    covered_names = {*SELECTORS, *REAL_VALUED, *INTEGER_VALUED, *UNSUPPORTED}
    assert operator_names - {"selection", "mutation"} == covered_names


@pytest.mark.parametrize("name", SELECTORS)
class TestSelectorContract:
    @pytest.fixture
    def selector(self, name):
        return from_deap(getattr(tools, name), **SELECTORS[name][0])

    @pytest.mark.parametrize("n_parents", [30, 58])
    def test_intensity_matches_closed_form(self, name, selector, n_parents, rng):
        pool = np.concatenate([selector(ERRORS, n_parents, rng) for _ in range(50)])
        assert compute_selection_intensity(ERRORS, pool) == pytest.approx(
            SELECTORS[name][1], abs=0.07
        )

    @pytest.mark.parametrize("errors", [[0.3], [0, 0, 0], [np.nan, 5, 1e9], [1, 2, 3, 4, 5]])
    def test_fills_pool_with_finite_individuals(self, selector, errors, rng):
        pool = selector(np.array(errors, float), 7, rng)
        assert pool.shape == (7,)
        assert np.isfinite(np.array(errors)[pool]).all()

    def test_ties_have_equal_probability(self, selector, rng):
        pool = np.concatenate([selector(np.zeros(5), 7, rng) for _ in range(300)])
        assert np.bincount(pool) / len(pool) == pytest.approx([0.2] * 5, abs=0.05)

    def test_depends_only_on_rng(self, selector):
        random_state = random.getstate()
        first_pool, second_pool = (selector(ERRORS, 20, np.random.default_rng(3)) for _ in range(2))
        assert list(first_pool) == list(second_pool)
        assert random.getstate() == random_state


def select_best(individuals, k):
    return tools.selBest(individuals, k)


@pytest.mark.parametrize("operator", [tools.selBest, tools.selNSGA2, tools.selSPEA2, select_best])
def test_selector_k_sets_subset_size(operator, rng):
    assert list(np.bincount(from_deap(operator, k=3)(ERRORS, 60, rng))) == [20, 20, 20]
    with pytest.raises(ParameterError, match="k=30 selects all"):
        from_deap(operator, k=30)(ERRORS, 60, rng)


@pytest.mark.filterwarnings("ignore:tools.cxTwoPoints")
@pytest.mark.parametrize("name", REAL_VALUED)
class TestVariationContract:
    def test_matches_direct_call(self, name, rng):
        parents = rng.uniform(-1, 1, (2, 1, 12))
        original_parents = parents.copy()
        (child,) = apply_operator(name, REAL_VALUED[name], parents, np.random.default_rng(1))
        random.seed(int(np.random.default_rng(1).integers(2**32)))
        individuals = original_parents[: 2 if name.startswith("cx") else 1, 0].tolist()
        assert list(child) == getattr(tools, name)(*individuals, **REAL_VALUED[name])[0]
        assert (parents == original_parents).all()

    def test_accepts_any_real_genes(self, name, rng):
        parents = rng.normal(0, 2, (2, 50, 12)).astype(np.float32)
        children = apply_operator(name, REAL_VALUED[name], parents, rng)
        assert (children.shape, children.dtype) == ((50, 12), np.float32)
        assert np.abs(children).max() <= REAL_VALUED[name].get("up", 100)


@pytest.mark.parametrize("up", [[0.1, 0.2, 0.3, 9], np.array([0.1, 0.2, 0.3])])
def test_bounded_mutation_accepts_per_gene_bounds(up, rng):
    mutate = from_deap(tools.mutPolynomialBounded, eta=2.5, low=0, up=up, indpb=0.5)
    assert list(mutate(rng.normal(size=(200, 3)), rng).max(axis=0)) == [0.1, 0.2, 0.3]


@pytest.mark.parametrize("name", INTEGER_VALUED)
def test_integer_operator_requires_integer_genes(name, rng):
    with pytest.raises(ParameterError, match=f"{name} requires integer genes"):
        apply_operator(name, INTEGER_VALUED[name], rng.normal(size=(2, 5, 6)), rng)
    permutations = rng.random((2, 5, 6)).argsort()
    assert apply_operator(name, INTEGER_VALUED[name], permutations, rng).shape == (5, 6)


@pytest.mark.parametrize(("name", "reason"), UNSUPPORTED.items())
def test_unsupported_operator_raises(name, reason):
    with pytest.raises(ParameterError, match=f"{name} .*{reason}"):
        from_deap(getattr(tools, name))


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (tools.selNSGA3WithMemory(np.eye(2)), "several objectives"),
        (partial(tools.selNSGA2, nd="log"), "several objectives"),
        (tools.selTournament, "selTournament.*tournsize"),
        (partial(tools.selBest, k=0), "k must be a positive integer"),
        (partial(tools.cxSimulatedBinaryBounded, eta=2, low=1, up=1), "low < up"),
        (partial(tools.cxSimulatedBinaryBounded, eta=2, low=[], up=1), "each of the 1 genes"),
        (tools.cxOnePoint, "at least 2 genes"),
    ],
)
def test_invalid_use_error_names_cause(operator, message, rng):
    with pytest.raises(ParameterError, match=message):
        from_deap(operator)(np.zeros((3, 1)), np.ones((3, 1)), rng)


def test_fit_selects_with_deap_operators(wine):
    metric = EvoMetric(
        preset="classic",
        selection=tools.selBest,
        crossover=partial(tools.cxSimulatedBinaryBounded, eta=2.5, low=-0.5, up=0.5),
        mutation=partial(tools.mutPolynomialBounded, eta=2.5, low=-0.5, up=0.5, indpb=0.2),
        population_size=16,
        n_generations=5,
        n_references=0,
        random_state=0,
    ).fit(*wine)
    assert metric.history_["intensity"].mean() > 0.6
