"""The `scoring` parameter: an objective other than the default error.

As in scikit-learn, a higher score is better. Evolution minimizes the loss, which is the score of a
perfect prediction minus the actual score.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from evometric.arrays import Array
from evometric.data.linear_algebra import is_matrix
from evometric.evolution.registry import Registry, get_plugin_label
from evometric.exceptions import ParameterError
from evometric.fingerprint import compute_fingerprint

DEFAULT_SCORING = "error"
RETRIEVAL_SCORES = ("map_at_r", "precision_at_k")  # Scores of rankings, not of predictions.


# A study's run keys hash the class and field names of `Scoring`, `_Named` and `_Costs`.
@dataclass(frozen=True)
class Scoring:
    name: str
    function: Callable[..., float]  # Takes (y_true, y_pred) or (estimator, X, y_true).
    # The fingerprint of `function`. It is computed once, because a user's function may
    # mutate its own state, such as a cache, between a study's checkpoints.
    fingerprint: Any = field(default=None, compare=False)

    @property
    def is_retrieval(self) -> bool:
        return isinstance(self.function, _Named) and self.name in RETRIEVAL_SCORES


class _BuiltInScorer:
    """A scorer that is independent of the user's labels, and receives them as integers."""


@dataclass(frozen=True)
class _Named(_BuiltInScorer):
    name: str

    def __call__(self, estimator: Any, X: Array, y: Array, **weight_kwargs: Array) -> float:
        from sklearn.metrics import get_scorer

        return float(get_scorer(self.name)(estimator, X, y, **weight_kwargs))


@dataclass(frozen=True)
class _Costs(_BuiltInScorer):
    matrix: list[list[float]]  # Indexed by [true class][predicted class].

    def __call__(self, estimator: Any, X: Array, y: Array, sample_weight: Any = None) -> float:
        classes = getattr(estimator, "classes_", [])
        if np.shape(self.matrix) != (len(classes), len(classes)):
            raise ParameterError(
                f"The cost matrix in scoring has shape {np.shape(self.matrix)}. Pass shape "
                f"{(len(classes), len(classes))}: one row and one column per class."
            )
        y_true, y_pred = np.searchsorted(classes, [y, estimator.predict(X)])
        return -float(np.average(np.array(self.matrix)[y_true, y_pred], weights=sample_weight))


@cache
def _get_registry() -> Registry:
    from sklearn.metrics import get_scorer_names

    built_in_names = [DEFAULT_SCORING, *RETRIEVAL_SCORES, *get_scorer_names()]
    return Registry("scoring", 2, {name: _Named(name) for name in built_in_names})


def register_scoring(name: str, scoring: Callable[..., float] | None = None) -> Any:
    """Register a scoring function under a name, for use as `scoring`.

    Parameters
    ----------
    name : str
        Any name except "error", "map_at_r", "precision_at_k" and scikit-learn's scorer names.
    scoring : callable, default=None
        `(y_true, y_pred, **options) -> score`, where higher is better, or a scorer from
        scikit-learn's `make_scorer`. Omit it to use this function as a decorator.

    Returns
    -------
    callable
        `scoring`, or a decorator if `scoring` is None.

    Examples
    --------
    >>> @register_scoring("within_tolerance")
    ... def within_tolerance(y_true, y_pred, tolerance=1):
    ...     return (abs(y_true - y_pred) <= tolerance).mean()
    >>> from evometric import EvoMetric
    >>> metric = EvoMetric(scoring={"within_tolerance": {"tolerance": 2}})
    """
    return _get_registry().register(name, scoring)


def resolve_scoring(spec: Any) -> Scoring | None:
    """Return the `Scoring` for a value of `scoring`, or None for the default error."""
    if spec is None or isinstance(spec, Scoring):
        return spec
    if is_matrix(spec):
        cost_matrix = np.asarray(spec, float)
        if not np.isfinite(cost_matrix).all():
            raise ParameterError(
                "scoring must be a finite cost matrix, got the cost "
                f"{cost_matrix[~np.isfinite(cost_matrix)][0]}."
            )
        return Scoring("cost", _Costs(cost_matrix.tolist()), cost_matrix.tolist())
    score_function = _get_registry().resolve(spec)
    if isinstance(getattr(score_function, "func", None), _Named):
        raise ParameterError(
            f"built-in scores take no options, got {spec!r}. Use scikit-learn's make_scorer."
        )
    if isinstance(score_function, _Named):
        return (
            None
            if score_function.name == DEFAULT_SCORING
            else Scoring(get_plugin_label(spec), score_function)
        )
    return Scoring(get_plugin_label(spec), score_function, compute_fingerprint(score_function))


class _RegressorAdapter(RegressorMixin, BaseEstimator):
    """Adapts precomputed outputs, passed as X, to the estimator interface that a scorer calls."""

    def predict(self, outputs: Array) -> Array:
        return outputs[:, 0]


class _ClassifierAdapter(ClassifierMixin, BaseEstimator):
    def __init__(self, labels: Array) -> None:
        self.labels = labels
        self.classes_ = np.sort(labels)

    def predict(self, outputs: Array) -> Array:
        return np.asarray(self.labels[outputs.argmax(axis=1)])

    def predict_proba(self, outputs: Array) -> Array:
        # Rounding removes the vote's tie-breaking offsets, which must not affect a score.
        votes = np.pad(outputs, ((0, 0), (0, len(self.labels) - outputs.shape[1]))).round(7)
        return np.asarray(votes[:, np.argsort(self.labels)] / votes.sum(axis=1, keepdims=True))


def compute_confusion_matrix(y_true: Array, y_pred: Array, weights: Array, n_classes: int) -> Array:
    """Return the total weight of each pair of classes, indexed by [true, predicted]."""
    cell_weights = np.bincount(y_true * n_classes + y_pred, weights, n_classes**2)
    return cell_weights.reshape(n_classes, n_classes)


def _average_ratios(numerators: Array, totals: Array, weights: Array) -> float:
    ratios = np.divide(numerators, totals, out=np.zeros(len(numerators)), where=totals > 0)
    return float(np.average(ratios, weights=weights))


def _compute_f1(matrix: Array, is_weighted: bool) -> float:
    support = matrix.sum(axis=1)
    denominators = support + matrix.sum(axis=0)
    return _average_ratios(
        2 * matrix.diagonal(), denominators, support if is_weighted else denominators > 0
    )


def _compute_balanced_accuracy(matrix: Array) -> float:
    support = matrix.sum(axis=1)
    return _average_ratios(matrix.diagonal(), support, support > 0)


# Fast equivalents of common scikit-learn scorers, whose input validation takes two milliseconds
# per call: ten times as long as a fitness evaluation.
CONFUSION_SCORES: dict[str, Callable[[Array], float]] = {
    "accuracy": lambda matrix: float(matrix.trace() / matrix.sum()),
    "balanced_accuracy": _compute_balanced_accuracy,
    "f1_macro": lambda matrix: _compute_f1(matrix, is_weighted=False),
    "f1_weighted": lambda matrix: _compute_f1(matrix, is_weighted=True),
}


class Scorer:
    """A scoring bound to one target. `labels` name the output columns; None for regression."""

    def __init__(self, scoring: Scoring, labels: Array | None) -> None:
        self.scoring = scoring
        if labels is not None and isinstance(scoring.function, _BuiltInScorer):
            labels = _encode_labels(labels)
        self.labels = labels
        self._built_in_name = scoring.name if isinstance(scoring.function, _Named) else ""
        self._estimator = _RegressorAdapter() if labels is None else _ClassifierAdapter(labels)
        parameters = inspect.signature(scoring.function).parameters.values()
        required_parameters = [
            p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL
        ]
        self._is_scorer = len(required_parameters) == 3
        self._accepts_weights = any(
            p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters
        )

    def __call__(self, values: Array, weights: Array, outputs: Array) -> float:
        if self.labels is not None and (
            score_function := CONFUSION_SCORES.get(self._built_in_name)
        ):
            y_pred = outputs.argmax(axis=1)
            return score_function(
                compute_confusion_matrix(values, y_pred, weights, len(self.labels))
            )
        y = values if self.labels is None else self.labels[values]
        weight_kwargs = {"sample_weight": weights} if np.ptp(weights) else {}
        if weight_kwargs and not self._accepts_weights:
            raise ParameterError(
                f"scoring={self.scoring.name!r} has no sample_weight parameter, which sample "
                "weights and balanced=True require. Add that parameter to the function."
            )
        if self._is_scorer:
            return float(self.scoring.function(self._estimator, outputs, y, **weight_kwargs))
        return float(self.scoring.function(y, self._estimator.predict(outputs), **weight_kwargs))


def _encode_labels(labels: Array) -> Array:
    """Encode labels as ordered integers. The positive class is label 1, or else the last."""
    with suppress(ValueError, OverflowError):
        integer_labels = labels.astype(int)
        if len(np.unique(integer_labels)) == len(labels):
            labels = integer_labels
    return labels if labels.dtype.kind == "i" and 1 in labels else np.argsort(np.argsort(labels))
