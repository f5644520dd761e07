import numpy as np
import pytest
from scipy.spatial.distance import cdist

from evometric import retrieval_scores
from evometric.exceptions import DataError


def iter_reference_scores(X, y, k, groups, distance):
    """Each query's precision at k and average precision at R, from their definitions."""
    for i, row in enumerate(cdist(X, X, distance)):
        ranked_indices = [j for j in np.argsort(row, kind="stable") if groups[j] != groups[i]]
        is_relevant = y[ranked_indices] == y[i]
        if R := is_relevant.sum():
            precisions = [is_relevant[: rank + 1].mean() for rank in range(R) if is_relevant[rank]]
            yield is_relevant[:k].mean(), sum(precisions) / R


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_groups", [None, 3, 40])
def test_retrieval_scores_match_definitions(distance, n_groups, monkeypatch, rng):
    monkeypatch.setattr("evometric.learning.objectives.retrieval.MAX_BATCH_NEIGHBORS", 2000)
    y = np.append(rng.choice(5, 119, p=[0.6, 0.2, 0.1, 0.07, 0.03]), 9)
    X = rng.normal(size=(120, 4)) + rng.normal(size=(10, 4))[y]
    groups = n_groups and rng.integers(n_groups, size=120)
    scores = retrieval_scores(X, y, 4, distance=distance, groups=groups)
    expected = np.mean(
        [*iter_reference_scores(X, y, 4, groups if n_groups else range(120), distance)], axis=0
    )
    assert [scores["precision_at_k"], scores["map_at_r"]] == pytest.approx(expected)


def test_retrieval_scores_reject_singleton_classes():
    with pytest.raises(DataError, match="two rows"):
        retrieval_scores(np.eye(5), np.arange(5))
