from pathlib import Path

import pytest

from evometric.exceptions import ParameterError
from evometric.experiment import plan_experiment
from evometric.study.config import Config
from evometric.study.manifest import replace_report
from evometric.study.store import Store

TABLE = "x,kind\n" + "".join(f"{i / 7},{'ab'[i % 2]}\n" for i in range(20))


@pytest.fixture
def write_study(tmp_path):
    """Return a function that writes tables and a config, in a directory whose name has brackets."""

    def write_study(data, *file_names):
        directory = tmp_path / "study[1]"
        for name in file_names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(TABLE)
        (directory / "study.yaml").write_text(f"data: {data}\n")
        return directory / "study.yaml"

    return write_study


@pytest.mark.parametrize(
    ("data", "file_names", "expected"),
    [
        ("sets/*.csv", ["sets/b.csv", "sets/a.csv", "sets/.c.csv", "sets/d.csv/e.csv"], ["a", "b"]),
        ("'*'", ["b.csv", "a.csv"], ["a", "b"]),
        ("'set[12].csv'", ["set1.csv", "set2.csv", "set3.csv"], ["set1", "set2"]),
        ("'set[12].csv'", ["set1.csv", "set[12].csv"], ["set[12]"]),
        ("'v[1]/*.csv'", ["v[1]/a.csv", "v1/b.csv"], ["a"]),
        ("'**/*.csv'", ["s/b/all.csv", "s/a/all.csv", "s/c.csv"], ["a/all", "b/all", "c"]),
        ("'a.*'", ["a.1.csv", "a.2.csv"], ["a.1.csv", "a.2.csv"]),
        ("[iris, '*.csv']", ["iris.csv", "a.csv"], ["iris", "a", "iris.csv"]),
        ("{path: '*.csv', name: only}", ["a.csv"], ["only"]),
    ],
)
def test_glob_expands_to_sorted_unique_names(data, file_names, expected, write_study):
    config = Config.read(write_study(data, *file_names))
    assert [entry.name for entry in config.data] == expected
    assert all(entry.path.is_file() for entry in config.data if entry.path)


def test_absolute_glob_is_expanded(write_study):
    directory = write_study("iris", "b.csv", "a.csv").parent
    config = Config.read({"data": directory / "*.csv"})
    assert [entry.path for entry in config.data] == [directory / "a.csv", directory / "b.csv"]


def test_glob_equals_literal_entries_and_skips_results(write_study, monkeypatch):
    entries = "[{path: a.csv, target: kind}, {path: sets/b.csv, target: kind}]"
    path = write_study(entries, "a.csv", "sets/b.csv")
    monkeypatch.chdir(path.parent)
    plan = plan_experiment(path.name, overrides=["output=."])
    for directory in (Path(), Path("results/earlier")):
        Store(directory, plan, overwrite=False)
        replace_report(directory, {"results.csv": b"", "figures/final.png": b""})
    write_study("{path: '**/*', target: kind}")
    assert [run.key for run in plan_experiment(path.name).runs] == [run.key for run in plan.runs]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("sets/*.arff", r"line 1: data.path: no data file matches 'sets/\*.arff'"),
        ("{path: '*.csv', name: x}", "data.name: applies to one data set, but this entry has 2"),
        ("{path: '*.csv', test: t.txt}", "data.test: applies to one data set"),
        ("[a.csv, '*.csv']", "duplicate data set name 'a'"),
    ],
)
def test_invalid_glob_is_rejected(data, message, write_study):
    with pytest.raises(ParameterError, match=message):
        Config.read(write_study(data, "a.csv", "b.csv"))
