"""Records the seeded outputs of every search, estimator, command and study.

Run it before and after a change that must not alter behavior. Outputs depend on the processor and
on the libraries' versions, so they are compared on one machine and never committed.

    python experiments/snapshot.py before.npz             # records, if the file does not exist
    python experiments/snapshot.py before.npz [CASE ...]  # compares cases with these prefixes
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from collections import ChainMap
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.datasets import load_diabetes, load_digits, load_wine

import evometric as em

BUDGET = {"population_size": 8, "n_generations": 3}
WINE = load_wine(return_X_y=True)
DIABETES = tuple(part[:150] for part in load_diabetes(return_X_y=True))
DIGITS = tuple(part[:200] for part in load_digits(return_X_y=True))
LARGE = tuple(part[:1100] for part in load_digits(return_X_y=True))
WIDE = (np.hstack([DIGITS[0] ** power for power in (0.5, 1, 2)]), DIGITS[1])
SPARSE = (csr_array(DIGITS[0]), DIGITS[1])
DUPLICATES = tuple(np.concatenate([part, part[::3]]) for part in WINE)
GROUPED = (*WINE, np.arange(178) // 3, 1 + np.arange(178) % 4)
PAIR_IDS = np.random.default_rng(0).integers(178, size=(600, 2))
PAIRS = (WINE[0][PAIR_IDS], np.where(np.equal(*WINE[1][PAIR_IDS].T), 1, -1))
TRIPLETS = (WINE[0][np.random.default_rng(0).permutation(177).reshape(-1, 3)],)

METRICS = {
    "guided": ({}, WINE),
    "guided-regression": ({}, DIABETES),
    "guided-wide": ({"n_references": 0}, WIDE),
    "guided-grouped": ({"balanced": True}, GROUPED),
    "guided-duplicates": ({}, DUPLICATES),
    "islands": ({"preset": "islands", "n_generations": 12, "n_components": 3}, WINE),
    "classic": ({"preset": "classic", "init": ["lda", "lmnn", "pca"]}, WINE),
    "classic-screened": ({"preset": "classic", "n_references": 0}, LARGE),
    "classic-duplicates": ({"preset": "classic"}, DUPLICATES),
    "manhattan": ({"p": 1, "selection": "sus", "scoring": "f1_macro"}, WINE),
    "joint": ({"search_weight": 0.5, "selection": "rank"}, WINE),
    "subsets": ({"max_features": 3, "selection": "roulette"}, WINE),
    "cosine": ({"distance": "cosine", "selection": "truncation"}, DIGITS),
    "retrieval": ({"scoring": "map_at_r"}, WINE),
    "sparse": ({"n_components": 5}, SPARSE),
    "cma": ({"optimizer": "cma", "diagonal": True}, WINE),
    "de": ({"optimizer": "de", "preset": "classic"}, WINE),
    "operators": ({"crossover": "sbx", "mutation": "polynomial", "preset": "classic"}, WINE),
}
ESTIMATORS = {
    **{
        f"metric-{name}": (em.EvoMetric(**BUDGET | parameters), data)
        for name, (parameters, data) in METRICS.items()
    },
    "pareto": (em.ParetoMetric(("error", "rank", "search_cost"), **BUDGET), WINE),
    "lmnn": (em.LMNN(), WINE),
    "lmnn-images": (em.LMNN(invariances=(8, 8), max_iter=10), DIGITS),
    "lmnn-per-class": (em.MultiMetricLMNN(), WINE),
    "classifier": (em.EvoKNNClassifier(), WINE),
    "classifier-grouped": (em.EvoKNNClassifier(**BUDGET), GROUPED),
    "classifier-duplicates": (em.EvoKNNClassifier(**BUDGET), DUPLICATES),
    "classifier-cosine": (em.EvoKNNClassifier(distance="cosine", **BUDGET), DIGITS),
    "classifier-tangent": (
        em.EvoKNNClassifier(distance="tangent", image_shape=(8, 8), **BUDGET),
        DIGITS,
    ),
    "regressor": (em.EvoKNNRegressor(**BUDGET), DIABETES),
    "pairs": (em.PairMetric(**BUDGET), PAIRS),
    "triplets": (em.TripletMetric(**BUDGET), TRIPLETS),
}
STUDIES = {
    "metric": {"data": "wine", "baselines": ["euclidean", "lmnn", "nca", "random"], "folds": 2},
    "ensemble": {"data": "diabetes", "estimator": "committee"},
    "index": {"data": "wine", "estimator": "index", "n_references": 4},
    "pairs": {"data": "wine", "estimator": "pairs", "n_constraints": 200},
    "pareto": {"data": "wine", "estimator": "pareto"},
    "cosine": {"data": "wine", "distance": "cosine", "scores": ["precision_at_k"]},
}


def run_estimator(estimator, data):
    em.save(estimator.fit(*data), "model.evo")
    model, X = em.load("model.evo"), data[0]
    X = X[:, 0] if X.ndim == 3 else X
    method_names = ("transform", "predict_proba", "predict_interval", "voters")
    outputs = {name: getattr(model, name)(X) for name in method_names if hasattr(model, name)}
    attribute_names = ("history_", "reference_points_", "loo_error_", "threshold_", "front_")
    return outputs | {name: getattr(model, name, None) for name in attribute_names}


def run_index(p):
    X = LARGE[0]
    index = em.IDistanceIndex(p=p).fit(X[:900])
    index.add(X[900:1000])
    index.remove(range(0, 900, 7))
    return {
        "references": index.reference_points_,
        "kneighbors": index.kneighbors(X[1000:], 5),
        "among": index.kneighbors(X[1000:], 3, among=np.arange(1, 900, 7)),
        "radius": np.concatenate(index.radius_neighbors(X[1000:], 20)[1]),
        "cost": index.search_cost(X[1000:]),
    }


def run_scores():
    X, y = WINE
    return {
        "loo_error": em.loo_error(X, y, np.eye(13)),
        "retrieval": list(dict(em.retrieval_scores(X, y)).values()),
    }


def run_commands(target):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(WINE[0][:, :4]).add_prefix("x").mask(rng.random((178, 4)) < 0.05)
    table["date"] = np.datetime64("2020-01-01") + rng.integers(900, size=178)
    table["color"] = rng.choice(["red", "green", "blue"], 178)
    table.assign(cultivar=WINE[1], alcohol=WINE[0][:, 0]).to_csv("table.csv", index=False)
    commands = [
        f"fit table.csv --target {target} -o model.evo",
        f"predict model.evo table.csv -o predict.csv{' --interval 0.9' * (target == 'alcohol')}",
        "neighbors model.evo table.csv -o neighbors.csv",
        "embed model.evo table.csv -o embed.csv",
    ]
    for command in commands:
        arguments = [sys.executable, "-m", "evometric", *command.split()]
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
    model = em.load("model.evo")
    outputs = {name: pd.read_csv(f"{name}.csv") for name in ("predict", "neighbors", "embed")}
    return outputs | {"assessment": model.assessment_, "importance": model.importance_}


def run_study(config):
    shared_config = {"selection": ["sus", "tournament"], "seeds": 2, "output": "study", "n_jobs": 1}
    em.run_experiment(BUDGET | shared_config | config)
    return {path.name: pd.read_csv(path) for path in sorted(Path("study").glob("*.csv"))}


CASES = {
    **{name: partial(run_estimator, *case) for name, case in ESTIMATORS.items()},
    **{f"index-p{p}": partial(run_index, p) for p in (1, 2, 3)},
    "scores": run_scores,
    **{f"commands-{target}": partial(run_commands, target) for target in ("cultivar", "alcohol")},
    **{f"study-{name}": partial(run_study, config) for name, config in STUDIES.items()},
}


def to_numbers(output):
    """Return an output's numbers. Timings vary, and text may be reworded, so both are left out."""
    if isinstance(output, pd.DataFrame):
        output = output.select_dtypes("number").filter(regex="^(?!.*seconds)")
    return np.asarray(output, float)


def record_case(name):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return {f"{name}/{key}": to_numbers(output) for key, output in CASES[name]().items()}


def is_equal(actual, expected):
    """Allow only for the rounding of a sum whose terms were reordered."""
    if actual.shape != expected.shape:
        return False
    return np.allclose(actual, expected, rtol=1e-8, atol=1e-12, equal_nan=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("prefixes", nargs="*")
    arguments = parser.parse_args()
    case_names = [name for name in CASES if name.startswith(tuple(arguments.prefixes or [""]))]
    if not arguments.path.exists():
        np.savez(arguments.path, **ChainMap(*map(record_case, case_names)))
        return 0
    expected = np.load(arguments.path)
    n_changed = 0
    for name in case_names:
        outputs = record_case(name)
        changed_keys = [key for key in outputs if not is_equal(outputs[key], expected[key])]
        n_changed += bool(changed_keys)
        print(
            f"changed: {', '.join(changed_keys)}" if changed_keys else f"equal: {name}", flush=True
        )
    return int(n_changed > 0)


if __name__ == "__main__":
    sys.exit(main())
