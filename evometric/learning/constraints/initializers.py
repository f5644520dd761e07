"""The metrics that evolution mixes. Each is `(U, links) -> L`, or L's diagonal."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evometric.arrays import Array
from evometric.data.linear_algebra import (
    compute_matrix_power,
    compute_scatter,
    normalize_variance,
    shrink_scatter,
    to_matrix,
)
from evometric.data.target import ClassificationTarget
from evometric.learning.constraints.links import Links
from evometric.learning.initialization.initial_metrics import InitialMetrics
from evometric.learning.initialization.initializers import get_default_initializers
from evometric.learning.lbfgs import minimize_lbfgs
from evometric.learning.metric_form import MAX_FULL_METRIC_COLUMNS, MetricForm
from evometric.learning.objectives.constraint_ranking import compute_smooth_error

MIN_SHRINKAGE = 0.1  # Minimum weight of the identity in a scatter matrix.
MIN_EXCESS_RATIO = 0.05  # Floor for directions in which far links are no longer than near links.
N_STEPS = 20
WEIGHT_PENALTY = 0.3  # Divided by the link count, so that it weakens with more data.
MIN_COMPONENT_SIZE = 8  # Smaller components are mostly fragments of a larger one's class.
MAX_COMPONENT_ROWS = 3000


def fit_identity(U: Array, links: Links) -> Array:
    return np.ones(U.shape[1])


def fit_contrast(U: Array, links: Links) -> Array:
    """Whiten the near links, then scale up the directions in which far links are longer."""
    differences = links.compute_differences(U)
    whitening_matrix = compute_matrix_power(
        _compute_shrunk_scatter(differences[links.is_near]), -0.5
    )
    variance_ratios, eigenvectors = np.linalg.eigh(
        whitening_matrix @ _compute_shrunk_scatter(differences[~links.is_near]) @ whitening_matrix
    )
    return np.asarray(
        (eigenvectors * np.maximum(variance_ratios - 1, MIN_EXCESS_RATIO) ** 0.25).T
        @ whitening_matrix
    )


def _compute_shrunk_scatter(differences: Array) -> Array:
    n, d = differences.shape
    return shrink_scatter(compute_scatter(differences), max(MIN_SHRINKAGE, 2 * d / (2 * d + n)))


def fit_feature_weights(U: Array, links: Links) -> Array:
    """Minimize the smooth error over the logarithms of the feature weights."""
    squared_differences = links.compute_differences(U) ** 2
    penalty_coefficient = WEIGHT_PENALTY / len(squared_differences)

    def compute_loss_and_gradient(log_weights: Array) -> tuple[float, Array]:
        squared_weights = np.exp(2 * log_weights.clip(-20, 20))
        loss, distance_gradient = compute_smooth_error(squared_differences @ squared_weights, links)
        gradient = (
            2 * squared_weights * (distance_gradient @ squared_differences)
            + 2 * penalty_coefficient * log_weights
        )
        return loss + penalty_coefficient * float(log_weights @ log_weights), gradient

    return np.asarray(
        np.exp(minimize_lbfgs(compute_loss_and_gradient, np.zeros(U.shape[1]), N_STEPS)[0])
    )


def infer_classes(n_rows: int, links: Links) -> Array:
    """Return each row's connected component under the near links, or -1 if that is not a class.

    If rows recur, the components recover the classes from which the links were sampled. A component
    is not a class if it is small or contains a far link, which happens if links are mislabeled or
    matching is not transitive.
    """
    near_edges = links.endpoints[links.is_near]
    graph = coo_array((np.ones(len(near_edges)), near_edges.T), (n_rows, n_rows))
    component_labels = connected_components(graph, directed=False)[1]
    first_components, second_components = component_labels[links.endpoints[~links.is_near]].T
    is_class = np.bincount(component_labels) >= MIN_COMPONENT_SIZE
    is_class[first_components[first_components == second_components]] = False
    return np.where(is_class[component_labels], component_labels, -1)


def has_component_classes(U: Array, links: Links) -> bool:
    """Return whether most rows have an inferred class, and U is narrow enough for a full metric."""
    classes = infer_classes(len(U), links)
    return bool(U.shape[1] <= MAX_FULL_METRIC_COLUMNS and np.mean(classes >= 0) > 0.5)


def fit_from_components(U: Array, links: Links) -> Array:
    """Return the mean of the supervised initializers' metrics for the inferred classes."""
    classes = infer_classes(len(U), links)
    rows = np.flatnonzero(classes >= 0)
    if len(np.unique(classes[rows])) < 2:
        return fit_identity(U, links)
    target, _ = ClassificationTarget.from_labels(classes[rows])
    sample_rows = target.sample(MAX_COMPONENT_ROWS, np.random.default_rng(0))
    U_sample, target = U[rows[sample_rows]], target.take(sample_rows)
    initializers = get_default_initializers(target, MetricForm())
    del initializers["identity"]
    return InitialMetrics.fit(
        U_sample, target, initializers, MetricForm(), fit_warps=False
    ).compute_mean_metric()


def compute_normalized_root(L: Array, U: Array) -> Array:
    """Return the symmetric L of the same metric, scaled to give the rows a variance of 1."""
    metric_root = to_matrix(np.abs(L)) if L.ndim == 1 else compute_matrix_power(L.T @ L, 0.5)
    return normalize_variance(metric_root, U)
