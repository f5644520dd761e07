"""Evolution of a tangent distance: its smoothing, each invariance's stiffness, and its vote."""

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.data.groups import count_rows_outside_group, get_groups, group_duplicates
from evometric.data.target import Target
from evometric.evolution.problem import Problem
from evometric.evolution.variation import add_gaussian_noise
from evometric.kernels import threads
from evometric.learning.calibration import Calibration
from evometric.learning.objectives.names import ObjectiveName
from evometric.learning.tangent.distance import (
    N_TANGENTS,
    build_tangent_bundles,
    compute_gram_matrices,
)
from evometric.learning.tangent.model import N_CANDIDATES, TangentModel, TangentVote
from evometric.neighbors.search import find_nearest_excluding_self

MAX_QUERIES = 3500  # Maximum number of images that the fitness scores, which bounds its memory.
# In pixels of a 28-pixel-wide image. There are few, because each needs its own tangents.
SMOOTHINGS = (0.5, 0.75, 1.0, 1.3)
MUTATION_STEP = 0.3
MUTATION_RATE = 0.4


class TangentProblem(Problem[TangentModel]):
    """The genes are the smoothing, a stiffness for each invariance, k and the sharpness."""

    measure = ObjectiveName.TRAINING
    bounds = (-1, 1)

    def __init__(
        self, X: Array, shape: tuple[int, int], target: Target, k: int | None, rng: Generator
    ) -> None:
        self.target = target
        self.groups = get_groups(group_duplicates(X, target))
        self.k = k
        self.max_intensity = float(np.abs(X).max()) or 1.0
        self.images = (X / self.max_intensity).astype(np.float32).reshape(-1, *shape)
        query_rows = target.sample(MAX_QUERIES, rng)
        self.query_target = target.take(query_rows)
        image_scale = max(min(shape) / 28, 0.5)
        self.smoothings = [smoothing * image_scale for smoothing in SMOOTHINGS]
        self.pairs = {
            smoothing: self._find_candidate_pairs(smoothing, query_rows)
            for smoothing in self.smoothings
        }

    def _find_candidate_pairs(self, smoothing: float, rows: Array) -> tuple[Array, Array]:
        """Return the Gram matrices of `rows` with their candidates, and the candidates' indices."""
        bundles = build_tangent_bundles(self.images, smoothing)
        n_candidates = min(N_CANDIDATES, count_rows_outside_group(len(bundles), self.groups))
        _, candidates = find_nearest_excluding_self(
            bundles[:, N_TANGENTS], n_candidates, rows=rows, groups=self.groups
        )
        return compute_gram_matrices(bundles[rows], bundles, candidates), candidates

    def initial(self, size: int, rng: Generator) -> Array:
        return rng.uniform(-0.6, 0.6, (size, N_TANGENTS + 3))

    def mutate(self, genomes: Array, strength: float, rng: Generator) -> Array:
        return add_gaussian_noise(genomes, MUTATION_STEP * strength, MUTATION_RATE, rng)

    def score(self, genomes: Array) -> Array:
        return np.array(threads.parallel_map(self._score_genome, genomes))

    def _score_genome(self, genome: Array) -> tuple[float, float]:
        outputs = self._predict_leave_one_out(self._decode_vote(genome))
        error = self.query_target.compute_error(outputs)
        return self.query_target.compute_fitness(
            error, self.query_target.compute_squared_error(outputs)
        ), error

    def _predict_leave_one_out(self, vote: TangentVote) -> Array:
        return self.target.vote(
            *vote.compute_neighbor_weights(self.target, *self.pairs[vote.smoothing])
        )

    def decode(self, genome: Array) -> TangentModel:
        vote_parameters = self._decode_vote(genome)
        calibration = Calibration.fit(
            self._predict_leave_one_out(vote_parameters), self.query_target
        )
        return TangentModel(
            vote_parameters, self.images, self.max_intensity, self.target, calibration
        )

    def _decode_vote(self, genome: Array) -> TangentVote:
        smoothing, *stiffness, k, sharpness = genome
        # In `a * b**gene`, a is the default, and the range is [a / b, a * b].
        return TangentVote(
            smoothing=self.smoothings[np.searchsorted((-0.5, 0, 0.5), smoothing)],
            stiffness=0.1 * 100 ** np.array(stiffness),
            k=self.k or round(8 * 3**k),
            sharpness=float(6 * 3**sharpness),
        )
