"""Finds the rows at the end of a table that are not records: footnotes, totals and means."""

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.data.tables.cells import (
    MISSING_MARKERS,
    format_cell,
    is_date,
    normalize_text,
    parse_any_quantity,
    parse_numbers,
    parse_time,
)
from evometric.data.tables.raw_table import HEAD_ROWS

MAX_FOOTNOTE_ROWS = 30
MAX_SUMMARY_ROWS = 3
MAX_COMPARED_COLUMNS = 20  # More columns would cost time without changing the result.


def split_footnotes(body: pd.DataFrame) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """Return the rows without the footnotes, and the footnotes' index labels."""
    footnote_rows = _find_footnotes(body)
    if footnote_rows:
        body = body.drop(index=footnote_rows)
        for name in body.select_dtypes("category"):
            body[name] = body[name].cat.remove_unused_categories()
    return body, tuple(footnote_rows)


def _find_footnotes(body: pd.DataFrame) -> list[int]:
    """Return the index labels of the last rows, after an empty one, that match no column."""
    if body.shape[1] < 2 or body.iloc[:, 0].notna().all():
        return []
    nonempty_rows = np.flatnonzero(body.notna().any(axis=1))
    block_offsets = np.flatnonzero(np.diff(nonempty_rows) > 1) + 1
    footnote_rows = nonempty_rows[:0]
    for offset in block_offsets[block_offsets >= len(nonempty_rows) - MAX_FOOTNOTE_ROWS][::-1]:
        block = body.iloc[nonempty_rows[offset : len(nonempty_rows) - len(footnote_rows)]]
        if not _is_footnote_block(block, body.iloc[nonempty_rows[:offset][:HEAD_ROWS]]):
            break
        footnote_rows = nonempty_rows[offset:]
    return list(body.index[footnote_rows])


def _is_footnote_block(block: pd.DataFrame, records: pd.DataFrame) -> bool:
    """Return whether `records` have a predictable column, and no cell of `block` matches them."""
    has_predictable_column = False
    for name in records:
        texts, values = (
            [format_cell(cell) for cell in rows[name].dropna().tolist()]
            for rows in (block, records)
        )
        unique_values = set(map(normalize_text, values))
        is_quantitative = 2 * sum(map(_is_quantity, values)) > len(values)
        if is_quantitative and any(_is_quantity(text) or text in MISSING_MARKERS for text in texts):
            return False
        if not unique_values.isdisjoint(map(normalize_text, texts)):
            return False
        has_predictable_column |= is_quantitative or 4 * len(unique_values) < len(values)
    return has_predictable_column


def _is_quantity(text: str) -> bool:
    return bool(parse_any_quantity(text) or is_date(text) or parse_time(text))


def find_summary_rows(frame: pd.DataFrame, target: str, decimal: str) -> list[int]:
    """Return the index labels of the last rows whose numbers are column sums or means."""
    summary_rows: list[int] = []
    for index in range(max(3, len(frame) - MAX_SUMMARY_ROWS), len(frame)):
        row = frame.iloc[index]
        numeric_columns = [
            name for name, cell in row.items() if parse_any_quantity(format_cell(cell))
        ]
        numeric_columns = sorted(numeric_columns, key=lambda name: name != target)[
            :MAX_COMPARED_COLUMNS
        ]
        is_record = ~frame.index[:index].isin(summary_rows)
        n_sums = n_means = 0
        for name in numeric_columns:
            values = parse_numbers(frame[name], decimal)[0]
            record_values = values[:index][is_record]
            record_values = record_values[np.isfinite(record_values)]
            is_sum = _is_sum(values[index], record_values)
            if not is_sum and not _is_mean(values[index], record_values):
                break
            n_sums += is_sum
            n_means += not is_sum
        else:
            # A record's features may equal the means, as at the center of an experimental design,
            # but its target is unlikely to do so too.
            if n_sums or (n_means > 1 and target in numeric_columns):
                summary_rows.append(frame.index[index])
    return summary_rows


def _is_sum(value: float, values: Array) -> bool:
    """Return whether `value` is the sum of `values`, within a spreadsheet's display rounding."""
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(np.count_nonzero(values) > 2 and np.isclose(value, values.sum(), 1e-3, 0))


def _is_mean(value: float, values: Array) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return len(values) > 2 and bool(abs(value - values.mean()) < 0.02 * values.std())
