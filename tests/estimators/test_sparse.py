import tracemalloc

import numpy as np
import pytest
from reference import SMALL_BUDGET
from scipy import sparse

from evometric import LMNN, EvoKNNClassifier, EvoMetric, loo_error

pytestmark = pytest.mark.slow


def make_word_counts(rng, n=600, n_words=20_000):
    """Each document has 12 common words, 12 rare words and 3 words that identify its class."""
    y = np.arange(n) % 3
    common_word_ids, rare_word_ids = (
        rng.integers(30, 60, (n, 12)),
        rng.integers(n_words, size=(n, 12)),
    )
    word_ids = np.hstack(
        [common_word_ids, rare_word_ids, 10 * y[:, None] + rng.integers(10, size=(n, 3))]
    )
    coo_entries = (np.ones(word_ids.size), (np.repeat(np.arange(n), 27), word_ids.ravel()))
    return sparse.coo_array(coo_entries, (n, n_words)).tocsr(), y


@pytest.mark.parametrize(
    "metric",
    [EvoMetric(**SMALL_BUDGET), EvoMetric(3, 8, distance="cosine", **SMALL_BUDGET), LMNN(3, 8)],
    ids=["default", "cosine", "lmnn"],
)
def test_low_rank_metric_learns_from_sparse_input(metric, rng):
    X, y = make_word_counts(rng)
    metric.fit(sparse.csc_matrix(X[:400]), y[:400])
    Z = metric.transform(X[400:])
    np.testing.assert_allclose(Z, metric.transform(X[400:].toarray()), atol=1e-9)
    baseline_error = loo_error(X[400:].toarray()[:, :60], y[400:], np.eye(60))
    assert loo_error(Z, y[400:], np.eye(Z.shape[1])) < baseline_error / 3


def test_sparse_fit_makes_no_dense_copy(rng):
    X, y = make_word_counts(rng, n=5000)
    tracemalloc.start()
    LMNN(n_components=4, max_iter=2).fit(X, y).transform(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * X.shape[0] * X.shape[1] / 3


@pytest.mark.parametrize(
    "metric",
    [
        EvoMetric(3, 4, **SMALL_BUDGET),
        EvoMetric(3, 4, distance="cosine", **SMALL_BUDGET),
        LMNN(3, 4, max_iter=2),
    ],
    ids=["euclidean", "cosine", "lmnn"],
)
def test_empty_columns_use_no_working_memory(metric, rng):
    X, y = make_word_counts(rng, n=60, n_words=2**18)
    metric.fit(X[:, :300], y)  # Excludes the memory of JIT compilation from the trace.
    tracemalloc.start()
    metric.fit(X, y).transform(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * metric.components_.nbytes


@pytest.mark.parametrize(
    "estimator",
    [LMNN(), EvoMetric(diagonal=True), EvoMetric(distance="cosine"), EvoKNNClassifier()],
)
def test_dense_only_estimator_suggests_toarray(estimator, rng):
    with pytest.raises((ValueError, TypeError), match="toarray"):
        estimator.fit(*make_word_counts(rng, 60, 300))
