"""The genome of an ensemble member for a cosine: a correction, then the vote genes."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.target import Target
from evometric.evolution.variation import add_gaussian_noise
from evometric.learning.cosine.correction import PRIOR_CORRECTION, Correction, ScatterStatistics
from evometric.learning.ensemble.genome import VoteGenes
from evometric.learning.ensemble.member import Member
from evometric.learning.initialization.warp import Warp

MUTATION_STEP, MUTATION_RATE = 0.15, 0.5
N_CORRECTION_GENES = len(Correction())
# Genes for k, bandwidth, noise and sharpness. The second tuple suits noisy classes.
SEED_VOTE_GENES = [(0.5, 0.5, 0.5, 0.5), (0.8, 0.5, 0.7, 0.5)]
# An ensemble predicts only its training classes, so a large stretch is safe.
SEED_CORRECTIONS = [PRIOR_CORRECTION, Correction(), PRIOR_CORRECTION._replace(stretch=0.6)]


@dataclass(frozen=True)
class CosineInitialMetrics:
    """Replaces `InitialMetrics` for a cosine. The features are the rows, with no basis or warp."""

    scatters: ScatterStatistics
    basis: None = None
    warps: list[Warp] = field(default_factory=list)

    @classmethod
    def fit(cls, U: Array, target: Target) -> "CosineInitialMetrics":
        return cls(ScatterStatistics.from_data(U, target))

    def extract_features(self, U: Array) -> Array:
        return U

    def apply_warps(self, features: Array) -> list[Array]:
        return []


@dataclass(frozen=True)
class CosineGenome:
    """Each gene is in [0, 1]."""

    k: int | None  # If None, k evolves.
    max_neighbors: int

    def initial(self, size: int, rng: Generator) -> Array:
        seed_genomes = np.array(
            [
                [*correction_genes, *vote_genes]
                for vote_genes in SEED_VOTE_GENES
                for correction_genes in SEED_CORRECTIONS
            ]
        )
        mutants = self.mutate(np.resize(seed_genomes, (size, seed_genomes.shape[1])), 1.0, rng)
        return np.vstack([seed_genomes, self.repair(mutants)])[:size]

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        return add_gaussian_noise(genomes, MUTATION_STEP * strength, MUTATION_RATE, rng)

    def repair(self, genomes: Array) -> Array:
        return genomes.clip(0, 1)

    def compute_complexity(self, genome: Array, initial_metrics: CosineInitialMetrics) -> float:
        return 0.0  # There are too few genes to overfit.

    def build_member(self, genome: Array, initial_metrics: CosineInitialMetrics) -> Member:
        correction_genes, raw_vote_genes = np.split(genome, [N_CORRECTION_GENES])
        center, L = initial_metrics.scatters.build_cosine_map(
            Correction(*correction_genes.tolist())
        )
        k, bandwidth, noise, sharpness = (2 * raw_vote_genes - 1).tolist()
        vote_genes = VoteGenes(k=k, bandwidth=bandwidth, noise=noise, sharpness=sharpness)
        vote_parameters = vote_genes.to_parameters(self.k, self.max_neighbors)
        return Member(L, p=2.0, warp=0, warp_weight=0.0, center=center, **vote_parameters)
