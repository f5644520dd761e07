"""Evolution of a correction, scored by retrieval on held-out rows and held-out classes."""

import warnings

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.linear_algebra import truncate_rank
from evometric.data.target import Target
from evometric.evolution.problem import Problem
from evometric.evolution.variation import add_gaussian_noise
from evometric.kernels import threads
from evometric.learning.cosine.correction import PRIOR_CORRECTION, Correction, ScatterStatistics
from evometric.learning.cosine.cosine_map import CosineMap, MetricMap
from evometric.learning.cosine.validation import ValidationSplit, build_validation_splits

MUTATION_STEP, MUTATION_RATE = 0.1, 0.6
SEED_GENOMES = [Correction(), Correction(centering=1.0), PRIOR_CORRECTION]

# Gains are relative to the identity. If classes are held out too, the gain on seen classes
# saturates at this value; otherwise, with many labels, it would outweigh any loss on unseen
# classes.
MAX_SEEN_CLASS_GAIN = 0.3
UNSEEN_CLASS_GAIN_WEIGHT = 0.6
UNSEEN_CLASS_LOSS_WEIGHT = 1.5  # Additional weight of a negative gain on unseen classes.
# Penalty on any change, divided by the row count, so that few labels leave the distance unchanged.
BASE_PENALTY = 3.0
# Penalty on the squared distance from PRIOR_CORRECTION, divided by the mean class size. Validation
# on small classes is noisy and too conservative, because its splits train on even fewer rows.
PRIOR_PENALTY = 20.0


class CorrectionProblem(Problem[MetricMap]):
    """A genome is a `Correction`.

    Parameters
    ----------
    U, target : the training rows and their target. For a cosine, the rows have unit norm.
    score_name : the retrieval score to maximize.
    k : the cutoff of `precision_at_k`.
    is_cosine : whether the corrected rows are normalized to unit norm.
    n_components : the number of principal axes of the corrected rows to keep.
    """

    bounds = (0.0, 1.0)

    def __init__(
        self,
        U: Array,
        target: Target,
        score_name: str,
        k: int,
        is_cosine: bool,
        n_components: int | None,
        rng: Generator,
    ) -> None:
        self.U = U
        self.n_classes = len(np.unique(target.get_strata()))
        self.score_name = score_name
        self.measure = f"cross-fitted {score_name} loss"
        self.is_cosine = is_cosine
        self.n_components = n_components
        self.scatters = ScatterStatistics.from_data(U, target)
        self.row_splits, self.class_splits = build_validation_splits(U, target, k, rng)
        if not (self.row_splits or self.class_splits):
            warnings.warn(
                "No held-out row has a row of the same class outside its group, so the distance "
                "is left unchanged. Provide more rows per class in y, or smaller groups.",
                stacklevel=2,
            )
        self._baseline_scores = self._compute_validation_scores(Correction())

    def initial(self, size: int, rng: Generator) -> Array:
        mutants = self.repair(self.mutate(np.tile(PRIOR_CORRECTION, (size, 1)), 1.0, rng))
        return np.vstack([SEED_GENOMES, mutants])[:size]

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        return add_gaussian_noise(genomes, MUTATION_STEP * strength, MUTATION_RATE, rng)

    def score(self, genomes: Array) -> Array:
        return np.array(threads.parallel_map(self._score_genome, genomes))

    def _score_genome(self, genome: Array) -> tuple[float, float]:
        correction = Correction(*genome.tolist())
        validation_scores = self._compute_validation_scores(correction)
        row_gain, class_gain = (validation_scores[:, 1] + 1e-3) / (
            self._baseline_scores[:, 1] + 1e-3
        ) - 1
        if self.class_splits:
            row_gain = MAX_SEEN_CLASS_GAIN * np.tanh(row_gain / MAX_SEEN_CLASS_GAIN)
        gain = (
            row_gain
            + UNSEEN_CLASS_GAIN_WEIGHT * class_gain
            + UNSEEN_CLASS_LOSS_WEIGHT * min(class_gain, 0)
        )
        penalty = 0.0
        if correction.centering or correction.whitening or correction.stretch:
            prior_distance = float(((genome - PRIOR_CORRECTION) ** 2).sum())
            penalty = (BASE_PENALTY + PRIOR_PENALTY * prior_distance * self.n_classes) / len(self.U)
        return penalty - gain, 1 - validation_scores[0 if self.row_splits else 1, 0]

    def _compute_validation_scores(self, correction: Correction) -> Array:
        """Return (score, lower-variance score) for held-out rows, then for held-out classes."""
        return np.array(
            [
                self._compute_mean_scores(splits, correction)
                for splits in (self.row_splits, self.class_splits)
            ]
        )

    def _compute_mean_scores(
        self, splits: list[ValidationSplit], correction: Correction
    ) -> tuple[float, float]:
        if not splits:
            return 0.0, 0.0
        results = [split.compute_scores(correction, self.is_cosine) for split in splits]
        mean_score = float(np.mean([getattr(result, self.score_name) for result in results]))
        return mean_score, (
            mean_score + float(np.mean([result.average_precision for result in results]))
        ) / 2

    def decode(self, genome: Array) -> MetricMap:
        center, L = self.scatters.build_cosine_map(Correction(*genome.tolist()))
        if self.n_components is not None:
            L = truncate_rank(L, self.U, self.n_components)
        return CosineMap(center, L) if self.is_cosine else L
