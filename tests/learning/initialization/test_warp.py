import numpy as np
import pytest

from evometric.data.target import ClassificationTarget, RegressionTarget
from evometric.learning.initialization.warp import fit_thresholds


@pytest.mark.parametrize(
    "make_target", [lambda y: ClassificationTarget.from_labels(y)[0], RegressionTarget.from_values]
)
def test_threshold_warp_steps_at_decision_boundary(make_target, rng):
    U = rng.normal(size=(1000, 4))
    warp, weights = fit_thresholds(U, make_target(U[:, 2] > 0.7))
    min_output, output_below_threshold, output_above_threshold, max_output = warp(
        np.outer([-9, 0.65, 0.75, 9], np.ones(4))
    )[:, 2]
    assert output_above_threshold - output_below_threshold > 0.9 * (max_output - min_output) > 0
    assert weights[2] > 0.9 * weights.sum()
    assert warp(U)[:, 2].std() == pytest.approx(1)
