"""OpenML data sets, through the real `fetch_openml` with its `urlopen` replaced by a mock."""

import hashlib
import io
import json
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlparse

import numpy as np
import pytest

from evometric import load_run
from evometric.exceptions import DataError, ParameterError
from evometric.experiment import plan_experiment

COLUMNS = {
    "key": "numeric",
    "size": "numeric",
    "color": "{3,5}",
    "stars": "numeric",
    "class": "{1,2}",
}
ROWS = [[i, i * 7 % 40 / 4, [3, 5, 5][i % 3], i % 4, 1 + i % 2] for i in range(40)]


class Response(io.BytesIO):
    def info(self):
        return {}


class MockOpenML:
    def __init__(self):
        self.responses = {}
        self.is_online = True

    def add_dataset(self, data_id, name, rows=ROWS, target="class", is_sparse=False):
        lines = ["@relation r", *(f"@attribute {n} {t}" for n, t in COLUMNS.items()), "@data"]
        for row in rows:
            sparse_row = "{" + ",".join(f"{i} {x}" for i, x in enumerate(row) if x) + "}"
            lines.append(sparse_row if is_sparse else ",".join(map(str, row)))
        content = "\n".join(lines).encode()
        description = {
            "name": name,
            "description": "",
            "status": "active",
            "format": "Sparse_ARFF" if is_sparse else "ARFF",
            "url": f"https://openml.invalid/download/{data_id}",
            "md5_checksum": hashlib.md5(content).hexdigest(),
            **({"default_target_attribute": target} if target else {}),
        }
        features = [
            {
                "index": str(i),
                "name": column,
                "data_type": "numeric" if column_type == "numeric" else "nominal",
                "is_target": str(column == target).lower(),
                "is_ignore": "false",
                "is_row_identifier": str(column == "key").lower(),
                "number_of_missing_values": str(sum(row[i] == "?" for row in rows)),
            }
            for i, (column, column_type) in enumerate(COLUMNS.items())
        ]
        self.responses[f"/download/{data_id}"] = content
        for path, document in {
            "": {"data_set_description": description},
            "features/": {"data_features": {"feature": features}},
            "qualities/": {},
        }.items():
            self.responses[f"/api/v1/json/data/{path}{data_id}"] = json.dumps(document).encode()

    def open_url(self, request):
        if not self.is_online:
            raise URLError("Name or service not known")
        if (content := self.responses.get(urlparse(request.full_url).path)) is None:
            raise HTTPError(request.full_url, 412, "Precondition Failed", None, io.BytesIO())
        return Response(content)


@pytest.fixture(autouse=True)
def openml(monkeypatch, tmp_path):
    mock = MockOpenML()
    mock.add_dataset(1, "toys")
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr("sklearn.datasets._openml.urlopen", mock.open_url)
    monkeypatch.setattr("sklearn.datasets._openml.time.sleep", lambda seconds: None)
    return mock


def load_table(**entry):
    (dataset,) = plan_experiment({"data": entry, "seeds": 1}).datasets.values()
    return dataset.table


@pytest.mark.parametrize("is_sparse", [False, True])
def test_columns_have_their_declared_types(is_sparse, openml):
    openml.add_dataset(2, "toys", is_sparse=is_sparse)
    table = load_table(openml=2)
    assert (table.task, list(table.y)) == ("classification", [str(row[4]) for row in ROWS])
    assert table.features.to_dict("list") == {
        "size": [row[1] for row in ROWS],
        "color": [str(row[2]) for row in ROWS],
        "stars": [row[3] for row in ROWS],
    }


def test_numeric_target_implies_regression_unless_task_is_set():
    table = load_table(openml=1, target="stars", drop="class")
    assert (table.task, list(table.features)) == ("regression", ["size", "color"])
    assert load_table(openml=1, target="stars", task="classification").task == "classification"


def test_names_are_unique(openml):
    for data_id, name in {2: "iris", 3: "pets", 4: "pets", 5: "toys"}.items():
        openml.add_dataset(data_id, name)
    plan = plan_experiment({"data": ["iris", {"openml": [1, 2, 4, 3]}, {"openml": 5, "name": "x"}]})
    expected = ["iris", "toys", "iris-2", "pets-4", "pets-3", "x"]
    assert list(plan.datasets) == [entry.name for entry in plan.config.data] == expected


@pytest.mark.usefixtures("shorten_pressure_simulation")
def test_run_with_missing_values_is_loaded_from_cache(openml, store_runs, tmp_path):
    rows = [[0, 1, 3, 1, "?"], [1, "?", "?", 1, 1], *ROWS[2:]]
    openml.add_dataset(2, "pets", rows)
    config = {"data": {"openml": 2}, "seeds": 1, "baselines": [], "output": tmp_path / "results"}
    options = {"preset": "classic", "n_generations": 0, "n_references": 0}
    directory = store_runs(plan_experiment(config | options))
    openml.is_online = False
    run = load_run(directory, dataset="pets")
    assert list(run.data.y) == [str(rows[1 + i][4]) for i in run.train]
    assert run.data.X.shape[1] == 4  # `color` is one-hot encoded.
    assert np.isfinite(run.data.X).all() and np.isfinite(run.data.X_test).all()


@pytest.mark.parametrize(
    ("is_online", "message"),
    [(True, "data_id 9 not found"), (False, "Cannot download OpenML data set 9 (Name or service")],
)
def test_failed_download_is_reported_without_traceback(is_online, message, openml, run_command):
    openml.is_online = is_online
    Path("study.yaml").write_text("data: {openml: [9]}")
    exit_code, _, stderr = run_command("run", "study.yaml", "--dry-run")
    assert exit_code != 0
    assert message in " ".join(stderr.split())
    assert "Traceback" not in stderr and "Retrying" not in stderr and "unexpected" not in stderr


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"openml": [1, 2], "name": "x"}, "data.name: applies to one data set"),
        ({"openml": [1, 1]}, "OpenML data set 1 is listed twice"),
        ({"openml": 1, "path": "a.csv"}, "data.path: cannot be combined with `openml`"),
        ({"openml": 1, "test": "a.csv"}, "data.test: cannot be combined with `openml`"),
        ({"openml": 1, "separator": ";"}, "does not apply to an OpenML data set"),
        ({"openml": "iris"}, "data.openml: .*integer"),
        ({"openml": []}, "data.openml: .*at least 1"),
        ({"openml": 1, "target": "clas"}, "OpenML data set 1 has no column 'clas'.*'class'"),
        ({"openml": 2}, "No target column is set for OpenML data set 2"),
        ({"openml": 3}, "No target column is set for OpenML data set 3"),
    ],
)
def test_invalid_entry_is_rejected(entry, message, openml):
    openml.add_dataset(2, "unlabeled", target=None)
    openml.add_dataset(3, "multilabel", target="class,color")
    with pytest.raises((ParameterError, DataError), match=message):
        load_table(**entry)
