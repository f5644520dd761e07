"""Compares learning from embeddings, pairs, triplets and invariances with standard alternatives."""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import (
    ERROR_OFFSET,
    MNIST_SHAPE,
    compute_knn_error,
    fit_in_subprocess,
    load_dataset,
    main,
    print_table,
    split_and_standardize,
    time_call,
)
from sklearn.model_selection import train_test_split

from evometric import LMNN, EvoMetric, PairMetric, TripletMetric, retrieval_scores
from evometric.learning.constraints.sampling import sample_pairs, sample_triplets

DATASETS = "breast_cancer digits glass ionosphere letter pima segment sonar vehicle waveform"
LARGE_SHAPE = (20_000, 768)
N_CONSTRAINTS = 1000
MNIST_TRAIN_SIZES = (300, 3500)


def _compute_gain(X, y, is_train, is_test):
    """Return the ratio of MAP@R under the learned metric to MAP@R under the cosine distance."""
    metric = EvoMetric(distance="cosine", n_references=0).fit(X[is_train], y[is_train])
    baseline_score, learned_score = (
        retrieval_scores(Z, y[is_test], distance="cosine")["map_at_r"]
        for Z in (X[is_test], metric.transform(X[is_test]))
    )
    return learned_score / baseline_score


def benchmark_embeddings(arguments):
    """MAP@R as a ratio to the cosine baseline's, on each NAME.npz in --embeddings."""
    embedding_paths = sorted(arguments.embeddings.glob("*.npz")) if arguments.embeddings else []
    if not embedding_paths:
        return print("Skipped: pass --embeddings with a directory of NAME.npz files.")
    rows = {}
    for path in embedding_paths:
        with np.load(path) as arrays:
            X, y = arrays["X"], pd.factorize(arrays["y"], sort=True)[0]
        index_in_class = pd.Series(y).groupby(y).cumcount().to_numpy()
        is_first_half = np.random.default_rng(0).permutation(y.max() + 1)[y] % 2 == 0
        gains = [_compute_gain(X, y, mask, ~mask) for mask in (is_first_half, ~is_first_half)]
        row = {
            f"{n} labels a class": _compute_gain(X, y, index_in_class < n, index_in_class >= 20)
            for n in (2, 5, 20)
        }
        rows[f"{path.stem}, {X.shape[1]} columns"] = row | {"classes never seen": np.mean(gains)}
    print_table(rows, float_format=".3f")


def benchmark_large_fit(arguments):
    """A cosine fit on 20,000 x 768 synthetic rows of 100 classes."""
    rng, (n_samples, n_features) = np.random.default_rng(0), LARGE_SHAPE
    y = rng.integers(100, size=n_samples)
    X = rng.normal(size=(100, n_features))[y] + 4 * rng.normal(size=LARGE_SHAPE)
    X /= np.arange(1, n_features + 1) ** 0.3
    _, fit_seconds, peak_megabytes = fit_in_subprocess(
        sys.executable, "cosine", X.astype(np.float32), y
    )
    print_table({"fit": {"s": fit_seconds, "peak MB": peak_megabytes}})


def _evaluate_constraint_learners(data, seed, peer_interpreter):
    """Return each learner's 3-NN error and fit time on one split."""
    X, y = data[:2]
    pair_indices, pair_labels = sample_pairs(y, N_CONSTRAINTS, np.random.default_rng(seed))
    pairs = X[pair_indices], pair_labels
    triplets = X[sample_triplets(y, N_CONSTRAINTS, np.random.default_rng(seed))], np.empty(0)
    results = {}
    for metric, constraints in ((PairMetric(), pairs), (TripletMetric(), triplets)):
        fit_seconds = time_call(lambda: metric.fit(*constraints), 2)
        results[type(metric).__name__] = compute_knn_error(metric.components_, *data), fit_seconds
    for name, constraints in (("ITML", pairs), ("MMC", pairs), ("SCML", triplets)):
        L, fit_seconds, _ = fit_in_subprocess(peer_interpreter, name, *constraints)
        results[name] = compute_knn_error(L, *data), fit_seconds
    return pd.DataFrame(results, ["error", "s"])


def benchmark_constraints(arguments):
    """3-NN error in percent from 1,000 pairs or triplets, then fit times, over two splits."""
    if not arguments.peers:
        return print("Skipped: pass --peers with an interpreter that has metric-learn.")
    errors, durations = {}, {}
    for name in arguments.sets or DATASETS.split():
        X, y = load_dataset(arguments.data, name)
        train_size = min(3000, int(0.7 * len(y)))
        results = []
        for seed in range(2):
            split_data = split_and_standardize(X, y, train_size, seed)
            results.append(_evaluate_constraint_learners(split_data, seed, arguments.peers))
        mean_results = sum(results) / len(results)
        errors[name], durations[name] = dict(mean_results.loc["error"]), dict(mean_results.loc["s"])
        offset_errors = mean_results.loc["error"] + ERROR_OFFSET
        best_peer_error = offset_errors[["ITML", "MMC", "SCML"]].min()
        for label, learner_name in (("pairs", "PairMetric"), ("triplets", "TripletMetric")):
            errors[name][f"{label} to the best"] = offset_errors[learner_name] / best_peer_error
    print_table(errors, list(errors[name]))
    print_table({"seconds": dict(np.exp(np.log(pd.DataFrame(durations)).mean(axis=1)))})


def benchmark_invariances(arguments):
    """3-NN error in percent on mnist_5k, over three splits."""
    images, labels = load_dataset(arguments.data, "mnist_5k")
    rows = {}
    for train_size in MNIST_TRAIN_SIZES:
        errors = []
        for seed in range(3):
            X, X_test, y, y_test = train_test_split(
                images, labels, train_size=train_size, stratify=labels, random_state=seed
            )
            invariant_lmnn = LMNN(invariances=MNIST_SHAPE)
            Ls = {"Euclidean": np.eye(X.shape[1]), "LMNN": LMNN().fit(X, y).components_}
            Ls["with invariances"] = invariant_lmnn.fit(X, y).components_
            with patch.object(LMNN, "_perturb_rows", return_value=[]):
                Ls["the same, without moving rows"] = invariant_lmnn.fit(X, y).components_
            errors.append(
                {name: compute_knn_error(L, X, y, X_test, y_test) for name, L in Ls.items()}
            )
        rows[f"{train_size:,} rows"] = dict(pd.DataFrame(errors).mean())
    print_table(rows)


PARTS = {
    "embeddings": benchmark_embeddings,
    "large": benchmark_large_fit,
    "constraints": benchmark_constraints,
    "invariances": benchmark_invariances,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
