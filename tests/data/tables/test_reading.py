import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from evometric.data.tables.csv_output import format_csv
from evometric.data.tables.encoder import Encoder
from evometric.data.tables.new_rows import NewRowReader
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.exceptions import DataError, ParameterError

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "größe": _rng.normal(0, 5, 30).round(2),
        "price": _rng.uniform(500, 9000, 30).round(2),
        "town": _rng.choice(["köln", "new york, ny"], 30),
        "kind": np.tile(["cat", "dog", "dog"], 10),
    }
)
CSV = FRAME.to_csv(index=False)


def read_content(tmp_path, content, name="table.csv", **options):
    path = tmp_path / name
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ReadOptions(**{"target": "kind", **options}))


def assert_equals_frame(table):
    np.testing.assert_allclose(table.features.iloc[:, :2], FRAME.iloc[:, :2])
    assert list(table.features.iloc[:, 2]) == list(FRAME["town"])
    assert table.features.shape[1] == 3
    assert list(table.y) == list(FRAME["kind"])


def format_csv_with_prices(format_price, **options):
    return FRAME.assign(price=FRAME["price"].map(format_price)).to_csv(index=False, **options)


CSV_VARIANTS = {
    **{f"separator {s!r}": FRAME.to_csv(index=False, sep=s) for s in ";\t| "},
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": format_csv_with_prices("{:,.2f}".format),
    "european thousands": format_csv_with_prices(
        lambda x: f"{x:,.2f}".translate({44: 46, 46: 44}), sep=";", decimal=","
    ),
    "currency": format_csv_with_prices("${:,.2f}".format),
    "unit": format_csv_with_prices("{} kg".format),
    "square meters": format_csv_with_prices("{} m²".format),
    "currency code": format_csv_with_prices("USD {}".format),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "byte-order mark": "\ufeff" + CSV,
    "CRLF line endings": CSV.replace("\n", "\r\n"),
    "CR line endings": CSV.replace("\n", "\r"),
    "title": "Pets, by kind\n\nExported 2024-01-02,,,\n" + CSV,
    "Excel sep directive": "sep=,\n" + CSV,
    "empty rows": "\n" + CSV.replace("\n", "\n,,,\n\n"),
    "empty margins": "".join(f",{line},,\n" for line in CSV.splitlines()),
    "footnote": CSV + "\nSource: our records\n",
    "total": CSV + "Total,999,,\n",
    "repeated header": CSV[: CSV.index("dog") + 4]
    + CSV.splitlines()[0]
    + "\n"
    + CSV[CSV.index("dog") + 4 :],
    "upper-case header": CSV.replace("kind", " KIND "),
    "mixed-case labels": CSV.replace("dog", " Dog ", 3),
    "trailing period": CSV.replace("köln", "köln.", 1),
    "constant text column": FRAME.assign(source="web").to_csv(index=False),
    "pandas index": FRAME.to_csv(),
    "missing target": CSV + "1,2,köln,NA\n",
    "empty column": FRAME.assign(notes=None).to_csv(index=False),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_are_parsed_identically(variant, tmp_path):
    assert_equals_frame(read_content(tmp_path, CSV_VARIANTS[variant]))


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "serial"])
def test_date_formats_are_inferred(date_format, tmp_path):
    days = pd.date_range("2020", periods=30, freq="3D")
    values = 43831 + 3 * np.arange(30) if date_format == "serial" else days.strftime(date_format)
    table = read_content(tmp_path, FRAME.assign(Date=values).to_csv(index=False))
    assert list(table.features["Date"]) == list(days)


def test_file_formats_are_parsed_identically(tmp_path):
    assert_equals_frame(read_content(tmp_path, gzip.compress(CSV.encode()), "table.csv.gz"))
    assert_equals_frame(read_content(tmp_path, CSV.encode("cp1252"), encoding="cp1252"))
    assert_equals_frame(read_content(tmp_path, CSV.encode("utf-16")))
    assert_equals_frame(read_content(tmp_path, FRAME.to_parquet(), "table.parquet"))
    assert_equals_frame(read_content(tmp_path, CSV.split("\n", 1)[1], target="4", header=False))
    header = "@relation r\n@attribute a real\n@attribute b real\n@attribute c string\n"
    header += "@attribute kind {cat,dog}\n"
    assert_equals_frame(
        read_content(tmp_path, header + "@data\n" + CSV.split("\n", 1)[1], "table.arff")
    )
    with pd.ExcelWriter(tmp_path / "table.xlsx") as writer:
        pd.DataFrame({"Read me": ["first"]}).to_excel(writer, sheet_name="notes")
        FRAME.to_excel(writer, sheet_name="data", startrow=3, startcol=1, index=False)
        writer.sheets["data"]["A1"] = "A title"
    assert_equals_frame(read_content(tmp_path, None, "table.xlsx"))


def test_libsvm_and_npz_have_default_target(tmp_path):
    X, y = FRAME.iloc[:, :2].clip(lower=0).to_numpy(), np.arange(30) % 2
    dump_svmlight_file(X, y, str(tmp_path / "table"), zero_based=False)
    np.savez(tmp_path / "table.npz", X=X, y=y)
    for name in ("table", "table.npz"):
        table = read_content(tmp_path, None, name, target=None)
        np.testing.assert_allclose(table.features, X)
        assert list(table.y) == list(y.astype(str))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CSV.replace(str(FRAME["price"][4]), "many"),
            "line 6: numeric column 'price'.*'many'",
        ),
        (CSV.replace(str(FRAME["price"][4]), "12O"), "line 6.*'12O'"),
        (CSV.replace(str(FRAME["price"][4]), "inf"), "line 6.*'inf'"),
        (CSV.replace(str(FRAME["price"][4]), '"1,5"'), "line 6.*--decimal"),
        ("a;kind\n1,234;x\n5,678;y\n", "'1,234' is ambiguous"),
        (CSV.split("\n", 1)[1], "line 1 contains numbers.*--no-header"),
        (CSV + "1,2,new york, ny,cat\n", "line 32 has more fields"),
        (CSV + CSV.split("\n", 1)[1] * 9 + "1,2,new york, ny,cat\n", "line 302"),
        (CSV.replace("kind", "kinds"), "no column 'kind'. Did you mean 'kinds'"),
        (CSV.replace("price", "town"), "2 columns are named 'town'"),
        (CSV.encode("cp1252"), "--encoding"),
        (CSV.encode("utf-16-le"), "--encoding"),
        ("z,kind\n" + "z,u\nq,kind\nz,kind\n" * 9, "--no-header"),
        ("a;b;kind\n2.125;20,5;x\n", "decimal mark or a thousands separator"),
        ("", "file is empty"),
        ("a,kind\n", "no rows"),
        ("a,kind\na,kind\n", "no rows"),
    ],
)
def test_invalid_file_error_reports_cause_and_location(content, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(30)),
        ("n", _rng.permutation(30) + 100),
        ("customerId", _rng.integers(9, size=30)),
        ("userid", _rng.integers(10**6, size=30)),
        ("index", np.arange(30) % 15),
        ("Sample number", _rng.integers(10**6, size=30)),
        ("who", [f"person {i}" for i in range(30)]),
    ],
)
def test_ids_are_not_features_unless_declared(name, values, tmp_path):
    csv_text = FRAME.assign(**{name: values}).to_csv(index=False)
    table = read_content(tmp_path, csv_text)
    assert_equals_frame(table)
    assert list(table.ids) == [name]
    assert name in read_content(tmp_path, csv_text, feature=name).features


@pytest.mark.parametrize("name", ["income", "sales_to_date", "width"])
def test_unique_integer_measurements_are_features(name, tmp_path):
    csv_text = pd.concat([pd.Series(_rng.integers(10**4, 10**5, 30), name=name), FRAME], axis=1)
    assert name in read_content(tmp_path, csv_text.to_csv(index=False)).features


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (FRAME["price"], "regression"),
        (FRAME["price"].round(), "regression"),
        (np.arange(30) % 3, "classification"),
        (np.tile(["+", "-"], 15), "classification"),
    ],
)
def test_task_is_inferred_from_target(values, task, tmp_path):
    assert read_content(tmp_path, FRAME.assign(kind=values).to_csv(index=False)).task == task


def test_encoder_imputes_from_training_rows_only():
    rows = pd.DataFrame(
        {"x": [1, 3, 8, np.nan, 1e6], "c": pd.Categorical(["b", "a", "b", None, "new"])}
    )
    X, is_imputed = Encoder.fit(rows[:3]).transform(rows)
    np.testing.assert_allclose(X[[1, 3, 4]], [[3, 0, 1], [3, 2 / 3, 1 / 3], [1e6, 2 / 3, 1 / 3]])
    assert is_imputed[3:].tolist() == [[True, True], [False, True]]


def test_format_csv_escapes_formulas_but_not_numbers():
    table = pd.DataFrame({"=a": ["=1+1", "@x", "-2+3", "-1.5", " +cmd", "-"], "b": -1.5})
    assert format_csv(table).replace(",-1.5", "").splitlines() == [
        "'=a,b",
        "'=1+1",
        "'@x",
        "'-2+3",
        "-1.5",
        "' +cmd",
        "-",
    ]


def make_unsupported_zip():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("table.csv", CSV)
        archive.infolist()[0].compress_type = 9  # Deflate64, which zipfile cannot decompress.
    return file.getvalue()


CORRUPT_FILES = {
    "truncated.csv.gz": gzip.compress(CSV.encode())[:-20],
    "deflate64.zip": make_unsupported_zip(),
    "invalid_utf8.parquet": FRAME.to_parquet(compression=None).replace(b"york", b"yo\xffk"),
    **{f"text.{suffix}": CSV for suffix in ("xlsx", "parquet", "npz", "arff")},
}


@pytest.mark.parametrize("name", CORRUPT_FILES)
def test_corrupt_file_raises_data_error(name, tmp_path):
    with pytest.raises(DataError, match=name):
        read_content(tmp_path, CORRUPT_FILES[name], name)


def test_invalid_arff_date_format_raises_data_error(tmp_path):
    header = "@relation r\n@attribute day date yyyy-yyyy\n@attribute kind {cat,dog}\n@data\n"
    with pytest.raises(DataError, match=r"'day'.*invalid date format"):
        read_content(tmp_path, header + "2020-2021,cat\n2021-2022,dog\n", "table.arff")


def test_integer_beyond_float_range_does_not_overflow(tmp_path):
    assert_equals_frame(read_content(tmp_path, FRAME.assign(n="9" * 400).to_csv(index=False)))


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"separator": "ab"}, {"decimal": ";"}], ids=str
)
def test_invalid_file_option_raises_parameter_error(options, tmp_path):
    reader = NewRowReader.from_table(read_content(tmp_path, CSV), ReadOptions(), None)
    with pytest.raises(ParameterError, match=next(iter(options))):
        reader.read_rows(tmp_path / "table.csv", options)


def test_absent_libsvm_categorical_feature_is_zero(tmp_path):
    libsvm_text = "0 1:0.5 2:1\n1 1:1.5\n" * 5
    table = read_content(tmp_path, libsvm_text, "train.svm", target=None, categorical="feature 2")
    (tmp_path / "new.svm").write_text("1 1:1.5\n")
    reader = NewRowReader.from_table(table, ReadOptions(), None)
    assert reader.read_rows(tmp_path / "new.svm", {}).X.tolist() == [[1.5, 0, 1]]
