"""Counts the rows that searches and updates read, on data that float32 cannot represent well."""

import numpy as np
import pytest
from reference import search_brute_force

from evometric import IDistanceIndex
from evometric.neighbors import layout
from evometric.neighbors.search import find_nearest

FILL_VALUES = [1e9, -1e20, 9.97e36, np.finfo(float).max]


def insert_fill_value(X, fill_value, fraction, rng):
    X_filled = X.copy()
    X_filled[rng.random(len(X)) < fraction, 0] = fill_value
    return X_filled


def estimate_float64_reads(index, query, rng):
    """Estimate the fraction of rows that a search reads in float64.

    Each probe sets one row's float64 copy to `query`. The search returns that row only if it reads
    it.
    """
    original_layout = index.tree_.layout
    probe_ids = rng.permutation(len(original_layout.points))[:100]
    hit_count = 0
    for probe_id in probe_ids:
        points = original_layout.points.copy()
        points[probe_id] = query
        hit_count += (
            probe_id in find_nearest(original_layout._replace(points=points), query[None], 3)[1]
        )
    return hit_count / len(probe_ids)


@pytest.fixture
def packed_counts(monkeypatch):
    """Records how many rows each call writes to leaves, or scans for duplicates."""
    row_counts = []
    fill_leaves, select_first_duplicates = layout._fill_leaves, layout.select_first_duplicates

    def count_packed(fields, order, *arguments):
        row_counts.append(len(order))
        return fill_leaves(fields, order, *arguments)

    def count_scanned(rows, limit):
        row_counts.append(len(rows))
        return select_first_duplicates(rows, limit)

    monkeypatch.setattr(layout, "_fill_leaves", count_packed)
    monkeypatch.setattr(layout, "select_first_duplicates", count_scanned)
    return row_counts


@pytest.mark.parametrize("fill_value", FILL_VALUES)
@pytest.mark.parametrize("fraction", [0, 0.2])
def test_fill_values_do_not_cause_full_scan(fill_value, fraction, rng):
    X = insert_fill_value(rng.normal(size=(6000, 3)), fill_value, fraction, rng)
    index = IDistanceIndex("kmeans").fit(X)
    for query in np.array([[0.1, 0.2, 0.3], [fill_value, 0.2, 0.3]]):
        assert estimate_float64_reads(index, query, rng) <= 0.1


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize("fill_value", [-9999, 1e9, 9.97e36])
def test_distant_queries_match_brute_force(fill_value, p, rng):
    X = rng.normal(size=(3000, 3))
    Q = insert_fill_value(X[:20], fill_value, 1, rng)
    index = IDistanceIndex("kmeans", p=p).fit(X)
    index.remove(range(5))
    for k in (1, 10, 600):
        expected_distances, expected_ids = search_brute_force(Q, X[5:], k, p)
        distances, ids = index.kneighbors(Q, k)
        np.testing.assert_array_equal(ids, expected_ids + 5)
        np.testing.assert_allclose(distances, expected_distances, rtol=1e-12)
    all_distances, neighbor_indices = search_brute_force(Q, X[5:], len(X), p)
    radii = all_distances[:, 30]
    for q, ids in enumerate(index.radius_neighbors(Q, radii, return_distance=False)):
        np.testing.assert_array_equal(ids, neighbor_indices[q, all_distances[q] <= radii[q]] + 5)


@pytest.mark.parametrize("fill_value", FILL_VALUES)
def test_add_fill_value_repacks_one_partition(fill_value, packed_counts, rng):
    X = rng.normal(size=(6000, 3))
    index = IDistanceIndex("kmeans").fit(X)
    packed_counts.clear()
    ids = index.add([[fill_value, 0, 0]])
    assert 0 < sum(packed_counts) < len(X) / 20
    assert index.kneighbors([[fill_value, 0, 1]], 1, False).tolist() == [ids.tolist()]


def test_add_many_fill_values_rebalances_partitions(packed_counts, rng):
    index = IDistanceIndex("kmeans").fit(rng.normal(size=(6000, 3)))
    for _ in range(10):
        index.add(insert_fill_value(rng.normal(size=(300, 3)), 9.97e36, 1, rng))
    packed_counts.clear()
    index.add([[9.97e36, 0, 0]])
    assert 0 < sum(packed_counts) < 1000


def test_moderate_growth_keeps_reference_points(rng):
    X = rng.integers(2, size=(9000, 2))  # All four partitions are oversized after fit.
    index = IDistanceIndex("kmeans").fit(X[:6000])
    expected = index.reference_points_
    index.add(X[6000:])
    np.testing.assert_array_equal(index.reference_points_, expected)


def test_frame_is_rescaled_when_added_rows_exceed_scale(rng):
    index = IDistanceIndex("kmeans", 1).fit(rng.normal(size=(20, 3)) * 1e-12)
    index.add(rng.normal(size=(3000, 3)))
    assert estimate_float64_reads(index, np.ones(3), rng) <= 0.1


def test_updates_on_binary_data_repack_only_their_partitions(packed_counts, rng):
    X = rng.integers(2, size=(8000, 6)).astype(float)
    index, live_ids = IDistanceIndex("kmeans").fit(X), np.arange(len(X))
    index.kneighbors(X[:1], 4)
    for step in range(8):
        packed_counts.clear()
        query = X[step : step + 1] + step % 2 / 4
        if step % 4 < 2:
            removed_ids = index.kneighbors(query, 3, False)[0]
            index.remove(removed_ids)
            live_ids = np.setdiff1d(live_ids, removed_ids)
        else:
            X, live_ids = np.r_[X, query], np.r_[live_ids, index.add(query)]
        ids = index.kneighbors(query, 4, False)
        np.testing.assert_array_equal(ids, live_ids[search_brute_force(query, X[live_ids], 4)[1]])
        assert 0 < sum(packed_counts) < len(X) / 4
