"""Times every public method and command on synthetic inputs that were not used for tuning."""

import pickle
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import main, print_table, time_call
from scipy.spatial import cKDTree
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    NearestNeighbors,
    NeighborhoodComponentsAnalysis,
)

from evometric import (
    LMNN,
    EvoKNNClassifier,
    EvoKNNRegressor,
    EvoMetric,
    IDistanceIndex,
    MultiMetricLMNN,
    PairMetric,
    ParetoMetric,
    TripletMetric,
    load,
    loo_error,
    retrieval_scores,
    save,
)
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.learning.constraints.sampling import sample_pairs, sample_triplets
from evometric.study.config import Config
from evometric.study.plan import Plan
from evometric.study.runner import execute_pending_runs
from evometric.study.store import Store
from evometric.study.trial import execute_run

# Each input is (n_samples, n_features, n_classes, k, container).
INPUTS = [(300, 7, 2, 1, "DataFrame"), (12_000, 27, 200, 25, "float32")]
N_CSV_ROWS = 10**6
N_STUDY_SEEDS = 200
NO_PEER = ("", None)


def _make_dataset(n_samples, n_features, n_classes):
    """Return X, y and queries Q."""
    X, y = make_classification(
        n_samples + n_samples // 4,
        n_features,
        n_informative=2 * n_features // 3,
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        class_sep=1.5,
        random_state=0,
    )
    return X[:n_samples], y[:n_samples], X[n_samples:]


def _generate_inputs():
    for n_samples, n_features, n_classes, k, container_type in INPUTS:
        X, y, Q = _make_dataset(n_samples, n_features, n_classes)
        X, Q = (
            pd.DataFrame(rows).add_prefix("x")
            if container_type == "DataFrame"
            else rows.astype(container_type)
            for rows in (X, Q)
        )
        yield (
            f"{n_samples:,} x {n_features} {container_type}, {n_classes} classes, k = {k}",
            X,
            y,
            Q,
            k,
        )


def _list_fits(X, y, y_regression, k):
    """Return (name, estimator, target, peer name, peer's fit) for each estimator."""
    nca, X_array = NeighborhoodComponentsAnalysis(max_iter=50), np.asarray(X)
    nca_peer = ("NCA, on 2,000 rows at most", lambda: nca.fit(X[:2000], y[:2000]))
    classifier_peer = ("forest of 100", partial(RandomForestClassifier(n_jobs=-1).fit, X, y))
    regressor_peer = ("forest", partial(RandomForestRegressor(n_jobs=-1).fit, X, y_regression))
    return [
        ("metric", EvoMetric(k), y, *nca_peer),
        ("classic", EvoMetric(k, preset="classic"), y, *NO_PEER),
        ("cosine", EvoMetric(k, distance="cosine"), y, *NO_PEER),
        ("front", ParetoMetric(n_neighbors=k), y, *NO_PEER),
        ("cosine_classifier", EvoKNNClassifier(distance="cosine"), y, *NO_PEER),
        ("lmnn", LMNN(k), y, *NO_PEER),
        ("multi_lmnn", MultiMetricLMNN(k), y, *NO_PEER),
        ("classifier", EvoKNNClassifier(), y, *classifier_peer),
        ("regressor", EvoKNNRegressor(), y_regression, *regressor_peer),
        ("index", IDistanceIndex(n_neighbors=k), None, "cKDTree", lambda: cKDTree(X_array)),
    ]


def _generate_calls(X, y, Q, k, directory):
    """Yield (label, call, peer name, peer's call). Later calls depend on the earlier ones."""
    X_array, models = np.asarray(X), {}
    y_regression = X_array[:, :3].prod(axis=1).astype(float)
    for name, estimator, target, *peer in _list_fits(X, y, y_regression, k):
        models[name] = estimator
        yield f"{name}.fit", partial(estimator.fit, X, target), *peer
    knn = KNeighborsClassifier(k).fit(X, y)
    peer_estimators = {
        "metric.transform": PCA().fit(X),
        "classifier.predict": knn,
        "classifier.predict_proba": knn,
        "cosine_classifier.predict": knn,
        "regressor.predict": KNeighborsRegressor(k).fit(X, y_regression),
        "multi_lmnn.predict": knn,
        "index.kneighbors": knn,
        "index.radius_neighbors": NearestNeighbors().fit(X),
        "index.transform": KNeighborsTransformer(n_neighbors=k).fit(X),
    }
    radius = np.median(cKDTree(X_array).query(X_array[:50], k + 1)[0][:, -1])
    for (label, peer), queries in product(peer_estimators.items(), (Q, Q[:1])):
        name, method = label.split(".")
        args = (queries, radius) if "radius" in method else (queries,)
        call, peer_call = (partial(getattr(model, method), *args) for model in (models[name], peer))
        yield label + ", one row" * (len(queries) == 1), call, type(peer).__name__, peer_call
    rng = np.random.default_rng(0)
    pair_indices, pair_labels = sample_pairs(y, len(y), rng)
    triplets = X_array[sample_triplets(y, len(y), rng)]
    metric, classifier, index = models["metric"], models["classifier"], models["index"]
    path, identity_matrix, pickled_classifier = (
        directory / "model",
        np.eye(X.shape[1]),
        pickle.dumps(classifier),
    )
    pairs = np.stack([X_array[:-1], X_array[1:]], 1)
    yield "pairs.fit", partial(PairMetric().fit, X_array[pair_indices], pair_labels), *NO_PEER
    yield "triplets.fit", partial(TripletMetric().fit, triplets), *NO_PEER
    yield "retrieval_scores", partial(retrieval_scores, X, y), *NO_PEER
    yield "regressor.predict_interval", partial(models["regressor"].predict_interval, Q), *NO_PEER
    yield "classifier.voters", partial(classifier.voters, Q), *NO_PEER
    yield "loo_error", lambda: loo_error(X, y, identity_matrix, k), "kNN", lambda: knn.predict(None)
    yield "pair_distance", partial(metric.pair_distance, pairs), *NO_PEER
    yield "get_metric, one call", partial(metric.get_metric(), *X_array[:2]), *NO_PEER
    yield "get_mahalanobis_matrix", metric.get_mahalanobis_matrix, *NO_PEER
    yield "search_cost", lambda: index.search_cost(Q), *NO_PEER
    yield "add and remove a row", lambda: index.remove(index.add(Q[:1])), *NO_PEER
    yield "save", lambda: save(classifier, path), *NO_PEER
    yield "load", lambda: load(path), "pickle", lambda: pickle.loads(pickled_classifier)


def _measure_milliseconds(call):
    """Time a call, with fewer repeats the slower it is."""
    seconds = time_call(call, 1)
    return 1000 * (seconds if seconds > 2 else time_call(call, 5 if seconds < 0.2 else 1))


def benchmark_methods(arguments):
    """Milliseconds per call of the Python API."""
    EvoKNNClassifier().fit(*_make_dataset(100, 3, 2)[:2])  # A warm-up fit loads the kernels.
    for title, X, y, Q, k in _generate_inputs():
        with tempfile.TemporaryDirectory() as directory:
            rows = {}
            for label, call, peer_name, peer_call in _generate_calls(X, y, Q, k, Path(directory)):
                rows[label] = {
                    "evometric": _measure_milliseconds(call),
                    "peer": peer_name,
                    "its time": peer_call and _measure_milliseconds(peer_call),
                }
        print(f"{title}\n")
        print_table(rows)


def _run_command(directory, command):
    arguments = [sys.executable, "-m", "evometric", *command.split()]
    subprocess.run(arguments, cwd=directory, check=True, capture_output=True)


def benchmark_commands(arguments):
    """Seconds per command, including startup."""
    commands = [
        "--help",
        "init",
        "fit t.csv --target y",
        "predict t.evo t.csv",
        "neighbors t.evo t.csv",
        "embed t.evo t.csv",
        "explain t.evo",
        "run t.yaml",
        "compare t.yaml",
        "plot results/t",
    ]
    rows = {command: {} for command in commands}
    for _, X, y, _, _ in _generate_inputs():
        with tempfile.TemporaryDirectory() as directory:
            table = pd.DataFrame(X).add_prefix("c").assign(y=y)
            table.to_csv(Path(directory, "t.csv"), index=False)
            Path(directory, "t.yaml").write_text(
                "{data: {path: t.csv, target: y}, preset: classic, n_generations: 5, seeds: 2}"
            )
            for command, row in rows.items():
                row[f"{len(X):,} rows"] = time_call(partial(_run_command, directory, command), 1)
    print_table(rows)


def benchmark_csv_reading(arguments):
    """Seconds to read a million-row CSV with an id, ten numeric columns, a category and a label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(N_CSV_ROWS, 10)).round(4)).add_prefix("x")
    table = table.assign(
        town=rng.choice(["a", "b", "c"], N_CSV_ROWS), y=rng.choice(["yes", "no"], N_CSV_ROWS)
    )
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "t.csv"), index_label="id")
        read_seconds = time_call(lambda: read_table(path, ReadOptions(target="y")))
        peer_seconds = time_call(lambda: pd.read_csv(path))
    row = {
        "evometric": read_seconds,
        "pandas.read_csv": peer_seconds,
        "ratio": read_seconds / peer_seconds,
    }
    print_table({"read": row})


def benchmark_study(arguments):
    """Seconds for 1,000 short runs, without the report."""
    strategies, run_durations = ["roulette", "sus", "tournament", "rank", "truncation"], []
    config = {"data": "wine", "selection": strategies, "seeds": N_STUDY_SEEDS, "baselines": []}
    config |= {"preset": "classic", "population_size": 20, "n_generations": 10, "n_references": 0}

    def execute_timed_run(*args):
        start_time = time.perf_counter()
        result = execute_run(*args)
        run_durations.append(time.perf_counter() - start_time)
        return result

    def run_study(n_jobs):
        with tempfile.TemporaryDirectory() as directory:
            plan = Plan.from_config(Config.read(config | {"n_jobs": n_jobs}))
            store = Store(Path(directory), plan, False)
            if failures := execute_pending_runs(plan, store, None, lambda n_done, n_runs: None):
                raise RuntimeError(f"{len(failures)} runs failed. The first: {failures[0]}")

    with patch("evometric.study.executors.execute_run", execute_timed_run):
        serial_seconds = time_call(lambda: run_study(1), 1)
    parallel_seconds = time_call(lambda: run_study(2), 1)
    row = {
        "one core": serial_seconds,
        "two cores": parallel_seconds,
        "speedup": serial_seconds / parallel_seconds,
        "overhead, %": 100 * (1 - sum(run_durations) / serial_seconds),
    }
    print_table({"study": row})


PARTS = {
    "methods": benchmark_methods,
    "commands": benchmark_commands,
    "reading": benchmark_csv_reading,
    "study": benchmark_study,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
