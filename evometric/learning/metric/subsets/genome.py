"""A metric on a subset of the features.

A genome has one gene per feature: its weight, or a value <= 0 if the feature is excluded. Three
more genes, in [0, 1], control how the selected features are mixed:

- the degree of within-class whitening;
- the gain of the directions that separate the classes;
- the exponent that maps the maximum rank to the rank.

The mixing is derived from the subset's scatter, so it adapts when a feature is added or removed.
"""

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.linear_algebra import compute_scatter, compute_whitening
from evometric.data.target import Target
from evometric.evolution.variation import add_gaussian_noise
from evometric.learning.initialization.kernel_gradients import fit_kernel_gradients
from evometric.learning.initialization.warp import fit_thresholds
from evometric.learning.metric_form import MetricForm

N_MIXING_GENES = 3
EXCLUDED_GENE = -0.5  # Far enough below 0 that a small step does not reselect the feature.
INITIAL_WEIGHT = 0.5
MAX_INITIAL_FEATURES = 32
UNIFORM_FRACTION = 0.3  # Fraction of the sampling probability that all features get equally.
MAX_WHITENING = 0.99  # The remaining weight of the identity keeps the scatter invertible.
MAX_CLASS_GAIN = 30
# Each child gets one mutation type, with these probabilities.
MUTATION_PROBABILITIES = {"add": 0.25, "drop": 0.15, "swap": 0.3, "reweight": 0.3}
WEIGHT_STEP = 0.35
MIXING_STEP = 0.25


class SubsetGenome:
    def __init__(
        self, U: Array, target: Target, form: MetricForm, max_features: int, rank_evolves: bool
    ) -> None:
        self.form = form
        self.feature_probabilities = _compute_feature_probabilities(U, target)
        self.max_features = max_features
        self.rank_evolves = rank_evolves
        class_means = target.compute_class_means(U)
        self.within_deviations = U - class_means
        self.between_deviations = class_means - class_means.mean(axis=0)

    def initial(self, size: int, rng: Generator) -> Array:
        """Return subsets of all sizes: half of the top-ranked features, half sampled."""
        n_features = len(self.feature_probabilities)
        genomes = np.full((size, n_features + N_MIXING_GENES), EXCLUDED_GENE)
        max_count = self.max_features if self.rank_evolves else MAX_INITIAL_FEATURES
        feature_counts = (
            np.geomspace(1, min(max_count, self.max_features), size).round().astype(int)
        )
        for index, (genome, feature_count) in enumerate(zip(genomes, feature_counts, strict=True)):
            noise = rng.exponential(size=n_features) if index % 2 else 1
            feature_order = np.argsort(noise / self.feature_probabilities, kind="stable")
            genome[feature_order[:feature_count]] = INITIAL_WEIGHT
        genomes[:, n_features:] = rng.random((size, N_MIXING_GENES))
        return self.repair(genomes)

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        weights, mixing_genes = np.hsplit(genomes, [-N_MIXING_GENES])
        mutation_types = rng.choice(
            list(MUTATION_PROBABILITIES), len(genomes), p=list(MUTATION_PROBABILITIES.values())
        )
        for child_weights, mutation_type in zip(weights, mutation_types, strict=True):
            selected_features, excluded_features = (
                np.flatnonzero(child_weights > 0),
                np.flatnonzero(child_weights <= 0),
            )
            if mutation_type in ("drop", "swap") and len(selected_features):
                child_weights[rng.choice(selected_features)] = EXCLUDED_GENE
            if mutation_type in ("add", "swap") and len(excluded_features):
                probabilities = self.feature_probabilities[excluded_features]
                child_weights[
                    rng.choice(excluded_features, p=probabilities / probabilities.sum())
                ] = INITIAL_WEIGHT
            if mutation_type == "reweight":
                child_weights[selected_features] *= rng.lognormal(
                    0, strength * WEIGHT_STEP, len(selected_features)
                )
        mixing_genes[:] = add_gaussian_noise(
            mixing_genes, strength * MIXING_STEP, 1 / N_MIXING_GENES, rng
        )
        return genomes

    def repair(self, genomes: Array) -> Array:
        """Keep between 1 and `max_features` features: those with the largest weights."""
        weights, mixing_genes = np.hsplit(genomes, [-N_MIXING_GENES])
        weight_ranks = np.argsort(np.argsort(-weights, axis=1, kind="stable"), axis=1)
        is_selected = (weight_ranks == 0) | ((weights > 0) & (weight_ranks < self.max_features))
        weights = np.where(is_selected, weights.clip(0.01, 2), EXCLUDED_GENE)
        return np.hstack([weights, mixing_genes.clip(0, 1)])

    def get_selected_features(self, genome: Array) -> Array:
        return np.flatnonzero(genome[:-N_MIXING_GENES] > 0)

    def build_metric(self, genome: Array) -> tuple[Array, Array]:
        """Return the indices of the selected features, and the L for them."""
        whitening_gene, class_gain, rank_exponent = genome[-N_MIXING_GENES:]
        selected_features = self.get_selected_features(genome)
        L = np.diag(genome[selected_features])
        if self.form.diagonal:
            return selected_features, L
        within_scatter = compute_scatter(self.within_deviations[:, selected_features])
        between_scatter = compute_scatter(self.between_deviations[:, selected_features])
        # The gene's upper half maps to the last tenth, where whitening has the largest effect.
        shrinkage = 1 - MAX_WHITENING * (1 - (1 - whitening_gene) ** 3)
        L = L @ compute_whitening(within_scatter, shrinkage, variance=1.0)
        within_scatter, between_scatter = (
            L @ scatter_matrix @ L.T for scatter_matrix in (within_scatter, between_scatter)
        )
        # Directions that do not separate the classes are ranked by their variance.
        eigenvalues, directions = np.linalg.eigh(between_scatter + 0.01 * within_scatter)
        eigenvalues = eigenvalues[::-1].clip(0) / (eigenvalues[-1] or 1.0)
        direction_scales = np.sqrt(1 + MAX_CLASS_GAIN * class_gain**2 * eigenvalues)
        rank = min(self.form.n_components or len(selected_features), len(selected_features))
        if self.rank_evolves:
            rank = round(rank**rank_exponent)
        return selected_features, (direction_scales[:, None] * directions.T[::-1] @ L)[:rank]


def _compute_feature_probabilities(U: Array, target: Target) -> Array:
    """Return each feature's sampling probability, from two fast estimates of its importance."""
    _, tree_weights = fit_thresholds(U, target)
    gradient_weights = fit_kernel_gradients(U, target, diagonal=True)
    importances = [weights / (weights.sum() or 1.0) for weights in (tree_weights, gradient_weights)]
    return np.asarray(
        (1 - UNIFORM_FRACTION) * np.mean(importances, axis=0) + UNIFORM_FRACTION / U.shape[1]
    )
