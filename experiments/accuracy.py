"""Test error with default parameters, on the splits and with the scores that studies use.

30% of a dataset is held out, or more if over 3,000 training rows would remain. A dataset below
1,000 rows is split ten times, and a larger one twice.
"""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from harness import (
    ERROR_OFFSET,
    MNIST_SHAPE,
    compute_knn_error,
    generate_splits,
    list_datasets,
    load_dataset,
    load_letter,
    main,
    print_table,
    time_call,
)
from joblib import Parallel, delayed
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from evometric import LMNN, EvoKNNClassifier, EvoKNNRegressor, EvoMetric, MultiMetricLMNN
from evometric.data.splits import TrainTestSplit
from evometric.study.baselines import Baseline, BaselineSettings
from evometric.study.held_out import HeldOutEvaluator

N_NEIGHBORS = 3
MNIST_TRAIN_SIZE = 3500


def _evaluate_datasets(arguments, evaluate_split, task="classification"):
    """Return each dataset's mean of `evaluate_split(split)` over its splits, in percent."""
    directory = arguments.data if task == "classification" else arguments.data.with_name(task)
    jobs = [
        (name, split)
        for name in list_datasets(arguments, directory)
        for split in generate_splits(directory, name, task)
    ]
    rows = Parallel(-1)(delayed(evaluate_split)(split) for _, split in jobs)
    return 100 * pd.DataFrame(rows, [name for name, _ in jobs]).groupby(level=0).mean()


def _compute_test_error(split, L):
    return HeldOutEvaluator(split, N_NEIGHBORS).compute_error(L)


def _evaluate_baseline(split, name):
    estimator = Baseline.from_spec(name).fit(BaselineSettings(split.task, N_NEIGHBORS), split)
    held_out = HeldOutEvaluator(split, N_NEIGHBORS)
    return held_out.test_target.compute_error(held_out.compute_estimator_outputs(estimator))


def _fit_metric(split, **parameters):
    return EvoMetric(task=split.task, n_references=0, **parameters).fit(split.X, split.y)


def _evaluate_metric(split, **parameters):
    return _compute_test_error(split, _fit_metric(split, **parameters).components_)


def _evaluate_predictor(split, model):
    return 1 - model.fit(split.X, split.y).score(split.X_test, split.y_test)


def _evaluate_ensemble(split, **parameters):
    return _evaluate_predictor(split, EvoKNNClassifier(**parameters))


def _print_ratios(errors, methods, peers):
    """Print each method's error ratio to each peer, with its win and loss counts."""
    mean_logs = np.log(errors + ERROR_OFFSET).mean()

    def format_cell(method, peer):
        error_ratio = np.exp(mean_logs[method] - mean_logs[peer])
        error_differences = (errors[peer] - errors[method]).round(9)
        return (
            f"{error_ratio:.2f} ({(error_differences > 0).sum()}–{(error_differences < 0).sum()})"
        )

    print_table(
        {method: {f"to {peer}": format_cell(method, peer) for peer in peers} for method in methods}
    )


def _evaluate_classifiers(split):
    parameter_grid = {"C": [1, 10, 100], "gamma": np.array([0.3, 1, 3]) / split.X.shape[1]}
    baselines = ("euclidean", "lmnn", "nca", "tuned_knn")
    classifiers = {
        "forest": RandomForestClassifier(200, random_state=0),
        "tuned SVM": make_pipeline(StandardScaler(), GridSearchCV(SVC(), parameter_grid, cv=3)),
        "CatBoost": CatBoostClassifier(verbose=0, allow_writing_files=False, thread_count=1),
        "EvoKNNClassifier": EvoKNNClassifier(),
    }
    return {
        "EvoMetric": _evaluate_metric(split),
        **{name: _evaluate_baseline(split, name) for name in baselines},
        **{name: _evaluate_predictor(split, model) for name, model in classifiers.items()},
    }


def benchmark_classification(arguments):
    """Test error in percent; metrics are evaluated with 3-NN."""
    errors = _evaluate_datasets(arguments, _evaluate_classifiers)
    methods = ["EvoMetric", "EvoKNNClassifier"]
    peers = list(errors.columns.drop(methods))
    print_table(errors[methods + peers].to_dict("index"), float_format=".2f")
    _print_ratios(errors, methods, peers)


def _evaluate_islands(split):
    metric = _fit_metric(split, preset="islands")
    return {
        "islands": _compute_test_error(split, metric.components_),
        "no selection": _evaluate_metric(split, preset="islands", selection="random"),
        "classic": _evaluate_metric(split, preset="classic"),
        "lmnn": _evaluate_baseline(split, "lmnn"),
        "training": metric.loo_error_,
        "validation": metric.history_["validation"].iloc[-1],
    }


def benchmark_islands(arguments):
    """Test error in percent, after evolution from the identity."""
    errors = _evaluate_datasets(arguments, _evaluate_islands)
    peers = ["no selection", "classic", "lmnn"]
    print_table(errors[["islands", *peers]].to_dict("index"), float_format=".2f")
    _print_ratios(errors, ["islands"], peers)
    mean_errors = errors.mean().rename({"islands": "held-out"})[
        ["training", "validation", "held-out"]
    ]
    print_table({"islands": dict(mean_errors)}, float_format=".1f")


def _run_ablation(arguments, evaluate_model):
    """`evaluate_model(split, **parameters)` fits a model and returns its test error."""
    ablations = {"generation 0": {"n_generations": 0}, "no selection": {"selection": "random"}}

    def evaluate_variants(split):
        variants = {"default": {}, **ablations}
        return {name: evaluate_model(split, **parameters) for name, parameters in variants.items()}

    errors = _evaluate_datasets(arguments, evaluate_variants)
    print_table(errors.to_dict("index"), float_format=".2f")
    _print_ratios(errors, ["default"], list(ablations))


def benchmark_metric_ablation(arguments):
    """The gain from evolution over the default preset's initial metrics."""
    _run_ablation(arguments, _evaluate_metric)


def benchmark_ensemble_ablation(arguments):
    """The gain from evolution over the ensemble's initial population."""
    _run_ablation(arguments, _evaluate_ensemble)


def _evaluate_regressors(split):
    target_variance = split.y_test.var()
    return {
        "EvoKNNRegressor": _evaluate_predictor(split, EvoKNNRegressor()),
        "EvoMetric": _evaluate_metric(split) / target_variance,
        "euclidean": _evaluate_baseline(split, "euclidean") / target_variance,
        "forest": _evaluate_predictor(split, RandomForestRegressor(200, random_state=0)),
    }


def benchmark_regression(arguments):
    """Squared error in percent of the variance, on the sibling directory `regression` of DATA."""
    errors = _evaluate_datasets(arguments, _evaluate_regressors, "regression")
    print_table(errors.to_dict("index"), float_format=".2f")
    _print_ratios(errors, ["EvoKNNRegressor", "EvoMetric"], ["euclidean", "forest"])


def benchmark_tangent(arguments):
    """Tangent distance on mnist_5k, shuffled, with 3,500 training rows."""
    (X, y), rows = load_dataset(arguments.data, "mnist_5k"), {}
    for seed in range(3):
        train_indices, test_indices = np.split(
            np.random.default_rng(seed).permutation(len(y)), [MNIST_TRAIN_SIZE]
        )
        model = EvoKNNClassifier(distance="tangent", image_shape=MNIST_SHAPE)
        fit_seconds = time_call(lambda: model.fit(X[train_indices], y[train_indices]), 1)
        error = 100 - 100 * model.score(X[test_indices], y[test_indices])
        baseline_error = compute_knn_error(
            np.eye(X.shape[1]), X[train_indices], y[train_indices], X[test_indices], y[test_indices]
        )
        rows[f"shuffle {seed}"] = {
            "fit, s": fit_seconds,
            "tangent, %": error,
            "Euclidean, %": baseline_error,
            "ratio": error / baseline_error,
        }
    print_table(rows, ["ratio"], ".2f")


def benchmark_multi_lmnn(arguments):
    """Test error on letter, with 16,000 training rows and 4,000 test rows."""
    X, y, X_test, y_test = split_data = load_letter(arguments.data)
    multi_metric_error = 100 - 100 * MultiMetricLMNN().fit(X, y).score(X_test, y_test)
    # Tie-breaking matters with 26 classes, so LMNN is also scored with evometric's rule.
    L = LMNN().fit(X, y).components_
    single_metric_error = 100 * _compute_test_error(
        TrainTestSplit(*split_data, "classification"), L
    )
    row = {
        "multi-LMNN, %": multi_metric_error,
        "LMNN, scikit-learn's ties, %": compute_knn_error(L, *split_data),
        "LMNN, the same ties, %": single_metric_error,
        "ratio, the same ties": multi_metric_error / single_metric_error,
    }
    print_table({"letter": row}, float_format=".2f")


PARTS = {
    "classification": benchmark_classification,
    "islands": benchmark_islands,
    "ablation": benchmark_metric_ablation,
    "committee": benchmark_ensemble_ablation,
    "regression": benchmark_regression,
    "tangent": benchmark_tangent,
    "multi_lmnn": benchmark_multi_lmnn,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
