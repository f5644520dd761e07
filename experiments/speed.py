"""Compares the speed of fitness evaluation and fitting with the peers', on the same cores."""

import os
import random
import sys
from unittest.mock import patch

import faiss
import numpy as np
from deap import algorithms, base, creator, tools
from harness import (
    compute_knn_error,
    fit_in_subprocess,
    load_dataset,
    load_fashion_mnist,
    load_letter,
    load_standardized,
    main,
    print_table,
    split_and_standardize,
    time_call,
)
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from evometric import EvoKNNClassifier, EvoMetric, loo_error
from evometric.data.target import ClassificationTarget
from evometric.learning.metric import classic
from evometric.learning.metric_form import MetricForm

DATASETS = ("digits", "segment", "spambase", "satimage", "pendigits", "letter")
SCALING_SIZES = (2000, 20_000, 200_000)
MISSING_PEERS_MESSAGE = "Skipped: pass --peers with an interpreter that has pylmnn."


def _measure_deap_throughput(X, y):
    """Return the evaluations per second of DEAP's eaSimple with scikit-learn's kNN as fitness."""
    d, errors = X.shape[1], []
    if not hasattr(creator, "Candidate"):
        creator.create("Error", base.Fitness, weights=(-1.0,))
        creator.create("Candidate", np.ndarray, fitness=creator.Error)

    def evaluate_genome(genes):
        knn = KNeighborsClassifier(3, n_jobs=-1).fit(X @ np.asarray(genes).reshape(d, d).T, y)
        errors.append(np.mean(knn.predict(None) != y))
        return (errors[-1],)

    def blend_genomes(a, b):  # Vectorized, because DEAP's operators loop over the genes.
        blend_offset = random.random() * (b - a)
        a += blend_offset
        b -= blend_offset
        return a, b

    rng, toolbox = np.random.default_rng(0), base.Toolbox()
    toolbox.register("evaluate", evaluate_genome)
    toolbox.register("mate", blend_genomes)
    toolbox.register(
        "mutate", lambda genes: (np.add(genes, rng.normal(0, 0.02, d * d), out=genes),)
    )
    toolbox.register("select", tools.selTournament, tournsize=3)
    population = [
        creator.Candidate(np.eye(d).ravel() + rng.normal(0, 0.02, d * d)) for _ in range(8)
    ]
    evaluate_genome(population[0])  # A warm-up call, which is not counted.
    elapsed_seconds = time_call(
        lambda: algorithms.eaSimple(population, toolbox, 0.9, 1, 2, verbose=False), 1
    )
    return (len(errors) - 1) / elapsed_seconds


def benchmark_classic_throughput(arguments):
    """Evaluations per second in a classic fit: evometric's mostly screened, the peer's exact."""
    rows = {}
    for name in arguments.sets or DATASETS:
        X, y = load_standardized(arguments.data, name)
        metric = EvoMetric(preset="classic", population_size=64, n_generations=50, n_references=0)
        fit_seconds = time_call(lambda: metric.fit(X, y), 2)
        throughput = metric.n_evaluations_ / fit_seconds
        peer_throughput = _measure_deap_throughput(X, y)
        rows[name] = {
            "fit, s": fit_seconds,
            "evometric": throughput,
            "DEAP + scikit-learn": peer_throughput,
            "ratio": throughput / peer_throughput,
        }
    print_table(rows, ["ratio"])


def _format_final_errors(X, y):
    metrics = (EvoMetric(preset="classic", n_references=0, random_state=seed) for seed in range(2))
    return ", ".join(f"{100 * metric.fit(X, y).loo_error_:.2f}" for metric in metrics)


def _compute_misranked_fraction(X, y, mutation_strength):
    """Return the fraction of genome pairs that screened and exact scores order differently."""
    states = []

    def record_state(generation):
        states.append((generation.population.genomes, generation.state.run["evaluator"]["anchor"]))

    EvoMetric(
        preset="classic", n_references=0, n_generations=20, mutation_strength=mutation_strength
    ).fit(X, y, callback=record_state)
    target = ClassificationTarget.from_labels(y)[0]
    problem = classic.ClassicProblem(X, target, 3, MetricForm(), np.random.default_rng(0))
    misranked_fractions = []
    for genomes, anchor in states[5::5]:
        exact_scores, screened_scores = (
            problem.score(genomes)[:, 0],
            problem.screen(genomes, anchor)[:, 0],
        )
        pair_concordance = np.subtract.outer(exact_scores, exact_scores) * np.subtract.outer(
            screened_scores, screened_scores
        )
        misranked_fractions.append(
            np.mean(pair_concordance[np.triu_indices(len(exact_scores), 1)] < 0)
        )
    return np.mean(misranked_fractions)


def benchmark_screening(arguments):
    """The effect of screening on the final error for two seeds, and on the ranking of genomes."""
    rows = {}
    for name in arguments.sets or DATASETS:
        X, y = load_standardized(arguments.data, name)
        rows[name] = row = {"final error screened, %": _format_final_errors(X, y)}
        with patch.object(classic, "MIN_ROWS_TO_SCREEN", np.inf):
            row["final error unscreened, %"] = _format_final_errors(X, y)
        for mutation_strength in (1, 4):
            misranked_fraction = _compute_misranked_fraction(X, y, mutation_strength)
            row[f"pairs misranked at strength {mutation_strength}, %"] = 100 * misranked_fraction
    print_table(rows)


def _search_faiss(Z):
    index = faiss.IndexFlatL2(Z.shape[1])
    index.add(Z := Z.astype(np.float32))
    return index.search(Z, 4)


def benchmark_exact_error(arguments):
    """Milliseconds per metric for the exact leave-one-out error; the peers only find neighbors."""
    peer_search_functions = {
        "scikit-learn": lambda Z: NearestNeighbors(n_neighbors=3, n_jobs=-1).fit(Z).kneighbors(),
        "FAISS flat": _search_faiss,
        "cKDTree": lambda Z: cKDTree(Z).query(Z, 4, workers=-1),
        "pykdtree": lambda Z: KDTree(Z).query(Z, 4),
    }
    rows = {}
    for name in arguments.sets or DATASETS:
        X, y = load_standardized(arguments.data, name)
        d = X.shape[1]
        Ls = np.eye(d) + np.random.default_rng(0).normal(0, 0.3 / d**0.5, (8, d, d))
        Zs = [X @ L.T for L in Ls[:2]]
        peer_ms = {
            peer_name: 1000 * time_call(lambda: [search_function(Z) for Z in Zs], 2) / len(Zs)
            for peer_name, search_function in peer_search_functions.items()
        }
        parallel_ms = 1000 * time_call(lambda: loo_error(X, y, Ls), 5) / len(Ls)
        serial_ms = 1000 * time_call(lambda: loo_error(X, y, Ls, n_jobs=1)) / len(Ls)
        rows[name] = {
            "evometric": parallel_ms,
            **peer_ms,
            "to the fastest": min(peer_ms.values()) / parallel_ms,
            "to scikit-learn": peer_ms["scikit-learn"] / parallel_ms,
            f"{os.cpu_count()} cores to 1": serial_ms / parallel_ms,
        }
    print_table(rows, ["to the fastest", "to scikit-learn"])


def _compare_with_pylmnn(learner_name, data, peer_interpreter):
    L, fit_seconds, peak_megabytes = fit_in_subprocess(sys.executable, learner_name, *data[:2])
    peer_L, peer_seconds, _ = fit_in_subprocess(peer_interpreter, "pylmnn", *data[:2])
    return {
        f"{learner_name}, s": fit_seconds,
        "pylmnn, s": peer_seconds,
        "ratio": peer_seconds / fit_seconds,
        "error, %": compute_knn_error(L, *data),
        "pylmnn's, %": compute_knn_error(peer_L, *data),
        "peak MB": peak_megabytes,
    }


def benchmark_lmnn(arguments):
    """LMNN.fit on 70% of the rows."""
    if not arguments.peers:
        return print(MISSING_PEERS_MESSAGE)
    rows = {}
    for name in arguments.sets or DATASETS:
        split_data = split_and_standardize(*load_standardized(arguments.data, name), 0.7)
        rows[name] = _compare_with_pylmnn("LMNN", split_data, arguments.peers)
    print_table(rows, ["ratio", "error, %", "pylmnn's, %"], ".2f")


def benchmark_large_fit(arguments):
    """A default EvoMetric.fit on large datasets."""
    if not arguments.peers:
        return print(MISSING_PEERS_MESSAGE)
    split_data = load_letter(arguments.data)
    rows = {"letter": _compare_with_pylmnn("EvoMetric", split_data, arguments.peers)}
    if arguments.fashion:
        split_data = load_fashion_mnist(arguments.fashion, 100)
        rows["Fashion-MNIST"] = _compare_with_pylmnn("EvoMetric", split_data, arguments.peers)
    print_table(rows, float_format=".2f")


def benchmark_default_fit(arguments):
    """Seconds for a default fit on subsets of waveform, which has 40 columns."""
    X, y = load_standardized(arguments.data, "waveform")
    interpreters = {
        "EvoMetric": sys.executable,
        "EvoKNNClassifier": sys.executable,
        "metric-learn": arguments.peers,
    }
    rows = {}
    for n_samples in (500, 3000):
        rows[f"{n_samples:,} rows"] = {
            name: fit_in_subprocess(interpreter, name, X[:n_samples], y[:n_samples])[1]
            for name, interpreter in interpreters.items()
            if interpreter
        }
    print_table(rows)


def benchmark_prediction(arguments):
    """Milliseconds for EvoKNNClassifier and scikit-learn's kNN to predict 30% of the rows."""
    rows = {}
    for name in arguments.sets or ("phoneme", "segment", "vehicle", "satimage"):
        X, y, Q, _ = split_and_standardize(*load_standardized(arguments.data, name), 0.7)
        models = (EvoKNNClassifier().fit(X, y), KNeighborsClassifier().fit(X, y))
        predict_seconds, peer_seconds = (
            time_call(lambda: model.predict(Q), 10) for model in models
        )
        rows[name] = {
            "evometric": 1000 * predict_seconds,
            "scikit-learn": 1000 * peer_seconds,
            "ratio": predict_seconds / peer_seconds,
        }
    print_table(rows)


def benchmark_scaling(arguments):
    """A default EvoMetric.fit on 20 synthetic columns, by row count."""
    rows = {}
    for n_samples in SCALING_SIZES:
        X, y = make_classification(n_samples, 20, n_informative=10, n_classes=4, random_state=0)
        _, fit_seconds, peak_megabytes = fit_in_subprocess(sys.executable, "EvoMetric", X, y)
        rows[f"{n_samples:,} rows"] = {"s": fit_seconds, "peak MB": peak_megabytes}
    print_table(rows)


def benchmark_wide_fit(arguments):
    """A default EvoMetric.fit on high-dimensional data, with 30% of the rows held out."""
    rows = {}
    for name in ("isolet_1560", "mnist_5k"):
        X, y = load_dataset(arguments.data, name)
        split_data, metric = split_and_standardize(X, y, 0.7), EvoMetric()
        rows[name] = {
            "s": time_call(lambda: metric.fit(*split_data[:2]), 1),
            "error, %": compute_knn_error(metric.components_, *split_data),
            "Euclidean, standardized": compute_knn_error(np.eye(X.shape[1]), *split_data),
            "Euclidean, raw": compute_knn_error(np.diag(X.std(axis=0)), *split_data),
        }
    print_table(rows)


PARTS = {
    "classic": benchmark_classic_throughput,
    "exact": benchmark_exact_error,
    "screening": benchmark_screening,
    "lmnn": benchmark_lmnn,
    "large": benchmark_large_fit,
    "default": benchmark_default_fit,
    "predicting": benchmark_prediction,
    "growth": benchmark_scaling,
    "wide": benchmark_wide_fit,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
