import os

import numba
import numpy as np
import pytest

from evometric.exceptions import DataError
from evometric.kernels.power import compute_power
from evometric.kernels.simd import LANES, load, store
from evometric.learning.ensemble.kriging import compute_kriging_weights
from evometric.neighbors.pairs import Pairs
from evometric.neighbors.search import (
    build_batch_layout,
    find_nearest,
    find_nearest_excluding_self,
    search_neighbors,
)


@pytest.mark.slow
def test_bounds_check_covers_last_vector_lane(run_python):
    code = """
import numpy as np
from evometric.neighbors.pairs import compute_pair_distances
rows = np.array([0, 1])
try:
    compute_pair_distances(np.zeros((2, 15), np.float32), rows[:1], rows, rows[1:], False)
except IndexError:
    print("IndexError")
"""
    assert run_python(code, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}) == "IndexError\n"


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_search_rejects_non_finite_values(value, rng):
    Z = rng.normal(size=(2000, 3))
    Z_non_finite = Z.copy()
    Z_non_finite[::7, 1] = value
    with pytest.raises(DataError, match="overflow"):
        find_nearest_excluding_self(Z_non_finite, 3)
    with pytest.raises(DataError, match="overflow"):
        find_nearest(build_batch_layout(Z, len(Z)), Z_non_finite, 3)


def test_out_of_range_row_indices_raise(rng):
    Z, rows = rng.normal(size=(9, 2)), np.arange(9)
    layout = build_batch_layout(Z, 9)
    with pytest.raises(DataError, match="fewer than 10"):
        find_nearest(layout, Z, 10)
    with pytest.raises(IndexError):
        search_neighbors(layout, Z, 1, groups=(rows, rows[:5]))
    for invalid_rows in (rows - 1, rows + 1):
        with pytest.raises(IndexError):
            search_neighbors(layout, Z, 1, order=invalid_rows)
        with pytest.raises(IndexError):
            Pairs.from_list(rows, invalid_rows, 9)
        with pytest.raises(IndexError):
            compute_kriging_weights(Z, Z, invalid_rows[:, None], np.ones(9), 0.1, False)


@numba.njit
def compute_powers(x, p):
    result = np.empty_like(x)
    for row in range(len(x)):
        store(result, (row,), compute_power(load(x, (row,)), p))
    return result


@pytest.mark.parametrize("p", [1 / 40, 1 / 3, 1.01, 3, 40])
def test_compute_power_is_within_error_bound(p, rng):
    x = (2 ** rng.uniform(-90 / max(p, 1), 90 / max(p, 1), (4000, LANES))).astype(np.float32)
    expected = x.astype(float) ** p
    error_bound = 2.0**-22 * (2 + np.abs(np.log2(expected)))
    assert (np.abs(compute_powers(x, p) / expected - 1) <= error_bound).all()
