"""Estimates a table predictor's error against baselines, and its column importances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from evometric.arrays import Array
from evometric.caching import cached_property
from evometric.data.groups import compute_groups, get_groups
from evometric.data.linear_algebra import to_matrix
from evometric.data.method_comparison import compare_methods
from evometric.data.splits import assign_folds, select_latest_rows
from evometric.data.tables.encoder import Encoder
from evometric.data.target import ClassificationTarget, Target
from evometric.estimators.tables.prediction_intervals import Drift
from evometric.estimators.tuned_knn import predict_tuned_knn
from evometric.exceptions import DataError
from evometric.learning.ensemble.model import Ensemble

MAX_VALIDATION_ROWS = 20_000  # A sample of this size gives a sufficiently narrow interval.
METHODS = ("constant", "Euclidean kNN", "committee")
LATEST_FRACTION = 0.25
MIN_TRAIN_ROWS = 4
MIN_LATEST_ROWS = 10


def get_fold_count(n_rows: int) -> int:
    # A large table needs fewer folds, because two thirds of its rows suffice for training.
    return 5 if n_rows <= 2000 else 3


@dataclass(frozen=True)
class CrossValidator:
    """Evaluates a predictor on held-out rows. `report_progress` is called after each fit."""

    features: pd.DataFrame
    target: Target
    labels: Sequence[object]  # The class labels. Unused for regression.
    predictor: Any
    time_columns: Sequence[str]
    report_progress: Callable[[], object]

    def evaluate_folds(self, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the methods' cross-validated scores, and the column importances."""
        grouped_target = replace(self.target, groups=self._groups)
        folds = assign_folds(grouped_target, get_fold_count(len(grouped_target)), rng)
        held_out_masks = [folds == fold for fold in np.unique(folds)]
        if not all(map(self._has_min_train_rows, held_out_masks)):
            raise DataError(
                f"{len(folds)} rows are too few for cross-validation: each training split requires "
                f"{MIN_TRAIN_ROWS} rows and two distinct targets. Add rows or groups."
            )
        fold_outputs, importances, _ = zip(
            *map(self._predict_held_out, held_out_masks), strict=True
        )
        rows = np.concatenate([np.flatnonzero(is_held_out) for is_held_out in held_out_masks])
        scores = self._compare_methods(np.concatenate(fold_outputs, axis=1), rows, [self._groups])
        return scores, _summarize_importances(
            pd.DataFrame(importances, columns=self.features.columns).fillna(0.0)
        )

    def evaluate_latest_rows(self, times: Array) -> tuple[pd.DataFrame | None, Drift | None]:
        """Return the scores on the latest rows after training on the earlier ones, and their drift.

        Both are None if there are too few rows. The drift is None for classification.
        """
        is_latest = select_latest_rows(times, LATEST_FRACTION)
        if np.count_nonzero(is_latest) < MIN_LATEST_ROWS or not self._has_min_train_rows(is_latest):
            self.report_progress()
            return None, None
        outputs, _, (predictor, Q) = self._predict_held_out(is_latest)
        scores = self._compare_methods(outputs, np.flatnonzero(is_latest), [self._groups, times])
        if isinstance(self.target, ClassificationTarget):
            return scores, None
        horizon = float(times[is_latest].mean() - np.nanmax(times[~is_latest]))
        return scores, Drift.fit(
            predictor.get_batch_predictor(), Q, self.target.values[is_latest], horizon
        )

    @cached_property
    def _groups(self) -> Array:
        return compute_groups(self.features, self.target.groups)

    def _has_min_train_rows(self, is_held_out: Array) -> bool:
        y_train = self.target.values[~is_held_out]
        return len(y_train) >= MIN_TRAIN_ROWS and len(np.unique(y_train)) > 1

    def _predict_held_out(
        self, is_held_out: Array
    ) -> tuple[Array, dict[str, float], tuple[Any, Array]]:
        """Return the METHODS' outputs, the column importances, and the predictor and queries."""
        train_target = self.target.take(np.flatnonzero(~is_held_out))
        encoder = Encoder.fit(self.features[~is_held_out], train_target, self.time_columns)
        X = encoder.transform_training_rows(self.features[~is_held_out], train_target)
        Q, _ = encoder.transform(self.features[is_held_out])
        predictor = clone(self.predictor).fit(
            X, train_target.values, get_groups(train_target), train_target.sample_weights
        )
        constant_outputs = np.tile(train_target.mean_output, (len(Q), 1))
        if isinstance(train_target, ClassificationTarget):
            # Class frequencies differ by fold, and AUC would treat that variation as a ranking.
            constant_outputs = np.eye(constant_outputs.shape[1])[constant_outputs.argmax(axis=1)]
        # The classifier has only its training split's classes, in the order of `labels_`.
        ensemble_outputs = np.zeros_like(constant_outputs)
        ensemble_outputs[
            :, predictor.labels_ if isinstance(train_target, ClassificationTarget) else [0]
        ] = predictor.model_.compute_outputs(Q)
        self.report_progress()
        outputs = np.array(
            [constant_outputs, predict_tuned_knn(X, train_target, Q), ensemble_outputs]
        )
        return outputs, _compute_importances(predictor.model_, X, encoder), (predictor, Q)

    def _compare_methods(
        self, outputs: Array, rows: Array, clusterings: list[Array]
    ) -> pd.DataFrame:
        outputs_by_method = dict(zip(METHODS, outputs, strict=True))
        row_clusterings = [clustering[rows] for clustering in clusterings]
        return compare_methods(
            outputs_by_method, self.target.take(rows), self.labels, row_clusterings
        )


def _compute_importances(ensemble: Ensemble, X: Array, encoder: Encoder) -> dict[str, float]:
    """Return each column's fraction of the variance in the members' spaces, varied alone."""
    column_offsets = encoder.offsets[1:]
    covariances = [np.cov(U, rowvar=False) for U in np.hsplit(ensemble.scaling(X), column_offsets)]
    importances = np.zeros(len(covariances))
    for member, weight in zip(ensemble.members, ensemble.weights, strict=True):
        L = to_matrix(member.L)
        column_blocks = np.hsplit(
            L if ensemble.basis is None else L @ ensemble.basis, column_offsets
        )
        variances = np.array(
            [(C * (A.T @ A)).sum() for C, A in zip(covariances, column_blocks, strict=True)]
        )
        importances += weight * variances / (variances.sum() or 1.0)
    return dict(zip(encoder.levels, importances, strict=True))


def _summarize_importances(importances: pd.DataFrame) -> pd.DataFrame:
    importance = pd.DataFrame(
        {
            "importance": importances.mean(),
            "lowest": importances.min(),
            "highest": importances.max(),
        }
    )
    importance = importance.sort_values("importance", ascending=False, kind="stable")
    return importance.rename_axis("column").reset_index()
