"""Compares `ParetoMetric` with standard feature selection, on datasets of 16 or more columns."""

from itertools import islice

import numpy as np
import pandas as pd
from harness import (
    ERROR_OFFSET,
    compute_knn_error,
    generate_splits,
    list_datasets,
    load_dataset,
    main,
    print_table,
    time_call,
)
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from evometric import ParetoMetric

FEATURE_COUNTS = range(2, 9)
N_SPLITS = 3


def _list_wide_datasets(arguments):
    dataset_names = list_datasets(arguments, arguments.data)
    return [name for name in dataset_names if load_dataset(arguments.data, name)[0].shape[1] >= 16]


def _standardize_split(split):
    scaler = StandardScaler().fit(split.X)
    return scaler.transform(split.X), split.y, scaler.transform(split.X_test), split.y_test


def _select_columns_forward(X, y):
    """Return the columns in selection order, which `SequentialFeatureSelector` does not expose."""
    selected_columns = []

    def score_column(column):
        columns = sorted([*selected_columns, column])
        return cross_val_score(KNeighborsClassifier(3), X[:, columns], y).mean()

    while len(selected_columns) < max(FEATURE_COUNTS):
        selected_columns.append(
            max((j for j in range(X.shape[1]) if j not in selected_columns), key=score_column)
        )
    return selected_columns


def _evaluate_selectors(name, split):
    X, y, *_ = split_data = _standardize_split(split)
    pareto_metric = ParetoMetric().fit(X, y)
    forward_order = _select_columns_forward(X, y)
    forest = RandomForestClassifier(200, random_state=0).fit(X, y)
    forest_order = np.argsort(-forest.feature_importances_)
    identity_matrix = np.eye(X.shape[1])
    return [
        {
            "dataset": name,
            "features": n_features,
            "front": compute_knn_error(
                pareto_metric.choose(n_features=n_features).components_, *split_data
            ),
            "forward": compute_knn_error(identity_matrix[forward_order[:n_features]], *split_data),
            "forest": compute_knn_error(identity_matrix[forest_order[:n_features]], *split_data),
        }
        for n_features in FEATURE_COUNTS
    ]


def benchmark_selection_error(arguments):
    """3-NN test error with 2 to 8 features, as a ratio to each peer's."""
    jobs = [
        delayed(_evaluate_selectors)(name, split)
        for name in _list_wide_datasets(arguments)
        for split in islice(generate_splits(arguments.data, name), N_SPLITS)
    ]
    errors = pd.DataFrame([row for rows in Parallel(-1)(jobs) for row in rows])
    log_errors = np.log(errors.groupby(["dataset", "features"]).mean() + ERROR_OFFSET)
    log_ratios = log_errors[["forward", "forest"]].rsub(log_errors["front"], axis=0)
    for index_level in ("dataset", "features"):
        error_ratios = np.exp(log_ratios.groupby(index_level).mean()).add_prefix("to ")
        print_table(error_ratios.to_dict("index"), list(error_ratios), ".2f")


def benchmark_selection_time(arguments):
    """Seconds to fit a Pareto front, and for scikit-learn's forward selection of 8 features."""
    rows = {}
    for name in _list_wide_datasets(arguments):
        X, y, *_ = _standardize_split(next(generate_splits(arguments.data, name)))
        peer_selector = SequentialFeatureSelector(
            KNeighborsClassifier(3), n_features_to_select=max(FEATURE_COUNTS)
        )
        # The first fit loads the kernels, so it is repeated.
        fit_seconds = time_call(lambda: ParetoMetric().fit(X, y), 1 if rows else 2)
        peer_seconds = time_call(lambda: peer_selector.fit(X, y), 1)
        rows[name] = {
            "front, s": fit_seconds,
            "forward, s": peer_seconds,
            "ratio": peer_seconds / fit_seconds,
        }
    print_table(rows, ["ratio"], ".2f")


PARTS = {"features": benchmark_selection_error, "time": benchmark_selection_time}

if __name__ == "__main__":
    main(__doc__, PARTS)
