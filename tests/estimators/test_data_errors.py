"""scikit-learn's validation errors are raised as DataError, with their original text."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from evometric import (
    LMNN,
    EvoKNNClassifier,
    IDistanceIndex,
    PairMetric,
    loo_error,
    retrieval_scores,
)
from evometric.exceptions import DataError


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: LMNN().fit(X, y[1:]), "inconsistent numbers of samples"),
        (lambda X, y: LMNN().fit(X, X[:, 0]), "Unknown label type"),
        (lambda X, y: LMNN().fit(X, y, sample_weight=y * np.nan), "sample_weight contains NaN"),
        (lambda X, y: LMNN(max_iter=1).fit(X, y).transform(X[:, :2]), "X has 2 features"),
        (lambda X, y: EvoKNNClassifier(n_generations=0).fit(X, y).add(X, y[1:]), "inconsistent"),
        (lambda X, y: IDistanceIndex().fit(X[0]), "Expected 2D array"),
        (lambda X, y: PairMetric().fit(np.full((2, 2, 3), np.nan), [1, -1]), "pairs contains NaN"),
        (lambda X, y: loo_error(X * np.nan, y, np.eye(13)), "X contains NaN"),
        (lambda X, y: retrieval_scores(X, X[:, 0]), "Unknown label type"),
    ],
)
def test_invalid_input_raises_data_error(call, message, wine):
    with pytest.raises(DataError, match=message):
        call(*wine)


def test_not_fitted_error_is_not_converted(wine):
    with pytest.raises(NotFittedError):
        LMNN().transform(wine[0])
