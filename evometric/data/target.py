"""Classification and regression targets, with their votes, errors and fitness."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.sparse import csr_array

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.task import Task
from evometric.exceptions import DataError
from evometric.neighbors.votes import count_votes

if TYPE_CHECKING:
    from evometric.data.scoring import Scorer

# The error rate is piecewise constant and noisy, so the smooth error dominates the fitness.
SMOOTH_ERROR_WEIGHT = 10


@dataclass(frozen=True)
class Target(ABC):
    """The target values of a set of rows, with their weights and groups.

    Predictions are called outputs, of shape (n_rows, n_classes), or (n_rows, 1) for regression.
    """

    task: ClassVar[Task]
    values: Array
    weights: Array  # Row weights in an error, with a mean near 1.
    # Rows with the same group id share a fold and never vote on each other.
    groups: Array | None = field(default=None, kw_only=True)
    scorer: "Scorer | None" = field(default=None, kw_only=True)  # Its loss replaces the error.

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[rows], weights=self.weights[rows], groups=groups)

    @cached_property
    def sample_weights(self) -> Array:
        """The user's row weights, before class balancing."""
        return self.weights

    def compute_weighted_mean(self, losses: Array) -> float:
        return float(losses @ self.weights / self.weights.sum())

    @cached_property
    def mean_output(self) -> Array:
        """The best constant output: the weighted class frequencies, or the weighted mean."""
        return np.asarray(
            self.vote(np.arange(len(self))[None], self.weights[None] / self.weights.sum())[0]
        )

    @property
    @abstractmethod
    def error_scale(self) -> float:
        """The divisor of a squared or smooth error in a fitness."""

    @abstractmethod
    def to_matrix(self) -> Array:
        """Return the outputs of a perfect prediction."""

    @abstractmethod
    def vote(self, neighbors: Array, weights: Array | None = None) -> Array:
        """Return the outputs from `neighbors`, (n_queries, k). `weights` default to uniform."""

    def compute_weighted_vote(self, neighbors: Array) -> Array:
        """Return the outputs from `neighbors`, each weighted by its row weight."""
        weights = self.weights[neighbors]
        return self.vote(neighbors, weights / weights.sum(axis=1, keepdims=True))

    @abstractmethod
    def compute_losses(self, outputs: Array) -> Array:
        """Return for each row whether it is misclassified, or its squared error."""

    def compute_error(self, outputs: Array) -> float:
        if self.scorer:
            return self._perfect_score - self.score(outputs)
        return self.compute_weighted_mean(self.compute_losses(outputs))

    def score(self, outputs: Array) -> float:
        """Return the scorer's score, or the negated error if there is no scorer."""
        if self.scorer:
            return self.scorer(self.values, self.weights, outputs)
        return -self.compute_error(outputs)

    @cached_property
    def _perfect_score(self) -> float:
        return self.score(self.to_matrix())

    @cached_property
    def error_normalizer(self) -> float:
        """The divisor of the result of `compute_error` in a fitness."""
        return self.chance_error if self.scorer else self.error_scale

    @cached_property
    def chance_error(self) -> float:
        """The error of a random permutation of the true values."""
        return self.compute_error(np.random.default_rng(0).permutation(self.to_matrix())) or 1.0

    def compress_outliers(self) -> Self:
        """Return a target whose outliers cannot dominate a gradient."""
        return self

    def get_strata(self) -> Array:
        """Return each row's class, or its decile for regression."""
        return self.values

    def compute_class_means(self, U: Array) -> Array:
        """Return for each row the mean of the rows in its stratum."""
        strata = self.get_strata()
        membership_matrix = csr_array((self.weights, (strata, np.arange(len(U)))))
        return np.asarray(
            (membership_matrix @ U)[strata] / np.bincount(strata, self.weights)[strata, None]
        )

    def compute_squared_error(self, outputs: Array) -> float:
        """Return the Brier score, or the mean squared error."""
        residuals = outputs - self.to_matrix()
        return self.compute_weighted_mean(np.einsum("ij,ij->i", residuals, residuals))

    def compute_smooth_error(self, soft_vote: Array, k: int) -> float:
        """Estimate the error of a uniform vote of k neighbors from a soft vote of more."""
        return self.compute_squared_error(soft_vote)

    def compute_fitness(self, error: float, smooth_error: float, complexity: float = 0.0) -> float:
        """Combine the terms of a fitness. `complexity` is a penalty, in units of rows."""
        smooth_term = smooth_error / self.error_scale + complexity / len(self)
        # The smooth error ignores the scorer, so it must not dominate the scorer's loss.
        return (
            error / self.error_normalizer
            + (1 if self.scorer else SMOOTH_ERROR_WEIGHT) * smooth_term
        )

    def shuffle_within_strata(self, rng: Generator) -> Array:
        """Return row indices sorted by stratum, and shuffled within each stratum."""
        return np.lexsort((rng.random(len(self)), self.get_strata()))

    def sample(self, size: int, rng: Generator) -> Array:
        """Return the sorted indices of a stratified sample of at most `size` rows."""
        if len(self) <= size:
            return np.arange(len(self))
        sample_indices = ((np.arange(size) + 0.5) * len(self) / size).astype(np.int64)
        return np.sort(self.shuffle_within_strata(rng)[sample_indices])


def _make_uniform_weights(neighbors: Array) -> Array:
    return np.full(neighbors.shape, 1 / neighbors.shape[1])


@dataclass(frozen=True)
class ClassificationTarget(Target):
    task = "classification"
    class_weights: Array

    @classmethod
    def from_labels(
        cls, y: Array, balanced: bool = False, sample_weights: Array | None = None
    ) -> tuple["ClassificationTarget", Array]:
        """Return the target and its labels.

        Classes are encoded in order of first appearance, so results do not depend on their labels.
        """
        labels, sorted_codes = np.unique(y, return_inverse=True)
        codes, label_order = pd.factorize(sorted_codes)
        row_weights = np.ones(len(y)) if sample_weights is None else sample_weights
        class_weights = np.ones(len(labels))
        if balanced:
            class_weight_sums = np.bincount(codes, row_weights)
            np.divide(
                class_weight_sums.mean(),
                class_weight_sums,
                out=class_weights,
                where=class_weight_sums > 0,
            )
        return cls(codes, row_weights * class_weights[codes], class_weights), labels[label_order]

    @cached_property
    def sample_weights(self) -> Array:
        return np.asarray(self.weights / self.class_weights[self.values])

    @property
    def error_scale(self) -> float:
        return 1.0

    def to_matrix(self) -> Array:
        return np.asarray(self.values[:, None] == np.arange(len(self.class_weights)), float)

    def vote(self, neighbors: Array, weights: Array | None = None) -> Array:
        weights = (
            _make_uniform_weights(neighbors)
            if weights is None
            else np.ascontiguousarray(weights, float)
        )
        return count_votes(self.values[neighbors], weights, len(self.class_weights))

    def compute_losses(self, outputs: Array) -> Array:
        return np.asarray(outputs.argmax(axis=1) != self.values, float)

    def compute_smooth_error(self, soft_vote: Array, k: int) -> float:
        # A class wins a vote of k with a probability about proportional to this power of its vote
        # fraction. The exponent is 2 for k = 3, and is capped to prevent underflow.
        win_weights = soft_vote ** min(1.15 * k**0.5, 20)
        win_probabilities = win_weights[np.arange(len(self)), self.values] / np.einsum(
            "ij->i", win_weights
        )
        # The Brier score has lower variance, but alone it favors metrics that suit a larger k.
        return (
            self.compute_weighted_mean(1 - win_probabilities)
            + self.compute_squared_error(soft_vote)
        ) / 2


@dataclass(frozen=True)
class RegressionTarget(Target):
    task = "regression"
    variance: float

    @classmethod
    def from_values(cls, y: Array, sample_weights: Array | None = None) -> "RegressionTarget":
        values = np.array(y, float)
        if np.abs(values).max() > 1e150 or 0 < np.ptp(values) < 1e-150:
            raise DataError(
                f"y ranges from {values.min():g} to {values.max():g}, so its squared error would "
                "overflow or underflow. Rescale y to a magnitude below 1e150 and a range above "
                "1e-150."
            )
        weights = np.ones(len(y)) if sample_weights is None else sample_weights
        return cls(values, weights, float(values[weights > 0].var()) or 1.0)

    @property
    def error_scale(self) -> float:
        return self.variance

    def to_matrix(self) -> Array:
        return self.values[:, None]

    def vote(self, neighbors: Array, weights: Array | None = None) -> Array:
        weights = _make_uniform_weights(neighbors) if weights is None else weights
        values = self.values[neighbors]
        # Weights sum to 1 only approximately and values may be large, so offsets are averaged.
        nearest_values = values[:, :1]
        return np.asarray(
            nearest_values + np.einsum("ij,ij->i", values - nearest_values, weights)[:, None]
        )

    def compute_losses(self, outputs: Array) -> Array:
        return np.asarray((outputs[:, 0] - self.values) ** 2)

    def compress_outliers(self) -> Self:
        median_deviations = self.values - np.median(self.values)
        # Values stay nearly linear up to three times the upper quartile of the offsets.
        linear_range = (
            3 * np.quantile(np.abs(median_deviations[median_deviations != 0]), 0.75)
            if median_deviations.any()
            else 1.0
        )
        values = np.arcsinh(median_deviations / linear_range)
        return replace(self, values=values, variance=float(values.var()) or 1.0, scorer=None)

    def get_strata(self) -> Array:
        return np.searchsorted(np.quantile(self.values, np.arange(1, 10) / 10), self.values)
