"""`PairMetric` and `TripletMetric`: metrics evolved from constraints instead of labels."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_is_fitted

from evometric.arrays import Array
from evometric.data.scaling import ColumnScaler
from evometric.estimators.docstrings import expand_docstring
from evometric.estimators.evolutionary import SingleObjectiveEstimator
from evometric.estimators.linear import LinearMetric
from evometric.estimators.parameters import (
    Count,
    NonNegative,
    NotStored,
    PopulationSize,
    validate_arguments,
)
from evometric.estimators.validation import check_component_count, convert_validation_errors
from evometric.evolution.loop import Callback, State
from evometric.exceptions import DataError, ParameterError
from evometric.learning.constraints.constraint_search import ConstraintProblem
from evometric.learning.constraints.links import Links
from evometric.learning.constraints.threshold import find_best_threshold
from evometric.neighbors.duplicates import factorize_rows


@dataclass(repr=False, eq=False)
class _ConstraintMetric(LinearMetric, SingleObjectiveEstimator):
    """A linear metric that is evolved from pairs or triplets."""

    n_components: PositiveInt | None = None
    _: KW_ONLY
    standardize: bool = True
    preprocessor: Any = None
    population_size: PopulationSize = 16
    n_generations: Count = 15
    n_elites: Count = 1

    @expand_docstring
    def pair_score(self, pairs: Any) -> Array:
        """Compute the similarity of each pair.

        Parameters
        ----------
        $pairs

        Returns
        -------
        scores : ndarray of shape (n_pairs,)
            The negative of `pair_distance`.
        """
        return -self.pair_distance(pairs)

    def _validate_tuples(
        self, tuples: Any, name: str, tuple_size: int, n_features: int | None
    ) -> Array:
        return super()._validate_tuples(self._resolve_ids(tuples, 2), name, tuple_size, n_features)

    def _validate_rows(self, X: Any) -> Array:
        return super()._validate_rows(self._resolve_ids(X, 1))

    def _resolve_ids(self, rows_or_ids: Any, id_ndim: int) -> Any:
        """Apply the preprocessor if the input has `id_ndim` dimensions, and so consists of ids."""
        if self.preprocessor is None:
            return rows_or_ids
        with convert_validation_errors():
            has_ids = np.ndim(rows_or_ids) == id_ndim
        return _look_up_rows(np.asarray(rows_or_ids), self.preprocessor) if has_ids else rows_or_ids

    def _factorize_tuples(self, tuples: Array) -> tuple[Array, Array]:
        """Return the distinct rows of `tuples`, and the tuples as indices into those rows."""
        self.n_features_in_ = tuples.shape[2]
        check_component_count(self.n_components, self.n_features_in_)
        rows = tuples.reshape(-1, self.n_features_in_)
        codes = factorize_rows(rows)
        return rows[np.unique(codes, return_index=True)[1]], codes.reshape(tuples.shape[:2])

    def _fit_metric(
        self, X: Array, links: Links, callback: Callback | None, resume: State | None
    ) -> tuple[Array, Array]:
        """Fit the metric. Return the held-out distances of some links, and their `is_near`."""
        run = self._prepare_run([X, links.endpoints, links.is_near], callback, resume)
        scaler = ColumnScaler.from_data(X, None, self.standardize)
        problem = ConstraintProblem(scaler(X), links, self.n_components, run.rng)
        result = self._evolve(problem, run, self.optimizer, scaler.to_input_space)
        self.components_ = scaler.to_input_space(problem.decode(result.best))
        return problem.compute_held_out_distances(result.best)


@expand_docstring
class PairMetric(_ConstraintMetric):
    """Evolves a linear metric from pairs that match or differ. Its input is as in metric-learn.

    Parameters
    ----------
    n_components : int or None, default=None
        Number of rows of L. None uses the number of columns of X.
    $standardize $preprocessor $evolution_parameters

    Attributes
    ----------
    $components_
    threshold_ : float
        Pairs within this distance are predicted to match. It maximizes the accuracy on the
        training pairs, each measured by a metric that was fitted without its rows. It is -1 if
        rejecting every pair is most accurate.
    $history_attributes

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> ids = np.random.default_rng(0).integers(len(X), size=(600, 2))
    >>> signs = np.where(y[ids[:, 0]] == y[ids[:, 1]], 1, -1)
    >>> metric = PairMetric().fit(X[ids[:400]], signs[:400])
    >>> bool((metric.predict(X[ids[400:]]) == signs[400:]).mean() > 0.85)
    True
    """

    @expand_docstring
    def fit(
        self, pairs: Any, y: Any, *, callback: Callback | None = None, resume: State | None = None
    ) -> Self:
        """Evolve the metric, and calibrate its threshold.

        Parameters
        ----------
        $pairs $signs $callback $resume

        $returns_self
        """
        with self._fit_context():
            pairs = self._validate_tuples(pairs, "pairs", 2, None)
            is_match = _parse_signs(y, len(pairs))
            X, row_indices = self._factorize_tuples(pairs)
            links = Links(row_indices, is_match, are_triplets=False)
            self.threshold_ = find_best_threshold(*self._fit_metric(X, links, callback, resume))
        return self

    @expand_docstring
    def decision_function(self, pairs: Any) -> Array:
        """Compute `pair_score`.

        Parameters
        ----------
        $pairs

        Returns
        -------
        scores : ndarray of shape (n_pairs,)
            At least `-threshold_` for the pairs that are predicted to match.
        """
        return self.pair_score(pairs)

    @expand_docstring
    def predict(self, pairs: Any) -> Array:
        """Predict whether each pair matches.

        Parameters
        ----------
        $pairs

        Returns
        -------
        y_pred : ndarray of shape (n_pairs,)
            1 for a pair within `threshold_`, and -1 otherwise.
        """
        return np.where(self.pair_distance(pairs) <= self.threshold_, 1, -1)

    @expand_docstring
    def score(self, pairs: Any, y: Any) -> float:
        """Compute the area under the ROC curve.

        Parameters
        ----------
        $pairs $signs

        Returns
        -------
        score : float
            ROC AUC, which does not depend on `threshold_`.
        """
        pair_scores = self.pair_score(pairs)
        return float(roc_auc_score(_parse_signs(y, len(pair_scores)), pair_scores))

    @expand_docstring
    def calibrate_threshold(self, pairs: Any, y: Any) -> Self:
        """Set `threshold_` to maximize the accuracy on pairs with, for example, another match rate.

        Parameters
        ----------
        $pairs $signs

        $returns_self
        """
        distances = self.pair_distance(pairs)
        self.threshold_ = find_best_threshold(distances, _parse_signs(y, len(distances)))
        return self

    @expand_docstring
    def set_threshold(self, threshold: NonNegative) -> Self:
        """Set `threshold_`.

        Parameters
        ----------
        threshold : float
            Pairs within this distance are predicted to match.

        $returns_self
        """
        check_is_fitted(self)
        arguments = validate_arguments(PairMetric.set_threshold, {"threshold": threshold})
        self.threshold_ = arguments["threshold"]
        return self


@expand_docstring
class TripletMetric(_ConstraintMetric):
    """Evolves a linear metric from triplets: an anchor, a nearer row, and a farther row.

    Parameters
    ----------
    n_components : int or None, default=None
        Number of rows of L. None uses the number of columns of X.
    $standardize $preprocessor $evolution_parameters

    Attributes
    ----------
    $components_ $history_attributes

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> triplets = rng.normal(size=(400, 3, 5))
    >>> triplets[:, 1, 0] = triplets[:, 0, 0] + rng.normal(0, 0.1, 400)  # Column 0 is informative.
    >>> TripletMetric().fit(triplets[:300]).score(triplets[300:]) > 0.8
    True
    """

    @expand_docstring
    def fit(
        self,
        triplets: Any,
        y: Any = None,
        *,
        callback: Callback | None = None,
        resume: State | None = None,
    ) -> Self:
        """Evolve the metric.

        Parameters
        ----------
        $triplets $ignored_y $callback $resume

        $returns_self
        """
        with self._fit_context():
            triplets = self._validate_tuples(triplets, "triplets", 3, None)
            X, row_indices = self._factorize_tuples(triplets)
            self._fit_metric(X, Links.from_triplets(row_indices), callback, resume)
        return self

    @expand_docstring
    def decision_function(self, triplets: Any) -> Array:
        """Compute the margin of each triplet.

        Parameters
        ----------
        $triplets

        Returns
        -------
        margins : ndarray of shape (n_triplets,)
            The anchor's distance to the third row minus its distance to the second row.
        """
        check_is_fitted(self)
        triplets = self._validate_tuples(triplets, "triplets", 3, self.n_features_in_)
        anchors, positives, negatives = triplets.transpose(1, 0, 2)
        return np.asarray(
            self._compute_distances(anchors, negatives)
            - self._compute_distances(anchors, positives)
        )

    @expand_docstring
    def predict(self, triplets: Any) -> Array:
        """Predict whether each anchor is nearer to the second row than to the third.

        Parameters
        ----------
        $triplets

        Returns
        -------
        y_pred : ndarray of shape (n_triplets,)
            1 where the second row is nearer, and -1 otherwise.
        """
        return np.where(self.decision_function(triplets) > 0, 1, -1)

    @expand_docstring
    def score(self, triplets: Any, y: Any = None) -> float:
        """Compute the triplet accuracy.

        Parameters
        ----------
        $triplets $ignored_y

        Returns
        -------
        score : float
            Fraction of the triplets whose second row is the nearer one.
        """
        return float(np.mean(self.predict(triplets) == 1))


def _look_up_rows(ids: Array, preprocessor: Any) -> Array:
    """Return the row of each id, in an array of shape (*ids.shape, n_features)."""
    if isinstance(preprocessor, NotStored):
        raise ParameterError(
            f"preprocessor was set to {preprocessor.description}, which a model file does not "
            "store. Set it again with set_params(preprocessor=...), or pass rows."
        )
    if callable(preprocessor):
        rows = np.asarray(preprocessor(ids.ravel()))
        if rows.ndim != 2 or len(rows) != ids.size:
            raise ParameterError(
                "preprocessor must return a dense array with a row for each id, got shape "
                f"{rows.shape} for {ids.size:,} ids."
            )
        return rows.reshape(*ids.shape, -1)
    if isinstance(preprocessor, pd.DataFrame) and not preprocessor.index.equals(
        pd.RangeIndex(len(preprocessor))
    ):
        raise ParameterError(
            "ids are zero-based row indices, but the DataFrame in preprocessor has a non-default "
            "index. Pass its to_numpy() or, for label-based indexing, a function: lambda ids: "
            "frame.loc[ids]."
        )
    rows = np.asarray(preprocessor)
    if rows.ndim != 2:
        raise ParameterError(
            "preprocessor must be a dense array of rows, or a function of ids, got "
            f"{type(preprocessor).__name__} with array shape {rows.shape}."
        )
    if ids.dtype.kind not in "iu" or not ((ids >= 0) & (ids < len(rows))).all():
        raise DataError(
            f"preprocessor has {len(rows):,} rows, so ids must be integers from 0 to "
            f"{len(rows) - 1}, got {np.array2string(ids.ravel(), threshold=8)}."
        )
    return np.asarray(rows[ids])


def _parse_signs(y: Any, n_pairs: int) -> Array:
    """Return a mask of the pairs that match."""
    signs = np.asarray(y)
    if signs.shape != (n_pairs,):
        raise DataError(
            f"y must have one sign for each of the {n_pairs:,} pairs, got shape {signs.shape}."
        )
    is_match = signs == 1
    if not (is_match | (signs == -1)).all():
        raise DataError(
            "y must be 1 where a pair matches and -1 where it differs, got "
            f"{signs[~is_match & (signs != -1)][0]}. For True and False, or 1 and 0, pass "
            "np.where(y, 1, -1)."
        )
    if is_match.all():
        raise DataError("All the pairs match (y=1). Add pairs with y=-1, such as random pairs.")
    if not is_match.any():
        raise DataError("All the pairs differ (y=-1). Add matching pairs, with y=1.")
    return np.asarray(is_match)
