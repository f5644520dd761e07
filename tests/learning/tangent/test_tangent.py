import numpy as np
import pytest
from scipy.ndimage import shift
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

from evometric import EvoKNNClassifier
from evometric.learning.tangent.distance import (
    N_TANGENTS,
    build_tangent_bundles,
    compute_gram_matrices,
    compute_squared_tangent_distances,
)


def test_tangent_distance_equals_least_squares_minimum(rng):
    bundles, stiffness = (
        build_tangent_bundles(rng.random((5, 9, 8), np.float32), 1.0),
        rng.uniform(0.01, 1, N_TANGENTS),
    )
    squared_distances = compute_squared_tangent_distances(
        compute_gram_matrices(bundles[:1], bundles, np.array([[1, 2, 3]])), stiffness
    )
    for candidate_bundle, actual in zip(bundles[1:4], squared_distances[0], strict=False):
        A = np.vstack(
            [
                np.vstack([bundles[0, :N_TANGENTS], candidate_bundle[:N_TANGENTS]]).T,
                np.diag(np.tile(stiffness, 2) ** 0.5),
            ]
        )
        residual_sum_of_squares = np.linalg.lstsq(
            A, np.pad(bundles[0, N_TANGENTS] - candidate_bundle[N_TANGENTS], (0, 2 * N_TANGENTS))
        )[1][0]
        assert actual == pytest.approx(residual_sum_of_squares, rel=1e-2)


@pytest.mark.slow
def test_tangent_distance_is_robust_to_shifts(rng):
    X, y = load_digits(return_X_y=True)
    padded_images = np.pad(X[:700].reshape(-1, 8, 8), ((0, 0), (2, 2), (2, 2)))
    X = np.array(
        [shift(image, rng.uniform(-1.2, 1.2, 2), order=1).ravel() for image in padded_images]
    )
    train_data, test_data = (X[:400], y[:400]), (X[400:], y[400:700])
    model = EvoKNNClassifier(distance="tangent", image_shape=(12, 12)).fit(*train_data)
    assert 1 - model.score(*test_data) < 0.7 * (
        1 - KNeighborsClassifier(3).fit(*train_data).score(*test_data)
    )


def test_tangent_distance_rejects_mismatched_image_shape(wine):
    with pytest.raises(ValueError, match="with 13 pixels"):
        EvoKNNClassifier(distance="tangent", image_shape=(4, 4)).fit(*wine)
