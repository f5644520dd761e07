"""Formats tables as CSV that is safe from formula injection in a spreadsheet."""

from typing import Any

import pandas as pd

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# Matches the start of a formula, such as =A1 or @SUM, but not of a number or a single sign.
_FORMULA = rf"(?s)^(?!{_NUMBER}$|[-+]$)(?=\s*[-+=@]|[\t\r])"


def format_csv(table: pd.DataFrame) -> str:
    """Return CSV, with a ' before any text that a spreadsheet would evaluate as a formula."""
    escaped_table = pd.DataFrame(
        {index: _escape_formulas(column) for index, (_, column) in enumerate(table.items())}
    )
    header = list(_escape_formulas(table.columns))
    return str(escaped_table.to_csv(index=False, header=header, lineterminator="\n"))


def _escape_formulas(values: Any) -> Any:
    if pd.api.types.is_numeric_dtype(values):
        return values
    return values.astype("string[python]").str.replace(_FORMULA, "'", regex=True)
