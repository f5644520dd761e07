import multiprocessing

import numpy as np
import pandas as pd
import pytest
from reference import SMALL_BUDGET
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import evometric
from evometric import (
    LMNN,
    EvoKNNClassifier,
    EvoKNNRegressor,
    EvoMetric,
    IDistanceIndex,
    MultiMetricLMNN,
    ParetoMetric,
)

MINIMAL_BUDGET = {"population_size": 4, "n_generations": 1}


@pytest.mark.slow
@parametrize_with_checks(
    [
        EvoMetric(preset="islands", n_islands=2, **MINIMAL_BUDGET),
        *(
            EvoMetric(**MINIMAL_BUDGET),
            EvoMetric(preset="classic", **MINIMAL_BUDGET),
            LMNN(),
            MultiMetricLMNN(),
        ),
        *(
            EvoKNNClassifier(**MINIMAL_BUDGET),
            EvoKNNRegressor(**MINIMAL_BUDGET),
            IDistanceIndex(**MINIMAL_BUDGET),
        ),
        ParetoMetric(**MINIMAL_BUDGET),
        EvoMetric(distance="cosine", **MINIMAL_BUDGET),
        LMNN(n_components=1),
    ],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{data_format}_data": (
            "A weighted row is one of the k neighbors, whereas its duplicates would be several."
        )
        for data_format in ("dense", "sparse")
    },
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "grid"),
    [
        (
            (EvoMetric(**MINIMAL_BUDGET), KNeighborsClassifier()),
            {"evometric__n_components": [2, None]},
        ),
        ((LMNN(), EvoKNNClassifier(**MINIMAL_BUDGET)), {"evoknnclassifier__max_members": [1, 2]}),
        (
            (LMNN(), IDistanceIndex(**MINIMAL_BUDGET), KNeighborsClassifier(metric="precomputed")),
            {"idistanceindex__p": [1, 2]},
        ),
    ],
)
def test_grid_search_runs_in_worker_processes(steps, grid, wine):
    assert (
        GridSearchCV(make_pipeline(*steps), grid, cv=2, n_jobs=2, error_score="raise")
        .fit(*wine)
        .best_score_
        > 0.85
    )


@pytest.mark.parametrize(
    "transformer", [EvoMetric(n_components=2, **SMALL_BUDGET), LMNN(n_components=2)]
)
def test_pandas_output_keeps_index_and_checks_column_order(transformer, wine):
    X = pd.DataFrame(wine[0], index=np.arange(178) + 5).add_prefix("x")
    transformer = clone(transformer).set_output(transform="pandas")
    Z, name = transformer.fit_transform(X, wine[1]), type(transformer).__name__.lower()
    assert list(Z.columns) == [f"{name}0", f"{name}1"]
    assert Z.index.equals(X.index)
    with pytest.raises(ValueError, match="same order"):
        transformer.transform(X.iloc[:, ::-1])


def compute_errors(X, y):
    return list(evometric.loo_error(X, y, [np.eye(13)] * 4))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_loo_error_works_after_fork(wine):
    expected = compute_errors(*wine)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_errors, wine).get(60) == expected


@pytest.mark.slow
def test_import_is_lazy_and_sets_no_global_state(run_python):
    code = """
import os, sys, warnings
import evometric.cli
print(sorted({"numpy", "sklearn", "numba", "pandas"} & set(sys.modules)))
import matplotlib, numpy, pandas, sklearn.neighbors, numba
def get_state():
    seed = numpy.random.get_state()[1].sum()
    return dict(dict.items(matplotlib.rcParams)), dict(os.environ), numpy.geterr(), seed
before = get_state()
from evometric import *
print(get_state() == before, "matplotlib.pyplot" in sys.modules)
"""
    assert run_python(code) == "[]\nTrue False\n"


class CustomMetric(EvoMetric):
    def __init__(self, note="", n_components=None):
        super().__init__(n_neighbors=7, n_components=n_components, **MINIMAL_BUDGET)
        self.note = note


def test_subclass_can_add_and_hide_parameters(wine):
    expected = EvoMetric(7, 2, **MINIMAL_BUDGET).fit(*wine).components_
    np.testing.assert_array_equal(clone(CustomMetric("x", 2)).fit(*wine).components_, expected)


@pytest.mark.slow
@pytest.mark.parametrize("cls", [EvoMetric, EvoKNNClassifier, IDistanceIndex])
def test_resume_requires_same_data_and_parameters(cls, wine):
    X, y = wine
    generations = []
    cls(**MINIMAL_BUDGET).fit(X, y, callback=generations.append)
    state = generations[-1].state
    longer_estimator = cls(population_size=4, n_generations=3)
    pd.testing.assert_frame_equal(
        clone(longer_estimator).fit(X, y, resume=state).history_,
        clone(longer_estimator).fit(X, y).history_,
    )
    for estimator, rows in [
        (longer_estimator, X[::-1]),
        (clone(longer_estimator).set_params(n_neighbors=9), X),
        (clone(longer_estimator).set_params(random_state=1), X),
    ]:
        with pytest.raises(ValueError, match="same data and parameters"):
            estimator.fit(rows, y, resume=state)


@pytest.mark.parametrize(
    ("first", "second"), [({"random_state": None},) * 2, ({"init": PCA(2)}, {"init": PCA(5)})]
)
def test_resume_rejects_different_initial_metrics(first, second, wine):
    generations = []
    EvoMetric(**MINIMAL_BUDGET, **first).fit(*wine, callback=generations.append)
    with pytest.raises(ValueError, match="same data and parameters"):
        EvoMetric(**MINIMAL_BUDGET, **second).fit(*wine, resume=generations[-1].state)
