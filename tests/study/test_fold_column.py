from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import LeaveOneGroupOut

from evometric import load_results, load_run
from evometric.exceptions import DataError, ParameterError
from evometric.experiment import plan_experiment
from evometric.study.plan import Plan

pytestmark = pytest.mark.usefixtures("shorten_pressure_simulation")

ENTRY = {"path": "table.csv", "target": "kind", "fold_column": "part"}


@pytest.fixture
def frame(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.normal(size=(60, 2)).round(5), columns=["a", "b"])
    return frame.assign(kind=rng.choice(["x", "y"], 60), part=rng.choice([10, 9, -1], 60))


def plan_frame(frame, entry=None, other_entries=(), **options):
    frame.to_csv("table.csv", index=False)
    data = [ENTRY | (entry or {}), *other_entries]
    config = {"data": data, "seeds": 2, "baselines": [], "preset": "classic", "n_generations": 0}
    return plan_experiment(config | options)


@pytest.mark.parametrize(
    "labels",
    [{}, {10: "b", 9: "c", -1: "a"}, {10: 10.5, 9: 2.5, -1: 3}],
    ids=["int", "str", "float"],
)
def test_each_seed_has_the_folds_of_the_column(labels, frame):
    frame["part"] = frame["part"].map(labels) if labels else frame["part"]
    frame.loc[3, ["kind", "part"]] = None  # A row without a target needs no fold.
    plan = plan_frame(frame)
    frame = frame.dropna()
    expected_splits = list(LeaveOneGroupOut().split(frame, groups=frame["part"].tolist()))
    assert [(run.labels["seed"], run.labels["fold"]) for run in plan.runs] == list(np.ndindex(2, 3))
    for run in plan.runs:
        data = plan.datasets["table"].split_rows(run.split)
        train, test = expected_splits[run.split.fold]
        np.testing.assert_allclose(data.X, frame.iloc[train, :2])
        np.testing.assert_allclose(data.X_test, frame.iloc[test, :2])


def test_fold_counts_differ_between_data_sets(frame):
    frame.assign(part=np.arange(60) % 5).to_csv("five.csv", index=False)
    plan = plan_frame(frame, other_entries=[ENTRY | {"path": "five.csv"}, "iris"], folds=2)
    labels = pd.DataFrame(run.labels for run in plan.runs)
    assert labels.groupby("dataset")["fold"].nunique().to_dict() == {
        "table": 3,
        "five": 5,
        "iris": 2,
    }


def test_run_keys_depend_on_the_folds_but_not_on_unused_keys(frame):
    def get_keys(frame, **options):
        return {run.key for run in plan_frame(frame, **options).runs}

    assert get_keys(frame).isdisjoint(get_keys(frame.assign(part=np.roll(frame["part"], 1))))
    assert get_keys(frame) < get_keys(frame, other_entries=["iris"], folds=4)


def test_load_run_and_control_have_the_same_split(frame, store_runs):
    plan = plan_frame(frame, seeds=1, n_references=0, population_size=4)
    control = Plan.from_config(
        plan.config.model_copy(update={"output": plan.config.output / "control"}), shuffled=True
    )
    run, control_run = (load_run(store_runs(each), fold=1) for each in (plan, control))
    assert load_results(plan.config.output)["fold"].tolist() == [0, 1, 2]
    for each in (run, control_run):
        np.testing.assert_array_equal(each.test, np.flatnonzero(frame["part"] == 9))
        np.testing.assert_allclose(each.data.X_test, frame.iloc[each.test, :2])
    assert list(run.data.y) == list(frame["kind"].iloc[run.train]) != list(control_run.data.y)


def test_unlabeled_vectors_exclude_the_fold_column(frame):
    frame.drop(columns="kind").to_csv("vectors.csv", index=False)
    data = {"path": "vectors.csv", "fold_column": "part"}
    plan = plan_experiment({"data": data, "estimator": "index"})
    split = plan.datasets["vectors"].split_rows(replace(plan.runs[0].split, fold=2))
    np.testing.assert_allclose(split.X_test, frame.loc[frame["part"] == 10, ["a", "b"]])


def test_fold_column_may_also_be_the_groups(frame):
    plan = plan_frame(frame, {"groups": "part"})
    data = plan.datasets["table"].split_rows(plan.runs[0].split)
    assert (data.X.shape[1], len(set(data.groups)), len(set(data.test_groups))) == (2, 2, 1)


@pytest.mark.parametrize(
    ("entry", "options", "message"),
    [
        ({"test": "other.csv"}, {}, "data.test: cannot be combined with `fold_column`"),
        ({}, {"split": "classes"}, "data.fold_column: cannot be combined with `split: classes`"),
        ({}, {"test_size": 0.3}, "test_size: applies to no data set"),
        ({}, {"folds": 3}, "folds: applies to no data set"),
        ({"fold_column": "kind"}, {}, "both `fold_column` and `target`"),
        ({"feature": "Part"}, {}, "both `fold_column` and `feature`"),
        ({}, {"seeds": 70_000}, "exceeds the limit"),
    ],
)
def test_conflicting_key_is_rejected(entry, options, message, frame):
    with pytest.raises(ParameterError, match=message):
        plan_frame(frame, entry, **options)


@pytest.mark.parametrize(
    ("columns", "entry", "message"),
    [
        ({}, {"fold_column": "prat"}, "no column 'prat'.*'part'"),
        ({"part": [1, 2, None] * 20}, {}, "line 4: `fold_column` 'part' has no value"),
        ({"part": 7}, {}, "single value '7'"),
        ({"part": np.arange(60)}, {}, "60 values in 60 rows"),
        ({"site": np.arange(60) // 6}, {"groups": "site"}, "'site' form a group.*several folds"),
    ],
)
def test_invalid_fold_column_is_rejected(columns, entry, message, frame):
    with pytest.raises(DataError, match=message):
        plan_frame(frame.assign(**columns), entry)
