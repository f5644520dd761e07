"""Columns whose type or values are easily misread: codes, dates, times and booleans."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow
import pytest

from evometric import TableEncoder
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.data.tables.target_column import map_to_train_labels
from evometric.exceptions import DataError

ROW_COUNT = 42
FRAME = pd.DataFrame(
    {"x": np.sin(np.arange(ROW_COUNT)).round(2), "y": np.resize(["low", "high"], ROW_COUNT)}
)
DAYS = pd.Series(pd.date_range("2021-01-02", periods=ROW_COUNT, freq="9D"))
MONTHS = pd.Series(pd.date_range("2009", periods=ROW_COUNT, freq="MS"))


def repeat_values(*values):
    return list(np.resize(np.array(values, object), ROW_COUNT))


@pytest.fixture
def read_column(tmp_path):
    def read_column(values, name="c", **options):
        FRAME.assign(**{name: values}).to_csv(tmp_path / "table.csv", index=False)
        return read_table(tmp_path / "table.csv", ReadOptions(target="y", **options))

    return read_column


@pytest.mark.parametrize(
    "codes", [("AA", "Aa", "aa"), ("B/B", "B/b"), ("AaBb", "AABb", "aabb"), ("xK3p", "Xk3P", "q7")]
)
def test_case_distinguishes_codes(codes, read_column):
    values = repeat_values(*codes)
    assert list(read_column(values).features["c"]) == values
    assert list(read_column(values, "y").y) == values
    encoder = TableEncoder().fit(pd.DataFrame({"c": values}))
    for index, code in enumerate(codes):  # A single new row is no evidence of case sensitivity.
        assert encoder.transform(pd.DataFrame({"c": [code]}))[0, index] == 1
        assert list(map_to_train_labels(np.array([code], object), codes, False)) == [code]


@pytest.mark.parametrize(
    "words", [("No", "NO", "no"), ("M", "m"), ("McDonald", "mcdonald"), ("Aaron", "aaron")]
)
def test_case_of_words_is_folded_and_reported(words, read_column):
    table = read_column(repeat_values(*words, "other"))
    assert set(table.features["c"]) == {words[-1], "other"}
    assert any("--keep-case" in note and ": c." in note for note in table.notes)


def test_case_folding_applies_to_new_rows():
    encoder = TableEncoder().fit(pd.DataFrame({"c": repeat_values("aa", "bb")}))
    assert encoder.transform(pd.DataFrame({"c": ["AA", "Aa", "aa"]})).tolist() == [[1, 0]] * 3


@pytest.mark.parametrize(
    "versions",
    [("2.1.10", "2.1.11", "3.2.12"), ("10.11.12", "10.12.14", "11.10.10"), ("1.0.10", "1.20.11")],
)
def test_versions_are_categories(versions, read_column):
    assert list(read_column(repeat_values(*versions)).features["c"]) == repeat_values(*versions)


def test_unpadded_dotted_dates_are_dates(read_column):
    date_strings = [f"{day.day}.{day.month}.{day:%y}" for day in DAYS]
    assert list(read_column(date_strings).features["c"]) == list(DAYS)
    date_strings = repeat_values("1.2.21", "1.3.21")
    for table in (read_column(date_strings, "date"), read_column(date_strings, date_order="dmy")):
        assert table.features.iloc[0, 1] == pd.Timestamp("2021-02-01")


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %I:%M %p +02:00",
        "%m/%d/%Y %I:%M:%S%p -0500",
        "%Y-%m-%d %H:%M:%S EST",
        "%Y-%m-%d %I:%M %p CEST",
        "%Y-%m-%d %H:%M GMT+2",
        "%Y-%m-%d %H:%M:%S America/New_York",
        "%Y-%m-%dT%H:%M:%S.000+02:00[Europe/Berlin]",
        "%a, %d %b %Y %H:%M:%S +0200",
        "%a %b %d %H:%M:%S PDT %Y",
        "%a %b %d %Y %H:%M:%S GMT+0200 (Central European Summer Time)",
        "%d.%m.%Y %H.%M.%S",
        "%d.%m.%Y %H.%M",
    ],
)
def test_timestamps_are_local_times(pattern, read_column):
    expected = DAYS + pd.Timedelta(hours=20)
    assert list(read_column(expected.dt.strftime(pattern)).features["c"]) == list(expected)


@pytest.mark.parametrize("pattern", ["%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y"])
def test_months_are_dates(pattern, read_column):
    assert list(read_column(MONTHS.dt.strftime(pattern)).features["c"]) == list(MONTHS)


@pytest.mark.parametrize("pattern", ["%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y"])
def test_quarters_are_dates(pattern, read_column):
    quarters = MONTHS.dt.to_period("Q")
    actual = read_column(quarters.dt.strftime(pattern)).features["c"]
    assert list(actual) == list(quarters.dt.start_time)


@pytest.mark.parametrize(
    "codes", [("2009-10", "2010-11", "2011-12"), ("1:10", "1:20", "1:40"), ("16:9", "16:10", "4:3")]
)
def test_year_ranges_and_ratios_are_categories(codes, read_column):
    assert list(read_column(repeat_values(*codes)).features["c"]) == repeat_values(*codes)


@pytest.mark.parametrize("pattern", ["%H.%M.%S", "%H:%M:%S", "%H:%M", "%I:%M %p"])
def test_time_of_day_is_a_fraction_of_a_day(pattern, read_column):
    times = pd.Series(pd.date_range("2020", periods=ROW_COUNT, freq="30min"))
    time_strings = times.dt.strftime(pattern)
    np.testing.assert_allclose(read_column(time_strings).features["c"], np.arange(ROW_COUNT) / 48)
    encoder = TableEncoder().fit(time_strings.to_frame("c"))
    for value in (time_strings[36], datetime.time(18), pd.Timedelta(hours=18)):
        assert encoder.transform(pd.DataFrame({"c": [value]})).tolist() == [[0.75]]


def test_invalid_time_is_reported_with_its_line(read_column):
    with pytest.raises(DataError, match=r"line 3.*'late'"):
        read_column(["08:15", "late", *repeat_values("09:30", "17:45")[2:]])


def test_times_are_rejected_for_unitless_column():
    with pytest.raises(DataError, match="training column was unitless"):
        TableEncoder().fit(FRAME[["x"]]).transform(pd.DataFrame({"x": ["12:30"]}))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_durations_are_days_in_every_format(suffix, tmp_path):
    expected = np.where(np.arange(ROW_COUNT) == 3, np.nan, np.arange(ROW_COUNT) % 11 / 8)
    frame, path = FRAME.assign(wait=pd.to_timedelta(expected, "D")), tmp_path / f"table.{suffix}"
    if suffix == "xlsx":
        with pd.ExcelWriter(path) as writer:
            frame.to_excel(writer, index=False)
            for cell in writer.sheets["Sheet1"]["C"]:
                cell.number_format = "[h]:mm:ss"
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    np.testing.assert_allclose(read_table(path, ReadOptions(target="y")).features["wait"], expected)


def test_trailing_minus_is_a_sign(read_column):
    table = read_column(repeat_values("1,200.50-", "7.25-", "3.5"))
    assert list(table.features["c"]) == repeat_values(-1200.5, -7.25, 3.5)


def test_legacy_trailing_minus_unit_preserves_sign():
    reader = replace(TableEncoder().fit(FRAME[["x"]]).reader_, units={"x": "-"})
    assert reader.read_rows(pd.DataFrame({"x": ["7.25-"]}), {}).X.tolist() == [[7.25]]


ARROW_COLUMNS = {
    "text dates": DAYS.dt.strftime("%d/%m/%Y"),
    "date32": DAYS.dt.date,
    "timestamp": DAYS.dt.tz_localize("Asia/Tokyo"),
    "duration": DAYS - DAYS[0],
    "dictionary": pd.Series(repeat_values(3, 5, 8), dtype="category"),
    "codes": pd.Series(repeat_values("NA", "EU")),
    "boolean": pd.Series(repeat_values(True, False)),
}


@pytest.mark.parametrize("name", ARROW_COLUMNS)
def test_pyarrow_column_equals_numpy_column(name, tmp_path):
    frame = FRAME.assign(c=ARROW_COLUMNS[name].mask(FRAME.index == 5))
    arrow_frame = pyarrow.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    encoder = TableEncoder()
    expected = encoder.fit_transform(frame, "y")
    assert expected.shape[1] > 1
    np.testing.assert_array_equal(encoder.transform(arrow_frame), expected)
    np.testing.assert_array_equal(TableEncoder().fit_transform(arrow_frame, "y"), expected)
    if name != "dictionary":  # pandas cannot read back that dtype from its Parquet metadata.
        arrow_frame.to_parquet(tmp_path / "table.parquet")
        np.testing.assert_array_equal(encoder.transform(tmp_path / "table.parquet"), expected)


BOOLEANS = {
    "integer": [1, 0, 0],
    "float": [1.0, 0.0, 0.0],
    "bool": [True, False, False],
    "text": ["TRUE", "FALSE", "FALSE"],
    "nullable": pd.array([True, False, False], "boolean"),
    "pyarrow": pd.array([True, False, False], "bool[pyarrow]"),
}


@pytest.mark.parametrize("options", [{}, {"categorical": "c"}, {"keep_case": True}])
@pytest.mark.parametrize("train_type", ["integer", "bool"])
def test_booleans_match_zero_and_one(train_type, options):
    encoder = TableEncoder(**options)
    expected = encoder.fit_transform(pd.DataFrame({"c": BOOLEANS[train_type]}))
    for values in BOOLEANS.values():
        np.testing.assert_array_equal(encoder.transform(pd.DataFrame({"c": values})), expected)


def test_boolean_labels_match_zero_and_one():
    assert map_to_train_labels(np.array([True, False]), ["0", "1"], False).tolist() == ["1", "0"]
    assert map_to_train_labels(np.array([1, 0]), ["False", "True"], False).tolist() == [
        "True",
        "False",
    ]


def test_booleans_are_rejected_for_non_binary_column():
    with pytest.raises(DataError, match="numeric column 'x' has the invalid value 'True'"):
        TableEncoder().fit(FRAME[["x"]]).transform(pd.DataFrame({"x": [True, False]}))
