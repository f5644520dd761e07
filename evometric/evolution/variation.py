"""Crossover and mutation operators for any genome, vectorized over the population."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.exceptions import ParameterError

Crossover = Callable[[Array, Array, Generator], Array]  # (mothers, fathers, rng) -> offspring
Mutation = Callable[[Array, Generator], Array]  # (genomes, rng) -> genomes

# Offspring strictly between their parents would reduce the variance in every generation.
LINE_EXTENSION = 0.25
STEP_LOG_STD = 0.5
GENE_RANGE = 2  # Genes have no bounds, but they lie between about -1 and 1.


def apply_line_crossover(mothers: Array, fathers: Array, rng: Generator) -> Array:
    """Return for each pair a point on the line through both parents."""
    weights = (1 + 2 * LINE_EXTENSION) * rng.random((len(mothers), 1)) - LINE_EXTENSION
    weights = weights.astype(mothers.dtype)
    return np.asarray(mothers + weights * (fathers - mothers))


def add_gaussian_noise(genomes: Array, sigma: float, rate: float, rng: Generator) -> Array:
    """Add normal noise with standard deviation `sigma` to a fraction `rate` of the genes."""
    noise = sigma * rng.standard_normal(genomes.shape)
    is_mutated = rng.random(genomes.shape) < rate
    return np.asarray(genomes + noise * is_mutated)


def sample_step_sizes(initial_median: float, age: float, count: int, rng: Generator) -> Array:
    """Return log-normal step sizes, whose median has halved when `age` is 1."""
    return initial_median / (1 + age) * rng.lognormal(0, STEP_LOG_STD, count)


def mirror_changes(changes: Array, count: int) -> Array:
    """Return `count` rows: the first of `changes`, and then the same rows negated.

    An even number of them sums to 0, so only selection moves the population's mean.
    """
    first_half = changes[: (count + 1) // 2]
    return np.concatenate([first_half, -first_half])[:count]


@dataclass(frozen=True)
class Default:
    """A placeholder for the problem's operator: `Problem.mate` or `Problem.mutate`."""

    def __call__(self, *arguments: Any) -> Array:
        raise TypeError("Default is a placeholder. Call Problem.mate or Problem.mutate instead.")


def validate_offspring(operator_type: str, offspring: Any, parents: Array) -> Array:
    """Return an operator's output in the dtype of `parents`. Raise if it is invalid."""
    validated_offspring = np.array(offspring, parents.dtype)
    if validated_offspring.shape != parents.shape or not np.isfinite(validated_offspring).all():
        description = (
            f"shape {validated_offspring.shape}"
            if validated_offspring.shape != parents.shape
            else "NaN or infinity"
        )
        raise ParameterError(
            f"A {operator_type} must return finite numbers of shape {parents.shape}, "
            f"got {description}."
        )
    return validated_offspring


class _ValidatedOperator:
    def __post_init__(self) -> None:
        for option, value in vars(self).items():
            max_value = 1 if option == "rate" else 1000
            if not (isinstance(value, Real) and 0 <= float(value) <= max_value):
                name = type(self).__name__
                raise ParameterError(
                    f"{name}'s {option} must be from 0 to {max_value:,}, got {value!r}."
                )


@dataclass(frozen=True)
class Blend(_ValidatedOperator):
    """BLX-alpha (Eshelman and Schaffer, 1993): a gene is uniform around its parents' range."""

    alpha: float = 0.5

    def __call__(self, mothers: Array, fathers: Array, rng: Generator) -> Array:
        weights = rng.uniform(-self.alpha, 1 + self.alpha, mothers.shape)
        return np.asarray(mothers + weights * (fathers - mothers))


@dataclass(frozen=True)
class Uniform(_ValidatedOperator):
    """Takes each gene from the father with probability `rate`, and otherwise from the mother."""

    rate: float = 0.5

    def __call__(self, mothers: Array, fathers: Array, rng: Generator) -> Array:
        return np.where(rng.random(mothers.shape) < self.rate, fathers, mothers)


@dataclass(frozen=True)
class SBX(_ValidatedOperator):
    """Simulated binary crossover (Deb and Agrawal, 1995). A higher `eta` stays nearer a parent."""

    eta: float = 15

    def __call__(self, mothers: Array, fathers: Array, rng: Generator) -> Array:
        u = rng.random(mothers.shape)
        beta = np.where(u <= 0.5, 2 * u, 1 / (2 * (1 - u))) ** (1 / (self.eta + 1))
        # SBX yields two values per gene, symmetric about the parents' mean. Keep one at random.
        signs = rng.choice([-1, 1], mothers.shape)
        return np.asarray((mothers + fathers + signs * beta * (mothers - fathers)) / 2)


@dataclass(frozen=True)
class Gaussian(_ValidatedOperator):
    """Adds normal noise with standard deviation `sigma` to a fraction `rate` of the genes."""

    sigma: float = 0.2
    rate: float = 0.1

    def __call__(self, genomes: Array, rng: Generator) -> Array:
        return add_gaussian_noise(genomes, self.sigma, self.rate, rng)


@dataclass(frozen=True)
class Polynomial(_ValidatedOperator):
    """Perturbs a fraction `rate` of the genes (Deb and Goyal, 1996), less for a higher `eta`."""

    eta: float = 20
    rate: float = 0.1

    def __call__(self, genomes: Array, rng: Generator) -> Array:
        magnitudes = 1 - rng.random(genomes.shape) ** (1 / (self.eta + 1))
        steps = GENE_RANGE * magnitudes * rng.choice([-1, 1], genomes.shape)
        return np.asarray(genomes + steps * (rng.random(genomes.shape) < self.rate))
