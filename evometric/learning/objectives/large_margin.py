"""Large-margin nearest neighbor (Weinberger and Saul, 2009), with one metric or one per class.

    loss = 2 (1 - μ) Σ w(i) d²(i, j) + 2 μ Σ w(i) max(0, 1 + d²(i, j) - d²(i, l))

over each row i of weight w(i), its target neighbors j of the same class, and all rows l of other
classes, where μ is the push weight. The second sum is over a working set of impostors, which a
search of all rows extends between rounds of L-BFGS. The distance to a row is computed with the
metric assigned to that row.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from evometric.arrays import Array
from evometric.kernels import threads
from evometric.kernels.jit import jit_kernel
from evometric.learning.lmnn.impostors import ImpostorSearch
from evometric.neighbors.duplicates import factorize_rows
from evometric.neighbors.pairs import (
    Pairs,
    add_gradient,
    allocate_padded,
    compute_pair_distances,
    is_run_start,
)
from evometric.neighbors.search import find_nearest_in_class

DEFAULT_PUSH_WEIGHT = 0.5
# Heavily overlapping classes produce far more pairs than a metric needs. Above this pair count,
# only a sample of the rows keeps its impostors.
MIN_PAIRS_TO_SUBSAMPLE = 1_000_000
PAIRS_PER_ENTRY = 2000  # Maximum pair count per entry of the metrics.
# A large working set drops impostors beyond this multiple of a row's largest margin.
PRUNE_MARGIN_FACTOR = 1.5
ROWS_PER_BATCH = 128
MIN_PAIRS_TO_SPLIT = 40_000  # With fewer pairs, a second thread costs more than it saves.


def find_target_neighbors(U: Array, classes: Array, k: int, groups: Array | None = None) -> Array:
    """Return each row's k nearest distinct rows of the same class, as `find_nearest_in_class` does.

    A duplicate is at distance 0 under every metric, so as a target it would add no gradient.
    """
    duplicate_codes = factorize_rows(np.column_stack([U, classes]))
    first_indices = np.unique(duplicate_codes, return_index=True)[1]
    target_neighbors = find_nearest_in_class(
        U[first_indices],
        classes[first_indices],
        k,
        None if groups is None else groups[first_indices],
    )
    return np.asarray(
        np.where(target_neighbors >= 0, first_indices[target_neighbors], -1)[duplicate_codes]
    )


@jit_kernel
def _accumulate_hinge_losses(
    target_distances: Array,
    rows: Array,
    row_weights: Array,
    offsets: Array,
    impostor_distances: Array,
    target_gradient: Array,
    impostor_gradient: Array,
) -> float:
    """Return the sum of the hinge losses, and accumulate their gradients in the last two arrays.

    `target_distances` holds each row's squared distances to its targets, padded with -inf.
    `impostor_distances` holds those to its impostors, in groups delimited by `offsets`.
    """
    loss = 0.0
    for group in range(len(rows)):
        i = rows[group]
        row_weight = row_weights[i]
        group_slice = slice(offsets[group], offsets[group + 1])
        distances, gradient = impostor_distances[group_slice], impostor_gradient[group_slice]
        for j in range(target_distances.shape[1]):
            margin = target_distances[i, j] + np.float32(1)
            n_active = 0
            for m in range(len(distances)):  # Only counts, so that it vectorizes.
                is_active = distances[m] < margin
                gradient[m] -= np.float32(is_active)
                n_active += is_active
            if n_active:
                target_gradient[i, j] += row_weight * n_active
                loss += row_weight * n_active * np.float64(margin)
        for m in range(len(distances)):
            gradient[m] *= row_weight
            loss += np.float64(gradient[m]) * distances[m]
    return loss


class LargeMarginLoss:
    """The LMNN loss of a stack of metrics, (metrics, r, d), on a working set of impostors.

    Row i transformed by metric m has the id m·n_rows + i. Only the ids that occur in a pair are
    computed.

    Parameters
    ----------
    U, classes : the rows, and their classes.
    targets : each row's target neighbors, padded with -1.
    metric_indices : for each row, the index of the metric that computes distances to it.
    weights : the weight of each row's loss terms.
    push_weight : μ, the weight of the hinge losses. The target distances have the weight 1 - μ.
    """

    def __init__(
        self,
        U: Array,
        classes: Array,
        targets: Array,
        metric_indices: Array,
        weights: Array,
        push_weight: float = DEFAULT_PUSH_WEIGHT,
    ) -> None:
        self.U = U
        self.n_metrics = metric_indices.max() + 1
        self.pull_weights = (2 * (1 - push_weight) * weights).astype(np.float32)
        self.push_weights = (2 * push_weight * weights).astype(np.float32)
        self.has_target = targets >= 0
        self.assigned_ids = metric_indices * len(U) + np.arange(len(U))
        # A missing target is the row itself, at the distance 0.
        self.targets = np.where(
            self.has_target, self.assigned_ids[targets], self.assigned_ids[:, None]
        )
        self.search = ImpostorSearch(U, classes, metric_indices, self.has_target[:, 0])
        self._set_working_set(np.empty(0, np.int64))

    def _set_working_set(self, pairs: Array) -> None:
        """Set the working set to sorted `pairs`, each encoded as id · n_rows + impostor index."""
        n_rows = len(self.U)
        self.working_set = pairs
        self.hinge_weights = (self.push_weights * self.search.sampling_weights).astype(np.float32)
        query_ids, impostors = np.divmod(pairs, n_rows)
        is_needed = np.zeros(self.n_metrics * n_rows, bool)
        is_needed[self.assigned_ids] = True
        is_needed[query_ids] = True
        # The needed ids are packed contiguously, ordered by metric.
        packed_indices = np.cumsum(is_needed) - 1
        metric_end_offsets = np.cumsum(is_needed.reshape(-1, n_rows).sum(axis=1))
        self.metric_slices = list(map(slice, [0, *metric_end_offsets], metric_end_offsets))
        self.rows = np.flatnonzero(is_needed) % n_rows
        self.packed_rows = self.U.astype(np.float32)[self.rows]
        assigned_indices = packed_indices[self.assigned_ids]
        self.target_pairs = Pairs.from_table(
            assigned_indices, packed_indices[self.targets], len(self.rows)
        )
        self.impostor_batches = _split_pairs(
            Pairs.from_list(packed_indices[query_ids], assigned_indices[impostors], len(self.rows))
        )

    def _transform_rows(self, Ls: Array) -> Array:
        Z = allocate_padded(len(self.rows), Ls.shape[1])
        Ls = Ls.astype(np.float32)

        def multiply(metric_index: int, batch: slice) -> None:
            metric_slice = self.metric_slices[metric_index]
            np.matmul(
                self.packed_rows[metric_slice],
                Ls[metric_index, batch].T,
                out=Z[metric_slice, batch],
            )

        _run_in_batches(Ls, multiply)
        return Z

    def _backpropagate(self, Ls: Array, row_gradient: Array) -> Array:
        """Convert the gradient for the transformed rows to the gradient for `Ls`."""
        gradient = np.empty(Ls.shape, np.float32)

        def multiply(metric_index: int, batch: slice) -> None:
            metric_slice = self.metric_slices[metric_index]
            gradient[metric_index, batch] = (
                row_gradient[metric_slice, batch].T @ self.packed_rows[metric_slice]
            )

        _run_in_batches(Ls, multiply)
        return gradient

    def compute_target_distances(self, Ls: Array) -> Array:
        """Return each row's squared distances to its targets."""
        Z = self._transform_rows(Ls)
        return compute_pair_distances(Z, *self.target_pairs, False).reshape(len(self.U), -1)

    def __call__(self, Ls: Array) -> tuple[float, Array]:
        """Return the mean loss of a row, and its gradient."""
        n_rows = len(self.U)
        Z = self._transform_rows(Ls)
        target_distances = compute_pair_distances(Z, *self.target_pairs, False).reshape(n_rows, -1)
        masked_distances = np.where(self.has_target, target_distances, np.float32(-np.inf))

        def compute_hinge_terms(pairs: Pairs) -> tuple[float, Array, Array]:
            impostor_distances = compute_pair_distances(Z, *pairs, False)
            target_gradient = np.zeros_like(target_distances)
            impostor_gradient = np.zeros_like(impostor_distances)
            rows = self.rows[pairs.heads]
            loss = _accumulate_hinge_losses(
                masked_distances,
                rows,
                self.hinge_weights,
                pairs.offsets,
                impostor_distances,
                target_gradient,
                impostor_gradient,
            )
            row_gradient = allocate_padded(*Z.shape)
            add_gradient(Z, *pairs, False, impostor_gradient, row_gradient)
            return loss, target_gradient, row_gradient

        hinge_terms = threads.parallel_map(compute_hinge_terms, self.impostor_batches)
        losses, target_gradients, row_gradients = zip(*hinge_terms, strict=True)
        row_gradient, *other_gradients = row_gradients
        for other_gradient in other_gradients:
            row_gradient += other_gradient
        # A target's distance counts once in the first sum, and once more in each active hinge.
        row_weights = self.pull_weights[:, None]
        pair_weights = np.ravel(sum(target_gradients) + row_weights)
        add_gradient(Z, *self.target_pairs, False, pair_weights, row_gradient)
        loss = sum(losses) + (row_weights * target_distances).sum(dtype=float)
        return loss / n_rows, self._backpropagate(Ls, row_gradient) / n_rows

    def extend_working_set(self, Ls: Array) -> bool:
        """Add impostors to the working set. Return whether any row may have further impostors."""
        margins = self.compute_target_distances(Ls).max(axis=1).astype(float) + 1
        is_first = len(self.working_set) == 0
        new_pairs, may_have_more = self.search.find_impostors(Ls, margins, is_first)
        pair_codes = np.concatenate([self._prune_working_set(Ls, margins), new_pairs])
        pair_codes.sort()
        pair_codes = pair_codes[is_run_start(pair_codes)]
        max_pairs = max(MIN_PAIRS_TO_SUBSAMPLE, PAIRS_PER_ENTRY * Ls.size)
        if len(pair_codes) > max_pairs:
            self.search.subsample_queries(max_pairs / len(pair_codes))
            pair_codes = pair_codes[
                self.search.sampling_weights[pair_codes // len(self.U) % len(self.U)] > 0
            ]
        self._set_working_set(pair_codes)
        return may_have_more

    def _prune_working_set(self, Ls: Array, margins: Array) -> Array:
        """Return the working set; if it is large, without the pairs far outside `margins`."""
        if len(self.working_set) < MIN_PAIRS_TO_SUBSAMPLE:
            return self.working_set
        Z = self._transform_rows(Ls)
        is_near = [
            compute_pair_distances(Z, *pairs, False)
            < PRUNE_MARGIN_FACTOR
            * np.repeat(margins[self.rows[pairs.heads]], np.diff(pairs.offsets))
            for pairs in self.impostor_batches
        ]
        return np.asarray(self.working_set[np.concatenate(is_near)])


def _run_in_batches(Ls: Array, function: Callable[[int, slice], None]) -> None:
    """Call `function(metric_index, row_slice)` in parallel, for each batch of each L's rows."""
    tasks = product(range(len(Ls)), threads.make_batches(Ls.shape[1], ROWS_PER_BATCH))
    threads.parallel_map(lambda task: function(*task), tasks)


def _split_pairs(pairs: Pairs) -> list[Pairs]:
    """Split many pairs into two batches, for two threads. Each needs a separate gradient buffer."""
    heads, offsets, tails = pairs
    if len(tails) < MIN_PAIRS_TO_SPLIT:
        return [pairs]
    split_index = int(np.searchsorted(offsets, len(tails) // 2))
    return [
        Pairs(heads[:split_index], offsets[: split_index + 1], tails[: offsets[split_index]]),
        Pairs(
            heads[split_index:],
            offsets[split_index:] - offsets[split_index],
            tails[offsets[split_index] :],
        ),
    ]
