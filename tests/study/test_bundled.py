import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from evometric.study.bundled import generate_waveform


def test_waveform_has_published_error_and_uninformative_noise():
    features, y = generate_waveform()
    wave_error, noise_error = (
        1
        - cross_val_score(LogisticRegression(max_iter=999), features.filter(like=prefix), y).mean()
        for prefix in ("wave", "noise")
    )
    assert wave_error == pytest.approx(0.14, abs=0.025)
    assert noise_error == pytest.approx(2 / 3, abs=0.04)
