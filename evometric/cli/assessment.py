"""Prints the held-out errors that `evometric fit` reports."""

import pandas as pd

from evometric.cli.terminal import print_result, print_table
from evometric.data.method_comparison import find_competitive_methods
from evometric.estimators.tables.model import TableModel

MAX_RECALL_COLUMNS = 3  # The recalls of the rarest classes are printed.
BASELINE_LABELS = {
    "constant": "a constant prediction",
    "Euclidean kNN": "Euclidean kNN with a tuned k",
}


def print_assessments(model: TableModel) -> None:
    """Print each table of errors under a title that names the rows to which it applies."""
    later_assessment = model.later_assessment_
    if model.group_name_:
        title = f"For rows of a new {model.group_name_}"
    elif later_assessment is None:
        title = "For new rows from the same distribution"
    else:
        title = "For new rows of the same period"
    print_result(f"\n{title} (cross-validated):")
    _print_assessment(model.assessment_, model.balanced)
    print_result(f"On these rows, {_format_comparison(model.assessment_)}.")
    if later_assessment is not None:
        group_note = f" of a new or existing {model.group_name_}" if model.group_name_ else ""
        method = f"the latest by {model.time_}, predicted from the earlier"
        print_result(f"\nFor later rows{group_note} ({method}):")
        _print_assessment(later_assessment, model.balanced)
        print_result(f"On later rows, {_format_comparison(later_assessment)}.")
    elif model.time_:
        print_result(
            f"The time column {model.time_} has too few rows or distinct values to hold out the "
            "latest rows."
        )
    print_result("\nLearning helped." if model.helped_ else "\nLearning did not clearly help.")


def _format_comparison(assessment: pd.DataFrame) -> str:
    baseline_labels = [BASELINE_LABELS[method] for method in find_competitive_methods(assessment)]
    if not baseline_labels:
        return f"the committee's error is below that of {' and '.join(BASELINE_LABELS.values())}"
    return f"the committee's error is not clearly below that of {' or '.join(baseline_labels)}"


def _print_assessment(assessment: pd.DataFrame, balanced: bool) -> None:
    if "rmse" in assessment:
        rmse_low, rmse_high = (
            (assessment[bound_name] ** 0.5).map(_format_number) for bound_name in ("low", "high")
        )
        columns = {
            "RMSE": assessment["rmse"].map(_format_number),
            "95% interval": rmse_low + " to " + rmse_high,
            "MAE": assessment["mae"].map(_format_number),
        }
    else:
        percentages = assessment.map("{:.1%}".format)
        columns = {
            "balanced error" if balanced else "error": percentages["error"],
            "95% interval": percentages["low"] + " to " + percentages["high"],
        }
        if "auc" in assessment:
            columns["AUC"] = assessment["auc"].map("{:.2f}".format)
            columns |= dict(percentages.filter(regex="^recall of ").iloc[:, :MAX_RECALL_COLUMNS])
    print_table(("", *columns), zip(assessment.index, *columns.values(), strict=True))


def _format_number(value: float) -> str:
    """Format with 4 significant digits, or as an integer from 1,000 to 1e12."""
    return f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:.4g}"
