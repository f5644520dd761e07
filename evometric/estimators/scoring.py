"""`loo_error` and `retrieval_scores`: the objectives of evolution, for any metric."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt
from sklearn.utils.validation import check_array, check_X_y

from evometric.arrays import Array
from evometric.data.task import Task
from evometric.estimators.docstrings import expand_docstring
from evometric.estimators.parameters import MinkowskiOrder, validate_arguments
from evometric.estimators.validation import (
    KERNEL_ARRAY_OPTIONS,
    check_class_labels,
    check_neighbor_count,
    convert_validation_errors,
    get_declared_task,
    make_classification_target,
    make_target,
    select_training_rows,
    to_numpy,
)
from evometric.exceptions import DataError
from evometric.kernels import threads
from evometric.learning.cosine.cosine_map import project_to_sphere
from evometric.learning.objectives.leave_one_out import LeaveOneOut
from evometric.learning.objectives.retrieval import RetrievalEvaluator


@expand_docstring
def loo_error(
    X: Any,
    y: Any,
    transforms: Any,
    n_neighbors: PositiveInt = 3,
    *,
    p: MinkowskiOrder = 2.0,
    task: Task | None = None,
    balanced: bool = False,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> Array:
    """Compute the exact kNN leave-one-out error under each of several metrics.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Numeric rows. They are not scaled.
    $y
    transforms : array-like of shape (n_metrics, n_components, n_features)
        The matrix L of each metric, or a single matrix.
    n_neighbors : int, default=3
        The k of the kNN error.
    $p $task $balanced $groups $sample_weight $n_jobs

    Returns
    -------
    errors : ndarray of shape (n_metrics,)
        Error rates, or for regression mean squared errors.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> loo_error(X, y, np.eye(4)).round(2)
    array([0.04])
    """
    n_neighbors, p, task, balanced, n_jobs = validate_arguments(
        loo_error,
        {"n_neighbors": n_neighbors, "p": p, "task": task, "balanced": balanced, "n_jobs": n_jobs},
    ).values()
    task_name = get_declared_task(y, task)
    with convert_validation_errors():
        X, y = check_X_y(X, to_numpy(y), **KERNEL_ARRAY_OPTIONS)
        Ls = check_array(transforms, allow_nd=True, input_name="transforms", **KERNEL_ARRAY_OPTIONS)
    target = make_target(y, task_name, balanced, groups, sample_weight)
    X, target = select_training_rows(X, target, n_neighbors)
    Ls = Ls[None] if Ls.ndim == 2 else Ls
    if Ls.ndim != 3 or Ls.shape[2] != X.shape[1] or not Ls.size:
        raise DataError(
            f"transforms must have shape (n_metrics, n_components, {X.shape[1]}), got {Ls.shape}."
        )
    loo_evaluator = LeaveOneOut(X, target, n_neighbors, p)
    with threads.limit_threads(n_jobs), threads.serial_blas:
        return np.array(threads.parallel_map(loo_evaluator.compute_error, Ls))


@expand_docstring
def retrieval_scores(
    X: Any,
    y: Any,
    n_neighbors: PositiveInt = 3,
    *,
    distance: Literal["euclidean", "cosine"] = "euclidean",
    groups: Any = None,
    n_jobs: int | None = None,
) -> dict[str, float]:
    """Score how well each row, as a query, retrieves the other rows of its class.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Vectors, such as the output of `transform`.
    $class_labels
        The only row of a class is not used as a query.
    n_neighbors : int, default=3
        The k of "precision_at_k".
    distance : {"euclidean", "cosine"}, default="euclidean"
        Distance by which rows are ranked. For L2-normalized rows, both rankings are equal.
    groups : array-like of shape (n_samples,) or None, default=None
        Group label of each row. A query does not retrieve the rows of its group.
    $n_jobs

    Returns
    -------
    scores : dict
        "precision_at_k" is the fraction of a query's k nearest rows that have its class.
        "map_at_r" is the mean average precision over the first R ranks, where R is the number of
        relevant rows. The maximum of both is 1.

    Examples
    --------
    >>> retrieval_scores([[0], [1], [5], [3]], ["a", "a", "b", "b"], n_neighbors=1)
    {'precision_at_k': 0.75, 'map_at_r': 0.75}
    """
    arguments = {"n_neighbors": n_neighbors, "distance": distance, "n_jobs": n_jobs}
    n_neighbors, distance, n_jobs = validate_arguments(retrieval_scores, arguments).values()
    with convert_validation_errors():
        X, y = check_X_y(X, to_numpy(y), **KERNEL_ARRAY_OPTIONS)
    check_class_labels(y)
    target, _ = make_classification_target(y, groups=groups)
    check_neighbor_count(n_neighbors, target)
    Z = project_to_sphere(X) if distance == "cosine" else X
    with threads.limit_threads(n_jobs):
        scores = RetrievalEvaluator(target, n_neighbors).compute_scores(Z)
    return {"precision_at_k": scores.precision_at_k, "map_at_r": scores.map_at_r}
