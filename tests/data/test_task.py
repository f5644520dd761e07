import numpy as np
import pandas as pd
import pytest

from evometric import EvoMetric, loo_error
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table

_rng = np.random.default_rng(0)
TARGETS = {
    "two labels": (np.tile([-1, 1], 20), "classification"),
    "grades": (_rng.binomial(6, 0.5, 300) + 3, "classification"),
    "eighty numbered classes": (np.arange(240) % 80, "classification"),
    "fractions": (np.arange(40) % 3 / 2, "regression"),
    "prices": (_rng.lognormal(5, 0.5, 900).astype(int) * 1000, "regression"),
    "ranks": (np.arange(40), "regression"),
    "ages": (_rng.normal(45, 9, 2000).astype(int), None),
    "forty codes": (np.arange(400) % 40 * 7 + 100, None),
}


def infer_task_from_array(y, **options):
    X = np.sin(np.arange(len(y)))[:, None]
    return EvoMetric(preset="classic", n_generations=0, n_references=0, **options).fit(X, y).task_


@pytest.mark.parametrize("dtype", [int, float, object])
@pytest.mark.parametrize("name", TARGETS)
def test_inferred_task_is_independent_of_source_and_dtype(name, dtype, tmp_path):
    y, task = TARGETS[name]
    y = y if name == "fractions" else y.astype(dtype)
    pd.DataFrame({"x": np.sin(np.arange(len(y))), "y": y}).to_csv(tmp_path / "t.csv", index=False)

    def infer_task_from_file(**options):
        return read_table(tmp_path / "t.csv", ReadOptions(target="y", **options)).task

    if task:
        assert infer_task_from_array(y) == infer_task_from_file() == task
        return
    with pytest.raises(ValueError, match='task="regression"'):
        infer_task_from_array(y)
    with pytest.raises(ValueError, match="--task regression"):
        infer_task_from_file()
    for explicit_task in ("classification", "regression"):
        assert (
            infer_task_from_array(y, task=explicit_task)
            == infer_task_from_file(task=explicit_task)
            == explicit_task
        )


def test_categorical_target_implies_classification():
    assert (
        infer_task_from_array(pd.Series(TARGETS["ages"][0], dtype="category")) == "classification"
    )


def test_loo_error_treats_float_labels_as_classes(wine):
    X, y = wine
    assert loo_error(X, 7.0 * y, np.eye(13)) == loo_error(X, y, np.eye(13))
