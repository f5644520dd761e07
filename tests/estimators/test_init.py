import numpy as np
import pytest
from sklearn.datasets import load_diabetes

from evometric import LMNN, EvoKNNClassifier, EvoMetric, load, run_experiment, save
from evometric.exceptions import ParameterError
from evometric.experiment import plan_experiment

PRESETS = ["guided", "islands", "classic"]
NO_EVOLUTION = {"n_generations": 0, "mutation_strength": 0.2, "n_references": 0}


def make_high_frequency_data(rng, n_columns=30):
    """The class oscillates with column 7, too fast for a search to detect. Its scale is 1e-3."""
    X = rng.normal(size=(300, n_columns))
    y = (np.sin(6 * X[:, 7]) > 0).astype(int)
    X[:, 7] *= 1e-3
    return X, y


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_components": 2}, {"diagonal": True}])
@pytest.mark.parametrize("preset", PRESETS)
def test_init_matrix_is_in_input_units(preset, options, rng):
    X, y = make_high_frequency_data(rng)
    L = np.eye(30)[[7, 0]] * [[1000], [0.01]]
    assert EvoMetric(preset=preset, **NO_EVOLUTION, **options).fit(X, y).loo_error_ > 0.15
    assert EvoMetric(preset=preset, init=L, **NO_EVOLUTION, **options).fit(X, y).loo_error_ < 0.1


def test_ensemble_accepts_init_matrix(rng):
    X, y = make_high_frequency_data(rng)
    model = EvoKNNClassifier(init=np.eye(30)[[7]].tolist(), n_generations=0).fit(X[:250], y[:250])
    assert model.score(X[250:], y[250:]) > 0.85


@pytest.mark.parametrize("init", ["LDA", "lmnn", "nca", ["identity", "pca", LMNN()]])
@pytest.mark.parametrize("preset", ["islands", "classic"])
def test_init_names_and_transformers_outperform_identity(preset, init, wine):
    baseline_metric = EvoMetric(preset=preset, population_size=4, **NO_EVOLUTION).fit(*wine)
    initialized_metric = EvoMetric(preset=preset, population_size=4, init=init, **NO_EVOLUTION).fit(
        *wine
    )
    assert initialized_metric.loo_error_ < baseline_metric.loo_error_


@pytest.mark.parametrize("preset", PRESETS)
def test_warm_start_continues_from_previous_fit(preset, rng, tmp_path):
    X, y = make_high_frequency_data(rng)
    save(
        EvoMetric(preset=preset, init=np.eye(30)[[7]], **NO_EVOLUTION).fit(X, y), tmp_path / "model"
    )
    metric = load(tmp_path / "model").set_params(init=None, warm_start=True)
    assert metric.fit(X, y).loo_error_ < 0.1
    assert metric.init is None
    assert metric.set_params(warm_start=False).fit(X, y).loo_error_ > 0.15


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ("lmn", "Did you mean 'lmnn'"),
        ("lmnn", "requires a classification target"),
        (np.eye(3), "each of the 10 columns"),
        (np.full((1, 10), np.nan), "must be finite"),
        (3, "names, matrices or transformers"),
    ],
)
def test_invalid_init_raises_parameter_error(init, message):
    with pytest.raises(ParameterError, match=message):
        EvoMetric(init=init).fit(*load_diabetes(return_X_y=True))


@pytest.mark.slow
def test_config_sweeps_init_list_but_not_matrix_rows(tmp_path, disable_figures):
    config = {"data": "iris", "preset": "islands", "n_generations": 1, "seeds": 1, "baselines": []}
    results = run_experiment(config | {"init": ["pca", ["lda", "lmnn"]], "output": tmp_path})
    assert list(results["setting"]) == ["init=pca", "init=['lda', 'lmnn']"]
    assert len(plan_experiment(config | {"init": [[0, 0, 1, 0], [0, 0, 0, 1]]}).runs) == 1
    with pytest.raises(ValueError, match="names and matrices"):
        plan_experiment(config | {"init": LMNN()})
