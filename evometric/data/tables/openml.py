"""Reads an OpenML data set through scikit-learn's `fetch_openml` and its cache."""

import warnings
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.datasets import fetch_openml, get_data_home

from evometric.data.tables.frames import frame_to_raw_table
from evometric.data.tables.raw_table import RawTable, check_table_size
from evometric.data.tables.read_options import OPENML
from evometric.exceptions import DataError


def read_openml(data_id: int) -> tuple[RawTable, str]:
    """Return the data set's columns, except those that OpenML marks as ignored, and its name."""
    bunch = _fetch_dataset(data_id)
    frame = _densify_rows(bunch) if bunch.frame is None else bunch.frame
    check_table_size(*frame.shape)
    raw_table = frame_to_raw_table(frame, (), ".")
    default_target = bunch.details.get("default_target_attribute")  # Several are comma-separated.
    raw_table = replace(
        raw_table,
        path=Path(f"OpenML data set {data_id}"),
        file_format=OPENML,
        target=default_target and raw_table.find_name(default_target),
        numeric=tuple(frame.select_dtypes("number")),
    )
    return raw_table, str(bunch.details["name"])


def _fetch_dataset(data_id: int) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error occurred")  # Once for each retry.
            # scikit-learn would reject a target with missing values, so it is read as a feature.
            # The faster pandas parser fails on numeric categories under some versions of pandas.
            return fetch_openml(data_id=data_id, target_column=None, parser="liac-arff")
    except (OSError, HTTPException) as error:
        raise DataError(
            f"Cannot download OpenML data set {data_id} ({getattr(error, 'reason', error)}). "
            "Check the network connection, or set SCIKIT_LEARN_DATA to a writable copy of a "
            f"scikit-learn cache that has it. The current cache is {get_data_home()}."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # For an unknown id or a corrupt file, the type varies.
        raise DataError(
            f"Cannot read OpenML data set {data_id}: {str(error).rstrip('.')}. Check that `openml` "
            "is the id of a data set, not of a task."
        ) from error


def _densify_rows(bunch: Any) -> pd.DataFrame:
    """Convert a sparse data set, whose nominal columns contain the indices of their categories."""
    check_table_size(*bunch.data.shape)
    frame = pd.DataFrame(bunch.data.toarray(), columns=bunch.feature_names)
    for name, categories in bunch.categories.items():
        frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), categories)
    return frame
