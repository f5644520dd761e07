import numpy as np
import pytest
from reference import compute_numerical_gradient, make_xor_dataset

from evometric.data.target import ClassificationTarget, RegressionTarget
from evometric.learning.objectives.soft_vote import SoftVote


@pytest.mark.parametrize("manhattan", [False, True])
@pytest.mark.parametrize("is_regression", [False, True])
def test_soft_vote_gradient_matches_finite_differences(manhattan, is_regression, rng):
    Z, y = make_xor_dataset(rng, 50, 1)
    soft_vote = SoftVote(
        Z,
        RegressionTarget.from_values(Z[:, 0])
        if is_regression
        else ClassificationTarget.from_labels(y)[0],
        manhattan,
    )
    expected = compute_numerical_gradient(lambda x: soft_vote(x)[0], Z, 1e-3)
    assert np.linalg.norm(soft_vote(Z)[1] - expected) < 0.03 * np.linalg.norm(expected)
