import numpy as np
import pytest
from reference import find_misclassified

from evometric import loo_error


@pytest.mark.parametrize("k", [1, 5])
def test_dropping_later_duplicates_preserves_loo_error(k, rng):
    X, y = rng.integers(2, size=(1500, 2)).astype(float), rng.integers(3, size=1500)
    X[::50] += rng.normal(size=(30, 2))
    assert loo_error(X, y, np.eye(2), k) == find_misclassified(X, y, np.eye(2), k).mean()
