"""`resume=` compares scorers and initial metrics by content, and not by name or repr."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.preprocessing import FunctionTransformer

from evometric import LMNN, EvoMetric, ParetoMetric
from evometric.fingerprint import compute_fingerprint


def make_recall(label):
    def score(y_true, y_pred):
        return np.mean(y_pred[y_true == label] == label)

    return score


def make_fbeta(beta):
    return make_scorer(fbeta_score, beta=beta, average="macro")


def make_transformer(weight):
    def scale(X, weights):
        return X * weights[500:513]

    weights = np.ones(2000)  # Its repr omits the middle.
    weights[500] = weight
    return FunctionTransformer(scale, kw_args={"weights": weights})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cls", "parameter", "make_value"),
    [
        (EvoMetric, "scoring", make_recall),
        (EvoMetric, "scoring", make_fbeta),
        (ParetoMetric, "scoring", make_recall),
        (EvoMetric, "init", make_transformer),
    ],
)
def test_resume_requires_equal_content(cls, parameter, make_value, wine):
    def fit(value, n_generations, **options):
        estimator = cls(population_size=4, n_generations=n_generations, **{parameter: value})
        return estimator.fit(*wine, **options)

    generations = []
    fit(make_value(1), 1, callback=generations.append)
    state = generations[-1].state
    with pytest.raises(ValueError, match="same data and parameters"):
        fit(make_value(2), 2, resume=state)
    resumed_model = fit(make_value(1), 2, resume=state)
    pd.testing.assert_frame_equal(resumed_model.history_, fit(make_value(1), 2).history_)


def test_fingerprint_of_estimator_covers_fitted_attributes(wine):
    X, y = wine
    first_model, second_model = (LMNN(max_iter=1).fit(rows, y) for rows in (X, 2 * X))
    assert compute_fingerprint(first_model) != compute_fingerprint(second_model)
