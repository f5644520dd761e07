"""The `init` parameter: the user's initial metrics for an evolution."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from evometric.arrays import Array
from evometric.data.linear_algebra import compute_principal_axes, is_matrix
from evometric.data.scaling import AffineScaler, Scaler
from evometric.data.target import ClassificationTarget, Target
from evometric.exceptions import ParameterError
from evometric.fingerprint import compute_fingerprint
from evometric.learning.initialization import initializers
from evometric.learning.initialization.initializers import Initializer
from evometric.suggestions import format_suggestion

INIT_NAMES = ("identity", "pca", "lda", "lmnn", "nca")
CLASSIFICATION_ONLY_NAMES = ("lmnn", "nca")
NCA_SAMPLE_SIZE = 2000  # NCA allocates a matrix of all pairs, so it is fitted to a sample.
N_PROBE_ROWS = 20  # Training rows on which a transformer is tested for linearity.


def parse_init(init: Any) -> list[Any]:
    """Return `init` as a validated list of names, matrices and transformers."""
    if init is None:
        return []
    is_list = isinstance(init, list | tuple) and not is_matrix(init)
    return [_validate_initial_metric(metric) for metric in (init if is_list else [init])]


def _validate_initial_metric(metric: Any) -> Any:
    if isinstance(metric, str):
        if metric.lower() not in INIT_NAMES:
            raise ParameterError(
                f"unknown initial metric {metric!r}. {format_suggestion(metric, INIT_NAMES)}"
            )
        return metric.lower()
    if hasattr(metric, "fit") and hasattr(metric, "transform"):
        return metric
    if not is_matrix(metric):
        raise ParameterError(
            'init must contain names, matrices or transformers, as in ["lda", PCA(5)], got type '
            f"{type(metric).__name__}."
        )
    L = np.asarray(metric, float)
    if not np.isfinite(L).all() or not L.any():
        raise ParameterError(
            "a matrix in init must be finite, and have a nonzero entry, got a maximum absolute "
            f"value of {np.abs(L).max(initial=0):g}."
        )
    return L


def describe_initial_metric(metric: Any) -> Any:
    """Return a string or nested list that identifies an item of `parse_init`'s result."""
    if isinstance(metric, np.ndarray):
        return metric.tolist()
    return repr(metric) if isinstance(metric, str) else compute_fingerprint(clone(metric))


def build_custom_initializers(
    init: list[Any],
    scaler: Scaler,
    target: Target,
    n_components: int | None = None,
) -> dict[str, Initializer]:
    """Convert each item of `parse_init`'s result to a fit function or a matrix for scaled rows."""
    custom_initializers: dict[str, Initializer] = {}
    for index, metric in enumerate(init):
        name = f"{initializers.CUSTOM_PREFIX} {index}"
        if isinstance(metric, np.ndarray):
            assert isinstance(scaler, AffineScaler)  # A cosine search accepts no `init`.
            custom_initializers[name] = _to_scaled_space(metric, scaler)
        elif isinstance(metric, str):
            custom_initializers[name] = _get_named_initializer(metric, target, n_components)
        else:
            custom_initializers[name] = partial(_fit_linear_map, metric)
    return custom_initializers


def _to_scaled_space(L: Array, scaler: AffineScaler) -> Array:
    if L.shape[1] != len(scaler.center):
        raise ParameterError(
            "A matrix in init, or the previous components_ under warm_start, must have a column "
            f"for each of the {len(scaler.center)} columns of X, got shape {L.shape}."
        )
    # The scale of L does not affect the neighbors, so it is normalized before and after.
    L = scaler.to_scaled_space(L / np.abs(L).max())
    return np.asarray(L / (np.abs(L).max() or 1.0))


def _get_named_initializer(name: str, target: Target, n_components: int | None) -> Initializer:
    if name in CLASSIFICATION_ONLY_NAMES and not isinstance(target, ClassificationTarget):
        raise ParameterError(
            f'init="{name}" requires a classification target. For regression, use "lda" or "pca".'
        )
    initializers_by_name: dict[str, Initializer] = {
        "identity": initializers.fit_identity,
        "pca": lambda U, target: compute_principal_axes(U, n_components or U.shape[1]),
        "lda": initializers.fit_discriminant,
        "lmnn": initializers.fit_truncated_lmnn,
        "nca": partial(_fit_nca, n_components),
    }
    return initializers_by_name[name]


def _fit_nca(n_components: int | None, U: Array, target: Target) -> Array:
    from sklearn.neighbors import NeighborhoodComponentsAnalysis

    indices = target.sample(NCA_SAMPLE_SIZE, np.random.default_rng(0))
    nca = NeighborhoodComponentsAnalysis(n_components)
    return _fit_linear_map(nca, U[indices], target.take(indices))


def _fit_linear_map(transformer: Any, U: Array, target: Target) -> Array:
    """Fit a clone of `transformer`, and recover its matrix by transforming the unit vectors."""
    fitted_transformer = set_default_seed(clone(transformer), 0).fit(U.copy(), target.values)
    n_features = U.shape[1]
    probe_rows = U[:N_PROBE_ROWS]
    inputs = np.vstack([np.zeros(n_features), np.eye(n_features), probe_rows])
    outputs = np.asarray(fitted_transformer.transform(inputs), float)
    offset, unit_outputs, probe_outputs = np.split(outputs, [1, n_features + 1])
    L = (unit_outputs - offset).T
    if not np.allclose(probe_outputs - offset, probe_rows @ L.T, atol=1e-3 * np.abs(outputs).max()):
        raise ParameterError(
            f"init requires linear transformers, but {transformer!r} is nonlinear. Remove it from "
            "init."
        )
    return np.asarray(L)


def set_default_seed(estimator: Any, seed: int) -> Any:
    """Set each `random_state` that is None to `seed`, in place, so that a fit is reproducible."""
    unseeded_parameters = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded_parameters, seed))
