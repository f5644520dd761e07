"""Compares a `TableModel`'s error estimates and prediction intervals with results on new rows.

The sibling directory `tables` of DATA holds NAME_train.csv.gz and NAME_new.csv.gz for each table.
"""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import main, print_table
from joblib import Parallel, delayed
from sklearn.metrics import log_loss

from evometric import TableModel

CLASSIFICATION_TARGETS = {"panel": "union", "loans": "Class", "churn": "churn", "visits": "died"}
REGRESSION_TARGETS = {
    "ames": "price",
    "housing": "median",
    "transit": "ridership",
    "demand": "megawatts",
}
N_NOISE_TABLES = 100


def _load_split(arguments, name, target):
    """Yield X, y, X_new and y_new."""
    directory = arguments.data.with_name("tables")
    for suffix in ("train", "new"):
        table = pd.read_csv(directory / f"{name}_{suffix}.csv.gz").dropna(subset=target)
        yield table.drop(columns=target)
        yield table[target].to_numpy()


def _predict_catboost_probabilities(model, X, y, X_new):
    """Fit CatBoost on the feature columns of `model`, which exclude id columns."""
    encoder = model.reader_.encoder
    columns = [name for name in encoder.levels if name not in encoder.date_columns]
    categorical_columns = [name for name in columns if X[name].dtype.kind not in "if"]
    X, X_new = (
        frame[columns].fillna(dict.fromkeys(categorical_columns, "")) for frame in (X, X_new)
    )
    peer_classifier = CatBoostClassifier(
        cat_features=categorical_columns, verbose=0, allow_writing_files=False
    )
    return peer_classifier.fit(X, y).predict_proba(X_new)


def benchmark_classification(arguments):
    """The estimated error and the error on new rows, in percent, and the log loss on new rows."""
    rows = {}
    for name, target in CLASSIFICATION_TARGETS.items():
        X, y, X_new, y_new = _load_split(arguments, name, target)
        model = TableModel().fit(X, y)
        predictions = model.predict(X_new)
        error_estimate = 100 * model.assessment_.loc["committee"]
        loss = log_loss(y_new, predictions.filter(regex="^p_"))
        peer_loss = log_loss(y_new, _predict_catboost_probabilities(model, X, y, X_new))
        rows[name] = {
            "stated": f"{error_estimate['low']:.1f} to {error_estimate['high']:.1f}",
            "on new rows": 100 * np.mean(predictions["prediction"] != y_new),
            "helped": "yes" if model.helped_ else "no",
            "log loss": loss,
            "CatBoost's": peer_loss,
            "ratio": loss / peer_loss,
        }
    print_table(rows, ["ratio"])


def benchmark_regression(arguments):
    """The estimated RMSE, the RMSE on new rows, and the coverage of 90% prediction intervals."""
    rows = {}
    for name, target in REGRESSION_TARGETS.items():
        X, y, X_new, y_new = _load_split(arguments, name, target)
        model = TableModel().fit(X, y)
        predictions = model.predict(X_new)
        assessment = model.later_assessment_ if model.time_ else model.assessment_
        rmse_lower_bound, rmse_upper_bound = np.sqrt(assessment.loc["committee", ["low", "high"]])
        is_missing = np.random.default_rng(0).random(X_new.shape) < 0.5
        rows[name] = {
            "stated": f"{rmse_lower_bound:,.5g} to {rmse_upper_bound:,.5g}",
            "on new rows": np.sqrt(np.mean((predictions["prediction"] - y_new) ** 2)),
            "coverage, %": _compute_coverage(model, X_new, y_new),
            "half missing": _compute_coverage(model, X_new.mask(is_missing), y_new),
            "all missing": _compute_coverage(model, X_new.mask(is_missing | True), y_new),
        }
    print_table(rows)


def _compute_coverage(model, X, y_true):
    predictions = model.predict(X, interval=0.9)
    return 100 * np.mean((predictions["low"] <= y_true) & (y_true <= predictions["high"]))


def _is_false_positive(seed):
    rng = np.random.default_rng(seed)
    n_samples = rng.integers(60, 250)
    frame = pd.DataFrame(rng.normal(size=(n_samples, rng.integers(2, 15))))
    frame["category"] = rng.choice(list("abc"), n_samples)
    targets = [
        rng.normal(size=n_samples),
        rng.integers(2, size=n_samples),
        rng.random(n_samples) < 0.2,
        rng.integers(4, size=n_samples),
    ]
    return TableModel(random_state=seed).fit(frame, targets[seed % 4]).helped_


def benchmark_false_positives(arguments):
    """How often `helped_` is true when the target is independent of the features."""
    results = Parallel(-1)(delayed(_is_false_positive)(seed) for seed in range(N_NOISE_TABLES))
    print_table({"noise": {"tables": len(results), "helped": sum(results)}})


PARTS = {
    "classes": benchmark_classification,
    "numbers": benchmark_regression,
    "noise": benchmark_false_positives,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
