"""A read option is applied or rejected, never ignored."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from evometric import TableEncoder
from evometric.data.tables.new_rows import NewRowReader
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.exceptions import ParameterError
from evometric.study.data_config import DataConfig
from evometric.study.datasets import Dataset

FRAME = pd.DataFrame({"x": np.sin(np.arange(20)).round(2), "label": np.arange(20) % 2})
ARFF_HEADER = "@relation r\n@attribute x real\n@attribute label {0,1}\n@data\n"
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": FRAME.to_parquet,
    "npz": lambda path: np.savez(path, **FRAME),
    "arff": lambda path: path.write_text(ARFF_HEADER + FRAME.to_csv(index=False, header=False)),
    "svm": lambda path: dump_svmlight_file(FRAME[["x"]], FRAME["label"], str(path)),
}
OPTIONS = {
    "separator": ",",
    "encoding": "utf-8",
    "decimal": ".",
    "sheet": "Sheet1",
    "header": False,
}
INAPPLICABLE_OPTIONS = {
    "csv": ["sheet"],
    "xlsx": ["separator", "encoding"],
    "parquet": list(OPTIONS),
    "npz": list(OPTIONS),
    "arff": ["separator", "decimal", "sheet", "header"],
    "svm": ["separator", "decimal", "sheet", "header"],
}


def write_table(directory, suffix):
    path = directory / f"table.{suffix}"
    WRITERS[suffix](path)
    return path


@pytest.fixture
def reader():
    return TableEncoder().fit(FRAME[["x"]]).reader_


@pytest.mark.parametrize("suffix", WRITERS)
def test_option_of_another_format_is_rejected(suffix, reader, tmp_path):
    path = write_table(tmp_path, suffix)
    for name in INAPPLICABLE_OPTIONS[suffix]:
        with pytest.raises(ParameterError, match=f"{name}.* does not apply to .*table.{suffix}"):
            read_table(path, ReadOptions(target="label", **{name: OPTIONS[name]}))
        with pytest.raises(ParameterError, match=f"{name}.* does not apply to .*table.{suffix}"):
            reader.read_rows(path, {name: OPTIONS[name]})
    applicable_options = {
        name: OPTIONS[name] for name in OPTIONS.keys() - {*INAPPLICABLE_OPTIONS[suffix], "header"}
    }
    table = read_table(path, ReadOptions(target="label", **applicable_options))
    assert list(table.features.iloc[:, 0]) == list(FRAME["x"])


@pytest.mark.parametrize("name", OPTIONS)
def test_file_option_is_rejected_for_dataframe(name, reader):
    with pytest.raises(ParameterError, match=f"{name}.* does not apply to a DataFrame"):
        reader.read_rows(FRAME, {name: OPTIONS[name]})


@pytest.mark.parametrize(
    ("options", "hint"),
    [({"seperator": ";"}, "Did you mean 'separator'"), ({"drop": "x"}, "Choose from: header")],
)
def test_unknown_keyword_is_rejected(options, hint, reader, tmp_path):
    for table in (FRAME, write_table(tmp_path, "csv")):
        with pytest.raises(TypeError, match=f"{next(iter(options))}.*{hint}"):
            reader.read_rows(table, options)


def test_sheet_on_csv_is_a_command_line_error(run_command, tmp_path):
    path = write_table(tmp_path, "csv")
    status, _, errors = run_command("fit", path, "--target", "label", "--sheet", "Data")
    assert status != 0
    assert "--sheet" in errors
    assert "Traceback" not in errors


def test_stored_header_setting_is_not_rejected_for_another_format(tmp_path):
    FRAME.to_csv(tmp_path / "train.csv", index=False, header=False)
    options = ReadOptions(target="2", header=False)
    reader = NewRowReader.from_table(read_table(tmp_path / "train.csv", options), options, None)
    assert list(reader.read_rows(write_table(tmp_path, "parquet"), {}).X[:, 0]) == list(FRAME["x"])


@pytest.mark.parametrize("suffixes", [("csv", "xlsx"), ("xlsx", "csv")])
def test_config_option_may_apply_to_either_file(suffixes, tmp_path):
    train_path, test_path = (write_table(tmp_path, suffix) for suffix in suffixes)
    data_config = DataConfig(
        path=train_path, test=test_path, target="label", sheet="Sheet1", separator=","
    )
    assert list(Dataset.load(data_config).table.features["x"]) == 2 * list(FRAME["x"])
