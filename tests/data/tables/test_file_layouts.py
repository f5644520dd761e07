"""Files whose structure is easily misread: long text, declarations, hidden sheets and notes."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from evometric import TableEncoder
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.exceptions import DataError

ROW_COUNT = 42
FRAME = pd.DataFrame(
    {"x": np.sin(np.arange(ROW_COUNT)).round(2), "y": np.resize(["low", "high"], ROW_COUNT)}
)
ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
RECORDS = FRAME.to_csv(index=False, header=False)


def read_text(path, text, **options):
    path.write_text(text)
    return read_table(path, ReadOptions(**options))


def assert_equals_frame(table):
    assert table.features.to_dict("list") == FRAME[["x"]].to_dict("list")
    assert list(table.y) == list(FRAME["y"])


def write_workbook(path, sheets, hidden=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    workbook.active = len(sheets) - 1
    workbook.save(path)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize(
    "punctuation", [[], ["ran,", "stop;"], ["ran,", "end.\n", '"so"'], ["a\n"] * 5], ids=str
)
def test_separator_inference_is_robust_to_long_text(separator, punctuation, rng, tmp_path):
    words = [*["valve", "seal", "the", "pump", "was", "then"] * 5, *punctuation]
    notes = [" ".join([*rng.choice(words, rng.integers(80, 160)), "end"]) for _ in FRAME.index]
    text = FRAME.assign(note=notes)[["x", "note", "y"]].to_csv(index=False, sep=separator)
    table = read_text(tmp_path / "table.csv", text, target="y")
    assert_equals_frame(table)
    assert list(table.ids["note"]) == notes


@pytest.mark.parametrize(
    "declarations",
    [
        "@attribute x real [-9.0, 9.0]\n@attribute y {low, high}\n@inputs x\n@outputs y",
        "@attribute x real[-9.0,9.0]\n@attribute y{low,high}\n@input x\n@output y",
    ],
)
def test_keel_output_is_default_target(declarations, tmp_path):
    header = f"@relation toy\n{declarations}\n@data\n"
    records = RECORDS.replace(",", ", ")
    assert_equals_frame(read_text(tmp_path / "table.dat", header + records))
    table = read_text(tmp_path / "table.dat", f"{header}{records}<null>, low\n")
    assert np.isnan(table.features["x"].iloc[-1])


def test_keel_attribute_outside_inputs_is_excluded(tmp_path):
    header = "@relation toy\n@attribute x real\n@attribute y {low, high}\n@attribute z real\n"
    text = header + "@inputs x\n@outputs y\n@data\n" + RECORDS.replace("\n", ",1.5\n")
    assert_equals_frame(read_text(tmp_path / "table.dat", text))


def format_arff(declared_format, texts):
    header = f"@relation r\n@attribute day date {declared_format}\n@attribute y {{low,high}}\n"
    return header + "@data\n" + "".join(f"{text},low\n{text},high\n" for text in texts)


@pytest.mark.parametrize(
    ("declared_format", "text", "expected"),
    [
        ('"yy-MM-dd"', "22-07-18", "2022-07-18"),
        ("MM.dd.yyyy", "07.08.2022", "2022-07-08"),
        ("yyyyMMdd", "20220718", "2022-07-18"),
        ("'d MMM yy h:mm a'", "'8 Jul 22 8:05 PM'", "2022-07-08 20:05"),
        ("\"yy-MM-dd'T'HH:mm:ssZ\"", "22-07-18T20:00:00+0200", "2022-07-18 20:00"),
        ("", "2022-07-18T20:00:00", "2022-07-18 20:00"),
    ],
)
def test_arff_date_follows_declared_format(declared_format, text, expected, tmp_path):
    table = read_text(tmp_path / "t.arff", format_arff(declared_format, [text, "?"]), target="y")
    assert table.features["day"].iloc[0] == pd.Timestamp(expected)
    assert pd.isna(table.features["day"].iloc[-1])


def test_arff_date_in_another_format_is_rejected(tmp_path):
    with pytest.raises(DataError, match=r"row 3.*'day'.*'18/07/2022'"):
        read_text(
            tmp_path / "t.arff", format_arff("yy-MM-dd", ["22-07-18", "18/07/2022"]), target="y"
        )


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    path = tmp_path / "table.xlsx"
    write_workbook(path, {"Old": ROWS[:21], "Data": ROWS}, hidden=["Old"])
    assert_equals_frame(read_table(path, ReadOptions(target="y")))
    assert len(read_table(path, ReadOptions(target="y", sheet="Old")).y) == 20


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "notes",
    [
        [["Source: the March survey"], ["Figures are", "provisional"]],
        [[None, "provisional"], [], ["Checked by", "Ann", "in May"], []],
    ],
)
def test_footnotes_after_empty_row_are_skipped(suffix, notes, tmp_path):
    path, rows = tmp_path / f"table.{suffix}", [*ROWS, [], *notes]
    if suffix == "xlsx":
        write_workbook(path, {"Data": rows})
    else:
        pd.DataFrame([[*row, None, None, None][:3] for row in rows]).to_csv(
            path, index=False, header=False
        )
    table = read_table(path, ReadOptions(target="y"))
    assert_equals_frame(table)
    assert any("notes" in note and "45" in note for note in table.notes)
    assert list(TableEncoder().fit(FRAME[["x"]]).transform(path)[:, 0]) == list(FRAME["x"])


def test_records_after_an_empty_row_are_kept(tmp_path):
    text = f"x,y\n{RECORDS}\n"
    assert read_text(tmp_path / "t.csv", text + "0.5,new\n", target="y").y[-1] == "new"
    assert len(read_text(tmp_path / "t.csv", text + "?,low\n", target="y").y) == ROW_COUNT + 1
    with pytest.raises(DataError, match=r"line 45.*'invalid'"):
        read_text(tmp_path / "t.csv", text + "invalid,low\n", target="y")
