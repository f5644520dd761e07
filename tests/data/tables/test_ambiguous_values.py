"""Cells, rows and columns whose interpretation is ambiguous."""

import io
import zipfile

import numpy as np
import pandas as pd
import polars
import pyarrow.parquet
import pytest

from evometric import load
from evometric.data.tables.encoder import Encoder
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table
from evometric.exceptions import DataError
from evometric.study.data_config import DataConfig
from evometric.study.datasets import Dataset

_rng = np.random.default_rng(0)
ROW_COUNT = 40
PETS = pd.DataFrame(
    {
        "width": _rng.normal(5, 1, ROW_COUNT).round(2),
        "height": _rng.normal(9, 2, ROW_COUNT).round(1),
        "kind": np.resize(["cat", "dog"], ROW_COUNT),
    }
)


def repeat_values(*values):
    return np.resize(np.array(values, object), ROW_COUNT)


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="table.csv", **options):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**{"target": "kind", **options}))

    return read_content


@pytest.mark.parametrize(
    "labels", [("007", "012"), ("007", "7"), ("1.1", "1.10", "2.1"), ("NA", "EU", "APAC")]
)
def test_label_spelling_is_preserved(labels, read_content):
    assert list(read_content(PETS.assign(kind=repeat_values(*labels))).y) == list(
        repeat_values(*labels)
    )


@pytest.mark.parametrize("marker", ["-", "#DIV/0!", "#N/A", "NA"])
def test_missing_marker_is_not_a_class(marker, read_content):
    table = read_content(PETS.assign(kind=repeat_values(0, 1, 0, 1, marker)))
    assert (len(table.y), set(table.y)) == (32, {"0", "1"})


@pytest.mark.parametrize("values", [("NA", "EU"), ("Yes", ""), ("02134", "10001", "00501")])
def test_na_blank_and_padded_categories_are_not_imputed(values, read_content):
    features = read_content(PETS.assign(c=repeat_values(*values))).features[["c"]]
    X, is_imputed = Encoder.fit(features).transform(features)
    np.testing.assert_array_equal(X, np.eye(len(values))[np.arange(ROW_COUNT) % len(values)])
    assert not is_imputed.any()


@pytest.mark.parametrize("label", ["Total", "Gesamt", ""])
@pytest.mark.parametrize("aggregation", ["sum", "mean"])
def test_summary_row_is_detected_by_values(label, aggregation, read_content):
    rows = PETS.assign(
        brand=repeat_values("acme", "best"), kind=_rng.normal(50, 9, ROW_COUNT).round(1)
    )
    summary_row = {**rows.drop(columns="brand").agg(aggregation).round(2), "brand": label}
    assert list(read_content(pd.concat([rows, pd.DataFrame([summary_row])])).y) == list(
        rows["kind"]
    )


def test_record_named_total_is_kept(read_content):
    rows = PETS.assign(brand=[*repeat_values("Shell", "Esso", "BP")[:-1], "Total"])
    assert len(read_content(rows[["brand", *PETS]]).y) == ROW_COUNT


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("amount_paid", _rng.integers(10**4, 10**5, ROW_COUNT)),
        ("uric_acid", _rng.integers(200, 900, ROW_COUNT)),
        ("temperature", 100 + 5 * np.arange(ROW_COUNT)),
    ],
)
def test_measurements_are_not_ids(name, values, read_content):
    table = read_content(pd.concat([pd.Series(values, name=name), PETS], axis=1))
    assert list(table.features[name]) == list(values)


def test_alphanumeric_codes_are_ids(read_content):
    ticket_codes = [
        str(280_000 + 37 * i**2) if i % 4 else f"PC {17000 + i}" for i in range(ROW_COUNT)
    ]
    assert list(read_content(PETS.assign(ticket=ticket_codes)).ids["ticket"]) == ticket_codes


def test_accounting_notation_is_parsed(read_content):
    table = read_content(
        PETS.assign(profit=repeat_values("$1,200.50", "$(300.25)", "($7.00)", "$-"))
    )
    assert list(table.features["profit"][:4]) == [1200.5, -300.25, -7, 0]


def make_workbook(first_row):
    file = io.BytesIO()
    pd.concat([pd.DataFrame([first_row], columns=PETS.columns), PETS]).to_excel(file, index=False)
    return file.getvalue()


def make_finder_archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("pets.csv", PETS.to_csv(index=False))
        archive.writestr("__MACOSX/._pets.csv", b"\0\5")
    return file.getvalue()


def make_arff(width_type="real", separator=",", has_date=False):
    rows = PETS.assign(seen="2020-01-02") if has_date else PETS
    lines = ["@relation pets", f"@attribute width {width_type}", "@attribute height real"]
    lines += ["@attribute kind {cat,dog}", *["@attribute seen date yyyy-MM-dd"] * has_date, "@data"]
    return "\n".join([*lines, rows.to_csv(index=False, header=False, sep=separator)])


FILE_FACTORIES = {
    "units.xlsx": lambda: make_workbook(["cm", "cm", None]),
    "integer.arff": lambda: make_arff(width_type="integer"),
    "tabs.arff": lambda: make_arff(separator="\t"),
    "date.arff": lambda: make_arff(has_date=True),
    "unicode.txt": lambda: PETS.to_csv(index=False, sep="\t").encode("utf-16"),
    "savetxt.txt": lambda: "# " + PETS.to_csv(index=False, sep=" "),
    "finder.csv.zip": make_finder_archive,
}


@pytest.mark.parametrize("name", FILE_FACTORIES)
def test_exported_file_variants_are_parsed(name, read_content):
    table = read_content(FILE_FACTORIES[name](), name)
    numeric_features = table.features.select_dtypes(exclude="datetime")
    assert numeric_features.to_dict("list") == PETS[["width", "height"]].to_dict("list")
    assert list(table.y) == list(PETS["kind"])


def test_incomplete_first_record_is_not_a_unit_row(read_content):
    table = read_content(make_workbook(["NA", "NA", "cat"]), "missing.xlsx")
    assert len(table.y) == ROW_COUNT + 1
    assert table.features.iloc[0].isna().all()


def test_non_scalar_cells_are_rejected(read_content):
    with pytest.raises(DataError, match="column 'tags' contains lists"):
        read_content(PETS.assign(tags=[[1, 2]] * ROW_COUNT).to_parquet(), "lists.parquet")
    with pytest.raises(DataError, match="multilabel targets"):
        read_content("1,2 1:0.5 2:1\n2 1:3\n" * 9, "multi.svm", target=None)


def test_corrupt_parquet_metadata_error_includes_path(read_content):
    table, file = pyarrow.table(PETS), io.BytesIO()
    corrupt_metadata = {"pandas": table.schema.metadata[b"pandas"].replace(b"float64", b"floau64")}
    pyarrow.parquet.write_table(table.replace_schema_metadata(corrupt_metadata), file)
    with pytest.raises(DataError, match=r"Cannot read .*pets.parquet"):
        read_content(file.getvalue(), "pets.parquet")


def test_held_out_file_labels_match_training_spelling(tmp_path):
    PETS.to_csv(tmp_path / "train.csv", index=False)
    PETS.assign(kind=PETS["kind"] + ".").to_csv(tmp_path / "test.csv", index=False)
    data_config = DataConfig(path=tmp_path / "train.csv", test=tmp_path / "test.csv", target="kind")
    assert list(Dataset.load(data_config).table.y) == 2 * list(PETS["kind"])


@pytest.fixture
def fit_model(run_command, tmp_path):
    def fit_model(rows, **options):
        rows.to_csv("rows.csv", index=False, **options)
        status, _, errors = run_command("fit", "rows.csv", "--target", "kind")
        assert status == 0, errors
        return load("rows.evo")

    return fit_model


@pytest.mark.slow
def test_predict_preserves_row_count(fit_model, tmp_path):
    model = fit_model(PETS.assign(quality=repeat_values("Good", "Poor", "Average")))
    rows = "Good,5,4,\nPoor,4,5,\nAverage,4.5,4.5,\n"
    (tmp_path / "new.csv").write_text("quality,width,height,kind\n" + rows)
    assert len(model.predict("new.csv")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("format_price", ["{:.0f}".format, lambda x: f"{x:,.0f}".replace(",", ".")])
def test_ambiguous_decimal_mark_is_resolved_by_training_magnitudes(
    format_price, fit_model, tmp_path
):
    prices = np.random.default_rng(0).uniform(1000, 3000, ROW_COUNT)
    rows = pd.DataFrame({"price": [*map(format_price, prices)], "rooms": repeat_values(2, 2.5, 3)})
    rows = rows.astype({"rooms": float}).assign(kind=np.where(prices > 2000, "expensive", "cheap"))
    model = fit_model(rows, sep="\t", decimal=",")
    (tmp_path / "new.tsv").write_text("price\trooms\n1.250\t3\n2.700\t2\n")
    assert list(model.predict("new.tsv")["prediction"]) == ["cheap", "expensive"]


@pytest.mark.slow
def test_predict_accepts_numeric_column_names_and_polars(fit_model):
    rows = pd.DataFrame(_rng.random((ROW_COUNT, 4)).round(3), columns=["400", "410", "420", "430"])
    model = fit_model(rows.assign(kind=np.where(rows["400"] > 0.5, "cat", "dog")))
    rows.to_csv("new.csv", index=False)
    expected = model.predict(rows).to_dict("list")
    assert model.predict("new.csv").to_dict("list") == expected
    assert model.predict(polars.from_pandas(rows)).to_dict("list") == expected


@pytest.mark.slow
def test_target_named_self_is_supported(run_command):
    PETS.rename(columns={"kind": "self"}).to_csv("rows.csv", index=False)
    assert run_command("fit", "rows.csv", "--target", "self")[0] == 0
    assert "neighbor_self" in load("rows.evo").neighbors("rows.csv", 1)
