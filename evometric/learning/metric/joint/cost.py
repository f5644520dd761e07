"""The search costs of joint genomes, and their weight in the fitness."""

import numpy as np
from numpy.random import Generator

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.linear_algebra import compute_norms, to_matrix, transform_rows
from evometric.learning.metric.joint.genome import JointGenome
from evometric.learning.reference_points.mutation import PointMutation
from evometric.learning.reference_points.workload import estimate_costs
from evometric.neighbors.cost import RowSample
from evometric.neighbors.search import find_nearest_excluding_self

N_ANCHOR_QUERIES = 256
QUERIES_PER_GENERATION = 96
N_EXTRA_CANDIDATES = 5  # A query's radius is the distance to its k-th nearest candidate.
# At search_weight=1, the initial cost weighs as much as this fraction of the initial error.
COST_WEIGHT = 0.5


def compute_cost_price(search_weight: float, error: float, cost: float, n_rows: int) -> float:
    """Return the fitness of one distance per query, from the initial `error` and `cost`.

    A relative price gives `search_weight` the same meaning on all data. One misclassified row is
    added, so that the cost still counts where the error is 0.
    """
    return float(search_weight * COST_WEIGHT * (error + 1 / n_rows) / cost)


class CostEstimator:
    """Estimates the costs of genomes near `anchor`, with its axes, centers and neighbors.

    Parameters
    ----------
    genome : the layout of the genomes.
    feature_map : an L from U to the features on which the metric genes act.
    L : the anchor's metric on those features, before its spectrum genes apply.
    anchor : a joint genome.

    Attributes
    ----------
    anchor_metric : the anchor's metric on the features, after its spectrum genes apply.
    """

    def __init__(self, genome: JointGenome, feature_map: Array, L: Array, anchor: Array) -> None:
        self.genome = genome
        self.feature_map = feature_map
        self.anchor = anchor
        self.features = transform_rows(genome.rows, feature_map).astype(np.float32)
        self.columns = np.ascontiguousarray(self.features[: len(genome.partitioned_rows)].T)
        self.spectrum = genome.compute_spectrum(self._to_row_space(L))
        self.anchor_metric = self.reshape_metrics(L[None], anchor[None])[0]
        self.centers = genome.compute_centers(self._to_row_space(self.anchor_metric))
        self.queries = np.arange(len(genome.rows))[-N_ANCHOR_QUERIES:]
        _, self.candidates = find_nearest_excluding_self(
            transform_rows(self.features, self.anchor_metric),
            min(genome.k + N_EXTRA_CANDIDATES, len(genome.rows) - 1),
            genome.form.p,
            self.queries,
        )

    def _to_row_space(self, L: Array) -> Array:
        if self.feature_map.ndim == 1:
            return np.asarray(L * self.feature_map)
        return np.asarray(to_matrix(L) @ self.feature_map)

    @cached_property
    def point_mutation(self) -> PointMutation:
        L = self._to_row_space(self.anchor_metric)
        return self.genome.build_point_mutation(L, self.centers, self.anchor)

    def reshape_metrics(self, Ls: Array, genomes: Array) -> Array:
        """Apply each genome's spectrum genes to its L, along the anchor's axes."""
        return self.spectrum.reshape_metrics(Ls, self.genome.split_genes(genomes)[1])

    def estimate_distances(self, Ls: Array, genomes: Array, rng: Generator | None = None) -> Array:
        """Return each genome's distances per query. `Ls` is the result of `reshape_metrics`.

        With `rng`, the queries are a new sample, which all genomes share.
        """
        genome = self.genome
        indices = np.arange(len(self.queries))
        if rng:
            indices = rng.permutation(indices)[:QUERIES_PER_GENERATION]
        queries = self.features[self.queries[indices]]
        differences = self.features[self.candidates[indices]] - queries[:, None]
        differences = differences.reshape(-1, queries.shape[1]).T
        distances = compute_norms(_transform_columns(Ls, differences), genome.form.p, axis=1)
        radii = np.sort(distances.reshape(len(Ls), len(indices), -1))[:, :, genome.k - 1]

        points = transform_rows(self.centers + genome.decode_offsets(genomes), self.feature_map)
        placements = _transform_columns(Ls, points.astype(np.float32).swapaxes(1, 2))
        Q = _transform_columns(Ls, queries.T)
        columns = _transform_columns(Ls, self.columns)
        # Standardized rows need no conversion to frame coordinates.
        rows = RowSample(columns, len(genome.rows), genome.form.p, np.zeros(columns.shape[1]), 1.0)
        return estimate_costs(rows, placements.swapaxes(1, 2), Q.swapaxes(1, 2), radii).distances


def _transform_columns(Ls: Array, columns: Array) -> Array:
    """Return a stack with `columns`, of shape (features, n), transformed by each L or diagonal."""
    return np.asarray(Ls[:, :, None] * columns if Ls.ndim == 2 else Ls @ columns)
