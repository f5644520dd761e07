import pandas as pd
import pytest

from evometric.experiment import plan_experiment
from evometric.study.power import find_power_warnings

STRATEGIES = ["roulette", "sus", "tournament", "rank", "truncation"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"seeds": 9}, []),
        ({"seeds": 8}, ["seeds (8)"]),
        ({"seeds": 4}, ["seeds (4)", "splits (4)"]),
        ({"seeds": 1, "folds": 5}, ["seeds (1)"]),
        ({"seeds": 7, "selection": STRATEGIES[:2]}, []),
        ({"seeds": 5, "selection": "rank"}, []),
        ({"seeds": 5, "selection": "rank", "baselines": "random"}, ["seeds (5)"]),
        ({"seeds": 1, "selection": "rank", "baselines": []}, []),
        ({"data": ["iris", "wine"]}, ["data sets (2)"]),
    ],
)
def test_warnings_name_what_is_too_few(options, expected):
    plan = plan_experiment({"data": "iris", "selection": STRATEGIES} | options)
    warnings = find_power_warnings(plan)
    assert len(warnings) == len(expected)
    assert all(map(str.startswith, warnings, (f"Too few {text}" for text in expected)))


def test_seeds_add_no_splits_to_a_fold_column(tmp_path, rng):
    table = pd.DataFrame({"x": rng.random(30), "y": list("ab" * 15), "fold": [0, 1, 2] * 10})
    table.to_csv(tmp_path / "rows.csv", index=False)
    data = {"path": tmp_path / "rows.csv", "target": "y", "fold_column": "fold"}
    (warning,) = find_power_warnings(plan_experiment({"data": data}))
    assert warning.startswith("Too few splits (3)")
