"""Reads a file of any supported format into a `RawTable`."""

import csv
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from evometric.data.tables.arff_format import is_arff, parse_arff
from evometric.data.tables.cells import format_cell, infer_decimal_marks, normalize_text
from evometric.data.tables.delimited import read_delimited, read_head_lines
from evometric.data.tables.footers import split_footnotes
from evometric.data.tables.frames import normalize_dtypes
from evometric.data.tables.header import apply_header, find_header
from evometric.data.tables.raw_table import HEAD_ROWS, RawTable, check_table_size
from evometric.data.tables.read_options import (
    ARFF,
    DELIMITED,
    LIBSVM,
    NPY,
    NPZ,
    PARQUET,
    WORKBOOK,
    FileFormat,
    ReadOptions,
)
from evometric.data.tables.text_files import (
    OPENERS_BY_SUFFIX,
    detect_encoding,
    open_bytes,
    open_text,
)
from evometric.exceptions import DataError, EvometricError, ParameterError
from evometric.suggestions import find_closest_name, format_suggestion

logger = logging.getLogger(__name__)

_LIBSVM_LINE = re.compile(r"[-+.,\de]+(\s+(qid|\d+):[-+.\deE]+)*\s*(#.*)?\s*")


def read_raw_table(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    """Read a file of any format. `expected_names` help to distinguish the header from a title."""
    if path.is_dir():
        raise DataError(f"{path} is a directory. Pass the path of a table file.")
    if not path.is_file():
        closest_name = find_closest_name(path.name, (file.name for file in path.parent.glob("*")))
        hint = f" Did you mean {closest_name!r}?" if closest_name else ""
        raise FileNotFoundError(f"File not found: {path}.{hint}")
    with _convert_read_errors(path, options):
        raw_table = _READERS[get_format(path)](path, options, expected_names)
        check_table_size(*raw_table.frame.shape)
    logger.debug("Read %s: %d rows, %d columns", raw_table.description, *raw_table.frame.shape)
    return raw_table


def get_format(path: Path) -> FileFormat:
    """Return the format for the suffix. A text file's content may indicate another format."""
    suffixes = [s.lower() for s in path.suffixes if s.lower() not in OPENERS_BY_SUFFIX]
    return _FORMATS_BY_SUFFIX.get(suffixes[-1] if suffixes else "", DELIMITED)


@contextmanager
def _convert_read_errors(path: Path, options: ReadOptions) -> Iterator[None]:
    """Convert the parsers' errors to `DataError`, and prefix every message with `path`."""
    try:
        yield
    except EvometricError as error:
        raise type(error)(f"Cannot read {path}: {error}") from None
    except UnicodeError as error:
        raise DataError(
            f"{path} is not valid {options.encoding or 'UTF-8'} text. Set --encoding (in a config, "
            "`encoding` under `data`), for example to cp1252 for a file from Windows."
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise DataError(
            f"Cannot read {path}: {str(error).split('C error: ')[-1].strip()}. Check that line's "
            "quotes and separators, or set --separator."
        ) from error
    except (KeyboardInterrupt, SystemExit, MemoryError, ImportError):
        raise
    except BaseException as error:
        # On a corrupt file, the parsers and decompressors raise arbitrary types, such as
        # AssertionError. A Rust panic in calamine is not even an Exception.
        raise DataError(f"Cannot read {path}: {str(error) or type(error).__name__}") from error


def _normalize_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with rows numbered from 1, validated column names and normalized dtypes."""
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return normalize_dtypes(apply_header(frame, [str(name) for name in frame.columns]))


def _read_text(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    encoding = options.encoding or detect_encoding(path)
    lines = read_head_lines(path, encoding)
    if is_arff(lines):
        return _read_arff(path, options, expected_names)
    data_lines = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if any(":" in line for line in data_lines) and all(map(_LIBSVM_LINE.fullmatch, data_lines)):
        return _read_libsvm(path)
    return read_delimited(path, encoding, lines, options, expected_names)


def _read_libsvm(path: Path) -> RawTable:
    """Read LIBSVM into the columns `label` and `feature i`, with i as in the file."""
    from sklearn.datasets import load_svmlight_file

    with open_bytes(path) as file:
        X, labels = load_svmlight_file(file, zero_based=True, multilabel=True)
    if any(len(row_labels) > 1 for row_labels in labels):
        raise DataError("multilabel targets are not supported. Keep one label per row.")
    y = [row_labels[0] if row_labels else np.nan for row_labels in labels]
    check_table_size(*X.shape)
    frame = pd.DataFrame(X.toarray(), columns=[f"feature {i}" for i in range(X.shape[1])])
    frame = frame if frame["feature 0"].any() else frame.drop(columns="feature 0")
    frame.insert(0, "label", y)
    return RawTable(path, _normalize_frame(frame), LIBSVM, target="label", is_sparse=True)


def _read_workbook(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    workbook = CalamineWorkbook.from_path(path)
    name, head_rows = _select_sheet(workbook, options.sheet, expected_names)
    header, first_record_index = find_header(head_rows, expected_names, options.header)
    rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(False)[
        first_record_index:
    ]
    body_frame = pd.DataFrame(
        rows,
        pd.RangeIndex(first_record_index + 1, first_record_index + 1 + len(rows)),
        dtype=object,
    )
    texts = (cell for row in rows[:HEAD_ROWS] for cell in row if isinstance(cell, str))
    decimal_marks = options.decimal or infer_decimal_marks(texts, is_comma_likely=False)
    body_frame, footnote_rows = split_footnotes(body_frame.mask(body_frame == ""))
    frame = normalize_dtypes(apply_header(body_frame.infer_objects(), header))
    return RawTable(path, frame, WORKBOOK, decimal_marks, footnote_rows=footnote_rows)


def _select_sheet(
    workbook: CalamineWorkbook, sheet_name: str | None, expected_names: Sequence[str]
) -> tuple[str, list[list[str]]]:
    """Return a sheet's name and first rows.

    It is `sheet_name`, or else the visible sheet that has `expected_names`, or else the first.
    """
    if sheet_name is not None and sheet_name not in workbook.sheet_names:
        raise ParameterError(
            f"the workbook has no sheet {sheet_name!r}. "
            f"{format_suggestion(sheet_name, workbook.sheet_names)}"
        )
    expected_keys = {normalize_text(name) for name in expected_names}
    head_rows_by_sheet = {}
    visible_sheets = [
        s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible
    ]
    for name in [sheet_name] if sheet_name else visible_sheets:
        if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height:
            check_table_size(sheet.total_height, sheet.total_width)
            head_rows_by_sheet[name] = [
                list(map(format_cell, row)) for row in sheet.to_python(False, HEAD_ROWS)
            ]
    if not head_rows_by_sheet:
        raise DataError("the workbook is empty.")
    matching_sheets = [
        name
        for name, head_rows in head_rows_by_sheet.items()
        if expected_keys & {normalize_text(cell) for row in head_rows for cell in row}
    ]
    # A sheet with few rows or one column is more likely a note than a table.
    candidate_sheets = [
        name
        for name in matching_sheets or head_rows_by_sheet
        if len(head_rows_by_sheet[name]) > 10 and len(head_rows_by_sheet[name][0]) > 1
    ]
    if len(candidate_sheets) > 1:
        raise DataError(
            f"multiple sheets contain a matching table ({', '.join(candidate_sheets)}). "
            "Select one with --sheet."
        )
    name = (candidate_sheets or matching_sheets or list(head_rows_by_sheet))[0]
    return name, head_rows_by_sheet[name]


def _read_arff(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    with open_text(path, options.encoding or detect_encoding(path)) as file:
        arff_data = parse_arff(file)
    return RawTable(
        path,
        _normalize_frame(arff_data.frame),
        ARFF,
        target=arff_data.target,
        categorical=arff_data.nominal,
        date_formats=arff_data.date_formats,
    )


def _read_parquet(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    try:
        frame = pd.read_parquet(path)
    except ImportError:
        raise ImportError(
            "Parquet support is not installed. In evometric's source directory, run: "
            'pip install ".[parquet]"'
        ) from None
    frame = _normalize_frame(frame.reset_index(drop=not any(frame.index.names)))
    for _, column in frame.items():
        values = column.cat.categories if column.dtype == "category" else column
        if isinstance(values.array, pd.arrays.ArrowExtensionArray):
            # pyarrow decodes strings lazily, so invalid UTF-8 would otherwise fail on first use.
            values.array.__arrow_array__().validate(full=True)
    return RawTable(path, frame, PARQUET, categorical=tuple(frame.select_dtypes("category")))


def _read_npy(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    """Read a matrix as the columns 1, 2 and so on."""
    matrix = np.load(path, mmap_mode="r", allow_pickle=False)
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise DataError(
            f"the array has shape {matrix.shape} and dtype {matrix.dtype}. Save a 2-D array of "
            "numbers, with one row per record."
        )
    check_table_size(*matrix.shape)
    frame = pd.DataFrame(np.array(matrix, float), columns=range(1, matrix.shape[1] + 1))
    return RawTable(path, _normalize_frame(frame), NPY)


def _read_npz(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> RawTable:
    """Read each vector as a column, and a matrix X as the columns X1, X2 and so on."""
    columns = {}
    with ZipFile(path) as archive:
        check_table_size(sum(entry.file_size for entry in archive.infolist()) // 8, 1)
    with np.load(path, allow_pickle=False) as arrays:
        for name, array in arrays.items():
            matrix = np.atleast_1d(array).reshape(len(np.atleast_1d(array)), -1)
            for i, column in enumerate(matrix.T, 1):
                columns[name if matrix.shape[1] == 1 else f"{name}{i}"] = column
    frame = _normalize_frame(pd.DataFrame(columns))
    return RawTable(path, frame, NPZ, target="y" if "y" in columns else None)


_FORMATS_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), WORKBOOK),
    **dict.fromkeys((".parquet", ".pq"), PARQUET),
    ".arff": ARFF,
    ".npy": NPY,
    ".npz": NPZ,
}
_READERS: dict[FileFormat, Callable[[Path, ReadOptions, Sequence[str]], RawTable]] = {
    DELIMITED: _read_text,
    WORKBOOK: _read_workbook,
    PARQUET: _read_parquet,
    ARFF: _read_arff,
    NPY: _read_npy,
    NPZ: _read_npz,
}
