"""Formats the numbers of a table's row or column with the same number of decimals."""

import math

import numpy as np
import pandas as pd

SIGNIFICANT_DIGITS = 3
MAX_DECIMALS = 5
MAX_FIXED_MAGNITUDE = 1e9


def choose_number_format(values: pd.Series) -> str:
    """Return a format spec that shows the smallest of `values` with SIGNIFICANT_DIGITS."""
    magnitudes = values[np.isfinite(values) & (values != 0)].abs()
    if magnitudes.empty:
        return "g"
    decimals = max(0, SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitudes.min())))
    if decimals > MAX_DECIMALS or magnitudes.max() >= MAX_FIXED_MAGNITUDE:
        return f".{SIGNIFICANT_DIGITS}g"
    return f",.{decimals}f"


def format_means_and_stds(values: pd.Series, groups: pd.Series, is_rate: bool) -> pd.Series:
    """Return "mean ± standard deviation" for each group. A rate is in percent."""
    statistics = (values.astype(float) * (100 if is_rate else 1)).groupby(groups, sort=False)
    means, stds = statistics.mean(), statistics.std()
    number_format = ".2f" if is_rate else choose_number_format(means)
    cells = [
        " ± ".join(format(value, number_format) for value in pair if not math.isnan(value))
        for pair in zip(means, stds, strict=True)
    ]
    return pd.Series(cells, means.index, object)
