"""Paired comparison of several methods' predictions for the same held-out rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from evometric.arrays import Array
from evometric.data.confidence_intervals import compute_margin, estimate_error
from evometric.data.target import ClassificationTarget, Target

MIN_IMBALANCE_RATIO = 2  # Largest over smallest class size at which AUC and recalls are reported.


def compare_methods(
    outputs_by_method: Mapping[str, Array],
    target: Target,
    labels: Sequence[object],
    clusterings: Sequence[Array],
) -> pd.DataFrame:
    """Return a table with one row for each method.

    The columns are `error` with its interval, `behind` (the error minus the last method's), and
    that difference's `margin`. Regression adds `rmse` and `mae`. Imbalanced classification adds
    `auc` and each label's recall, because a low error can hide a rare class with zero recall.
    """
    *_, reference_outputs = outputs_by_method.values()
    reference_losses = target.compute_losses(reference_outputs)
    rows = {}
    for method, outputs in outputs_by_method.items():
        losses = target.compute_losses(outputs)
        loss_differences = losses - reference_losses
        rows[method] = {
            **estimate_error(losses, target, clusterings)._asdict(),
            "behind": target.compute_weighted_mean(loss_differences),
            "margin": compute_margin(loss_differences, target, clusterings),
            **(
                _compute_imbalance_scores(outputs, target, labels)
                if isinstance(target, ClassificationTarget)
                else _compute_regression_scores(losses, target)
            ),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")


def find_competitive_methods(comparison: pd.DataFrame) -> list[str]:
    """Return the methods that are not significantly worse than the last one."""
    baseline_scores = comparison.iloc[:-1]
    return list(baseline_scores.index[baseline_scores["behind"] <= baseline_scores["margin"]])


def _compute_regression_scores(losses: Array, target: Target) -> dict[str, float]:
    return {
        "rmse": target.compute_weighted_mean(losses) ** 0.5,
        "mae": target.compute_weighted_mean(np.sqrt(losses)),
    }


def _compute_imbalance_scores(
    outputs: Array, target: Target, labels: Sequence[object]
) -> dict[str, float]:
    class_codes, class_counts = np.unique(target.values, return_counts=True)
    if class_counts.max() < MIN_IMBALANCE_RATIO * class_counts.min():
        return {}
    is_correct = 1 - target.compute_losses(outputs)
    weights = target.sample_weights
    aucs, recalls = [], {}
    for class_code in class_codes[np.argsort(class_counts, kind="stable")]:
        is_member = target.values == class_code
        # Rounding removes the vote's tie-breaking offsets, which must not affect the ranking.
        aucs.append(
            roc_auc_score(is_member, outputs[:, class_code].round(6), sample_weight=weights)
        )
        recalls[f"recall of {labels[class_code]}"] = np.average(
            is_correct, weights=weights * is_member
        )
    return {"auc": float(np.mean(aucs)), **recalls}
