"""Validation of the options and genomes that are passed to DEAP's operators."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from evometric.arrays import Array
from evometric.exceptions import ParameterError

Operator = Callable[..., Any]

_MULTI_OBJECTIVE = (
    "requires several objectives, but a selector gets one fitness value for each individual. "
    "Use selNSGA2 with nd='standard', or ParetoMetric for several objectives."
)
_UNSUPPORTED = {
    **dict.fromkeys(["selNSGA3", "selNSGA3WithMemory"], _MULTI_OBJECTIVE),
    **dict.fromkeys(
        ["selLexicase", "selEpsilonLexicase", "selAutomaticEpsilonLexicase"],
        "requires a fitness value for each test case, but a selector gets one for each individual. "
        "Use selTournament or selBest.",
    ),
    **dict.fromkeys(
        ["cxESBlend", "cxESTwoPoint", "cxESTwoPoints", "mutESLogNormal"],
        "requires a `strategy` vector of step sizes, which genomes do not have. "
        "Use cxBlend, cxTwoPoint or mutGaussian, or optimizer='cma' to adapt step sizes.",
    ),
    "cxMessyOnePoint": "changes the length of a genome, which is fixed. Use cxOnePoint.",
}
_INTEGER_OPERATORS = (
    "cxOrdered",
    "cxPartialyMatched",
    "cxUniformPartialyMatched",
    "mutFlipBit",
    "mutUniformInt",
)
_TWO_GENE_OPERATORS = ("cxOnePoint", "cxTwoPoint", "cxTwoPoints", "mutShuffleIndexes")


def _get_name(operator: Operator) -> str:
    return str(getattr(operator, "__name__", type(operator).__name__))


def _get_deap_name(operator: Operator) -> str:
    """Return the operator's name if DEAP defines it, and otherwise an empty string."""
    return _get_name(operator) if getattr(operator, "__module__", "").startswith("deap.") else ""


def validate_operator(operator: Operator, options: Mapping[str, Any], argument_count: int) -> None:
    """Raise if `operator` is unsupported, or rejects `argument_count` arguments plus `options`."""
    name = _get_name(operator)
    if reason := _UNSUPPORTED.get(_get_deap_name(operator)):
        raise ParameterError(f"{name} {reason}")
    if _get_deap_name(operator) == "selNSGA2" and options.get("nd") == "log":
        raise ParameterError(f"{name} with nd='log' {_MULTI_OBJECTIVE}")
    keyword_arguments = dict(options)
    k = keyword_arguments.pop("k", 1)  # A selector receives k as its second positional argument.
    if not (isinstance(k, Integral) and int(k) >= 1):
        raise ParameterError(f"{name}'s k must be a positive integer, got {k!r}.")
    try:
        inspect.signature(operator).bind(*range(argument_count), **keyword_arguments)
    except TypeError as error:
        raise ParameterError(
            f"The options of {name} do not match its signature: {error}."
        ) from None


def validate_genomes(operator: Operator, genomes: Array) -> None:
    name = _get_deap_name(operator)
    if name in _INTEGER_OPERATORS and (genomes % 1).any():
        raise ParameterError(
            f"{name} requires integer genes, but these genomes are real-valued. "
            "Use a real-valued operator, such as cxBlend or mutGaussian."
        )
    if name in _TWO_GENE_OPERATORS and genomes.shape[-1] < 2:
        raise ParameterError(
            f"{name} requires at least 2 genes, got 1. Use cxBlend or mutGaussian."
        )


def broadcast_bounds(
    operator: Operator, options: Mapping[str, Any], gene_count: int
) -> tuple[Array, Array]:
    """Return the options `low` and `up` with one value for each gene."""
    bounds = [np.asarray(options[key]) for key in ("low", "up")]
    name = _get_name(operator)
    if any(bound.ndim and len(bound) < gene_count for bound in bounds):
        raise ParameterError(
            f"{name}'s low and up must be numbers, or have a value for each of the "
            f"{gene_count} genes, got low={bounds[0]} and up={bounds[1]}."
        )
    lower_bounds, upper_bounds = (np.resize(bound, gene_count) for bound in bounds)
    if not (lower_bounds < upper_bounds).all():
        raise ParameterError(f"{name} requires low < up, got low={bounds[0]} and up={bounds[1]}.")
    return lower_bounds, upper_bounds
