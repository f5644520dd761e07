"""Infers each column's type: number, date, category, id or empty."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.data.tables.cells import (
    compute_time_fraction,
    format_cell,
    is_date,
    is_number,
    is_zero_padded,
    normalize_text,
    parse_any_quantity,
    parse_numbers,
)
from evometric.data.tables.dates import parse_dates
from evometric.data.tables.header import ID_NAME, UNNAMED_PREFIX
from evometric.data.tables.raw_table import HEAD_ROWS, RawTable

ColumnType = Literal["number", "category", "id", "date", "ambiguous date", "empty"]
MAX_CATEGORY_CODES = 500  # A column with more zero-padded codes, mostly unique, is an id.
MAX_LOW_CARDINALITY = 12
MAX_INVALID_FRACTION = 0.1  # More invalid cells indicate another column type, not typos.
MIN_SERIAL_NUMBER = 10_000  # Smaller unique integers are too often a measurement.
_PERSON_NAME = re.compile("patient|subject|participant|respondent|person|customer|client|user")
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?")
_DOTTED_TRIPLE = r"^(\d\d?)\.(\d\d?)\.(\d\d?)$"
_YEAR_RANGE = re.compile(r"(\d{4})[-/](\d\d)")
# Names that indicate an id only if the values do too. The last alternative matches "userid", and
# its vowel class excludes "unpaid" and "liquid".
_SERIAL_NAME = re.compile(
    r"(.*[\W_])?(index|idx|row|no|nr|num|number|code|key|serial|mrn|sku|account)\.?"
    r"|#|unnamed.*|[a-z]{3,}[^aiou\W_]id"
)


def infer_column_type(
    raw_table: RawTable, name: str, has_header: bool, is_feature: bool, has_date_order: bool
) -> ColumnType:
    """Return the type of column `name`. With `is_feature`, it is never "id"."""
    column = raw_table.get_column(name)
    if column.isna().all():
        return "empty"
    if not is_feature and ID_NAME.fullmatch(name) and _has_id_values(column, raw_table.decimal):
        return "id"
    is_person = not is_feature and _PERSON_NAME.fullmatch(normalize_text(name))
    if is_person and column.nunique() > MAX_LOW_CARDINALITY:
        return "id"
    if name in raw_table.categorical or column.dtype.kind == "b":
        return "category"
    if column.dtype.kind == "M" or name in raw_table.date_formats:
        return "date"
    if column.dtype.kind not in "fiu":
        sample = sample_column(column)
        texts = pd.Series([format_cell(cell) for cell in sample.tolist()], dtype=object)
        if _has_year_ranges(texts) or _has_versions(name, texts, has_date_order):
            return _infer_text_type(column, sample, is_feature)
        if _has_times(texts):
            return "number"
        if texts.head(HEAD_ROWS).map(is_date).mean() > 0.8:
            return "date"
        has_codes = not is_feature and has_zero_padded_codes(sample)
        if has_codes and column.nunique() > max(MAX_CATEGORY_CODES, column.count() / 2):
            return "id"
        if has_codes or not _is_numeric(sample, raw_table.decimal):
            return _infer_text_type(column, sample, is_feature)
    elif not is_feature and _has_numeric_dates(name, column):
        return "date"
    return "id" if not is_feature and _is_row_id(raw_table, name, has_header) else "number"


def sample_column(column: pd.Series) -> pd.Series:
    """Return an evenly spaced sample of fewer than 4,000 non-missing cells."""
    indices = np.flatnonzero(column.notna())
    return column.iloc[indices[:: max(1, len(indices) // 2000)]]


def has_zero_padded_codes(column: pd.Series) -> bool:
    """Return whether the column contains digit codes, such as 02134 and 10001."""
    texts = [format_cell(cell) for cell in column.unique()]
    return any(map(is_zero_padded, texts)) and all(
        text.isdecimal() for text in texts if parse_any_quantity(text)
    )


def _is_numeric(column: pd.Series, decimal: str) -> bool:
    """Return whether the column contains numbers, possibly with typos, and not text or codes."""
    values, is_invalid = parse_numbers(column, decimal)
    # A number with the other decimal mark counts as a typo, however often it occurs.
    non_numbers = [text for text in map(format_cell, column[is_invalid]) if not is_number(text)]
    if np.isnan(values).all() and len(non_numbers) == is_invalid.sum():
        return False
    n_values = (is_invalid | ~np.isnan(values)).sum()
    if len(non_numbers) < MAX_INVALID_FRACTION * n_values:
        return True
    if column.nunique() <= min(MAX_LOW_CARDINALITY, len(column) / 2):
        return False  # Ordinal levels, such as 1st and 2nd, or 2, 3 and "5 or more".
    # Quantities in mixed units are numeric, but ticket codes such as 287090 and PC 17831 are not.
    non_quantities = [text for text in non_numbers if not parse_any_quantity(text)]
    codes = {
        non_quantity for non_quantity in non_quantities if re.search(r"[^\W\d].*\d", non_quantity)
    }
    return bool(
        2 * len(non_quantities) <= n_values and len(codes) < max(3, MAX_INVALID_FRACTION * n_values)
    )


def _infer_text_type(column: pd.Series, sample: pd.Series, is_feature: bool) -> ColumnType:
    n_unique = sample.nunique()
    if n_unique == 1 and column.nunique(dropna=False) == 1:
        return "empty"
    is_id = n_unique > max(MAX_LOW_CARDINALITY, len(sample) / 2) or n_unique == len(column) > 3
    # A sample from thousands of categories is mostly unique too, so confirm on the full column.
    is_id = is_id and column.nunique() > column.count() / 2
    return "id" if is_id and not is_feature else "category"


def _has_year_ranges(texts: pd.Series) -> bool:
    """Distinguish year ranges such as 2010-11 and 2011-12 from months."""
    matches = map(_YEAR_RANGE.fullmatch, texts)
    return all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in matches)


def _has_versions(name: str, texts: pd.Series, has_date_order: bool) -> bool:
    """Distinguish versions such as 2.1.10 from dates and times (zero-padded, or many days)."""
    if texts.head(HEAD_ROWS).str.match(_DOTTED_TRIPLE).mean() <= 0.5:
        return False
    version_fields = texts.str.extract(_DOTTED_TRIPLE).dropna()
    if version_fields.map(is_zero_padded).any(axis=None):
        return False
    is_declared = has_date_order or _DATE_NAME.fullmatch(normalize_text(name))
    return not (is_declared or np.ptp(version_fields[0].astype(int)) > 12) or not _has_valid_dates(
        texts
    )


def _has_times(texts: pd.Series) -> bool:
    """Detect times of day and durations. Values like 10.05.12 are dates if valid as dates."""
    if compute_time_fraction(texts.head(HEAD_ROWS)) < 1 - MAX_INVALID_FRACTION:
        return False
    if texts.str.fullmatch(r"1:\d+").all():  # Ratios, such as the dilution 1:20.
        return False
    return not (texts.head(HEAD_ROWS).map(is_date).any() and _has_valid_dates(texts))


def _has_valid_dates(texts: pd.Series) -> bool:
    return bool(np.isnat(parse_dates(texts, "dmy")).mean() < MAX_INVALID_FRACTION)


def _has_numeric_dates(name: str, column: pd.Series) -> bool:
    """Detect spreadsheet serial dates, integers such as 20240131, and Unix timestamps."""
    is_date_name = _DATE_NAME.fullmatch(normalize_text(name))
    return bool(is_date_name and column.min() > column.max() / 2 > 5000)


def _has_id_values(column: pd.Series, decimal: str) -> bool:
    """Check the values under an id-like name: `has_id` is a flag, and `pipe_ID` a diameter."""
    head_values = column.head(HEAD_ROWS).dropna()
    values, is_invalid = parse_numbers(head_values, decimal)
    is_flag = len(head_values) > 8 and column.head(5000).nunique() <= 2
    return not is_flag and bool(is_invalid.any() or not (np.nan_to_num(values) % 1).any())


def _is_row_id(raw_table: RawTable, name: str, has_header: bool) -> bool:
    """Detect serial numbers and row counters, which may be shuffled or subsampled."""
    head_values = _parse_finite_numbers(raw_table.frame[name].head(5000), raw_table.decimal)
    if (
        len(head_values) < 8
        or (head_values != np.round(head_values)).any()
        or np.abs(head_values).max() > 2**62
    ):
        return False
    has_serial_name = bool(_SERIAL_NAME.fullmatch(normalize_text(name)))
    if has_serial_name and (
        name.startswith(UNNAMED_PREFIX) or np.mean(np.diff(head_values) == 1) > 0.8
    ):
        return True  # The counter may restart, as in concatenated tables.
    if len(np.unique(head_values)) < 0.9 * len(head_values):
        return False
    values = _parse_finite_numbers(raw_table.frame[name], raw_table.decimal)
    increments = np.diff(values)
    is_first = name == raw_table.frame.columns[0]
    is_counter = np.mean(np.abs(increments) == 1) > 0.8
    is_shuffled = len(np.unique(values)) == len(values) and np.ptp(values) < 1.1 * len(values)
    is_sorted = (increments > 0).all() or (increments < 0).all()
    # Steps with a common divisor, such as 5 or 10, indicate an experiment's settings.
    is_subsampled = (
        is_first and is_sorted and np.gcd.reduce(np.diff(head_values).astype(np.int64)) == 1
    )
    may_be_serial = has_serial_name or (is_first and not has_header)
    is_serial = may_be_serial and np.median(values) >= MIN_SERIAL_NUMBER
    return bool(is_counter or is_shuffled or is_subsampled or is_serial)


def _parse_finite_numbers(column: pd.Series, decimal: str) -> Array:
    values = parse_numbers(column, decimal)[0]
    return np.asarray(values[np.isfinite(values)])
