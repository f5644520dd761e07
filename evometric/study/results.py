"""Stored results as DataFrames."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from evometric.caching import cached_property
from evometric.data.scoring import DEFAULT_SCORING
from evometric.evolution.registry import get_plugin_label
from evometric.exceptions import ParameterError
from evometric.study.adapters import Adapter, get_adapter
from evometric.study.manifest import Manifest, get_record_path

_LEADING_COLUMNS = ["dataset", "method", "seed"]
_DATA_COLUMNS = ["loo_error", "test_error", "search_cost", "kmeans_search_cost"]
_RUN_ID_COLUMNS = ["dataset", "method", "seed", "fold", "setting", "run"]
_REQUIRED_COLUMNS = ["fold", "setting", "role", "task", "final_best", "final_fitness", "measure"]


class Record(BaseModel):
    """The content of a finished run's JSON file in `runs/`."""

    measures: dict[str, Any] = Field(min_length=1)
    history: dict[str, list[Any]] = Field(default_factory=dict)
    front: dict[str, list[Any]] = Field(default_factory=dict)
    picture: dict[str, Any] = Field(default_factory=dict)
    held_out_rows: str | None = None  # A bit mask over the rows, in hexadecimal.
    best_genome: list[float] | None = None  # Only for a `problem`, which has no model file.
    # With a test file: for each tested column, its value without each block of the test rows.
    jackknife: dict[str, list[float]] = Field(default_factory=dict)


def read_record(directory: Path, key: str) -> Record | None:
    """Return None if the run is unfinished or its record is corrupt, so that it is repeated."""
    try:
        record = Record.model_validate_json(get_record_path(directory, key).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    tables = (record.history, record.front)
    return record if all(len(set(map(len, table.values()))) <= 1 for table in tables) else None


@dataclass(frozen=True)
class Study:
    manifest: Manifest
    results: pd.DataFrame  # One row per finished run.
    history: pd.DataFrame  # One row per generation.
    fronts: pd.DataFrame  # One row per point of a run's Pareto front.
    plot_data: dict[str, dict[str, Any]]  # Each run's plot data, by run key.
    jackknives: dict[str, dict[str, list[float]]]  # Each run's `Record.jackknife`, by run key.

    @classmethod
    def load(cls, directory: Path) -> "Study":
        manifest = Manifest.read(directory)
        rows = []
        plot_data = {}
        jackknives = {}
        histories = []
        fronts = []
        for key, labels in manifest.runs.items():
            if (record := read_record(directory, key)) is None:
                continue
            row = {**record.measures, **labels, "run": key}
            if fitness := record.history.get("fitness"):
                row["final_fitness"] = fitness[-1]
            intensities = np.array(record.history.get("intensity", []), float)
            intensities = intensities[~np.isnan(intensities)]
            row["intensity"] = intensities.mean() if len(intensities) else np.nan
            rows.append(row)
            plot_data[key] = record.picture
            jackknives[key] = record.jackknife
            run_id = {name: row[name] for name in _RUN_ID_COLUMNS}
            histories += [(run_id, record.history)] if record.history else []
            fronts += [(run_id, record.front)] if record.front else []
        results = pd.DataFrame(rows)
        data_columns = _DATA_COLUMNS if get_adapter(manifest.config["estimator"]).has_data else []
        columns = [*_LEADING_COLUMNS, *data_columns, *_REQUIRED_COLUMNS, *results, "run"]
        results = results.reindex(columns=list(dict.fromkeys(columns)))
        results.attrs["folder"] = str(directory.resolve())
        return cls(
            manifest,
            results,
            _concatenate_tables(histories),
            _concatenate_tables(fronts),
            plot_data,
            jackknives,
        )

    @property
    def adapter(self) -> Adapter:
        return get_adapter(self.manifest.config["estimator"])

    @property
    def has_data(self) -> bool:
        return self.adapter.has_data

    @property
    def is_index_study(self) -> bool:
        return self.adapter.is_index

    @property
    def is_pareto_study(self) -> bool:
        return self.adapter.has_front

    @cached_property
    def scoring(self) -> str | None:
        """The name of the `scoring` common to all runs, or None if it varies or is the default."""
        first_scoring, *other_scorings = self.manifest.config["parameters"].get(
            "scoring", [DEFAULT_SCORING]
        )
        if other_scorings or first_scoring in (DEFAULT_SCORING, None):
            return None
        if isinstance(first_scoring, str):
            return first_scoring
        return "cost" if isinstance(first_scoring, list) else get_plugin_label(first_scoring)

    @property
    def held_out_column(self) -> str:
        """The results column that the report tests."""
        if column := self.adapter.held_out_column:
            return column[0]
        return "test_loss" if self.scoring else "test_error"

    @property
    def held_out_name(self) -> str:
        if column := self.adapter.held_out_column:
            return column[1]
        return f"held-out {self.scoring} loss" if self.scoring else "held-out error"


def _concatenate_tables(tables: list[tuple[dict[str, Any], dict[str, list[Any]]]]) -> pd.DataFrame:
    """Stack the runs' tables, each of which is a pair of the run's labels and its columns."""
    # Presets differ in their columns, and the missing values become NaN.
    rows = [
        run_id | dict(zip(columns, values, strict=True))
        for run_id, columns in tables
        for values in zip(*columns.values(), strict=True)
    ]
    return pd.DataFrame(rows or {"run": []})


def load_results(
    folder: str | Path, table: Literal["results", "history", "fronts"] = "results"
) -> pd.DataFrame:
    """Read the finished runs of a study.

    Parameters
    ----------
    folder : str or Path
        The study's `output` directory.
    table : {"results", "history", "fronts"}, default="results"
        The table to return: one row per run, per generation, or per point of a Pareto front.

    Returns
    -------
    table : DataFrame
        The requested table. docs/experiments.md describes its columns.

    Examples
    --------
    >>> from evometric import run_experiment
    >>> _ = run_experiment({"data": "iris", "n_generations": 2, "seeds": 1, "output": "iris"})
    >>> load_results("iris", "history")["generation"].tolist()
    [0, 1, 2]
    """
    if table not in ("results", "history", "fronts"):
        raise ParameterError(f"table must be 'results', 'history' or 'fronts', got {table!r}.")
    return getattr(Study.load(Path(folder)), table)
