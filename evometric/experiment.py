"""Runs an experiment from its config to its report."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evometric.report.publish import Report, write_report
from evometric.study.config import Config
from evometric.study.manifest import check_paths_unused
from evometric.study.methods import add_all_strategies
from evometric.study.plan import Plan
from evometric.study.runner import ProgressCallback, execute_pending_runs
from evometric.study.store import CONTROL_DIRECTORY, Store, lock_directory

# Checked for conflicts with user files before the runs start, rather than when the report is
# written.
_MAIN_REPORT_FILES = [
    "results.csv",
    "history.csv",
    "statistics.csv",
    "overview.csv",
    "anytime.csv",
    "overview.tex",
    "overview-fitness.tex",
    "ranking.tex",
    "table.tex",
    "wins.tex",
    "report.html",
    "convergence.png",
    "convergence.pdf",
]


class FailedRuns(RuntimeError):
    """Some runs failed. The others are stored and reported."""


def plan_experiment(
    config: str | Path | Mapping[str, Any], compare: bool = False, overrides: Sequence[str] = ()
) -> Plan:
    validated_config = Config.read(config, overrides)
    return Plan.from_config(add_all_strategies(validated_config) if compare else validated_config)


def run_experiment(
    config: str | Path | Mapping[str, Any] | Plan,
    *,
    compare: bool = False,
    overrides: Sequence[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda done, total: None,
    on_report: Callable[[Report], object] = lambda report: None,
) -> pd.DataFrame:
    """Execute the runs that are missing from an experiment's `output`, and write its report.

    If runs fail, the rest are finished and reported before `FailedRuns` is raised. The report of
    an earlier config is kept if it has results for the runs that failed.

    Parameters
    ----------
    config : str, Path or mapping
        The path of a YAML file, or a mapping with the same keys. See docs/experiments.md.
    compare : bool, default=False
        Whether to run all five strategies, unless the config lists several.
    overrides : sequence of str, default=()
        Assignments of the form `key=value`, as for `--set`.
    scheduler : str, default=None
        The address of a Dask scheduler, to distribute the runs over its cluster.
    overwrite : bool, default=False
        Whether to discard the results that the `output` directory contains.
    progress : callable, default=no-op
        Called with the number of completed runs and the total number of runs.
    on_report : callable, default=no-op
        Called with the report after it is written.

    Returns
    -------
    results : DataFrame
        One row per run.

    Examples
    --------
    >>> config = {"data": "iris", "n_generations": 2, "seeds": 1, "output": "iris"}
    >>> run_experiment(config)["method"].tolist()
    ['tournament', 'euclidean', 'lmnn']
    """
    plan = config if isinstance(config, Plan) else plan_experiment(config, compare, overrides)
    directory = plan.config.output
    with lock_directory(directory):
        check_paths_unused(directory, _MAIN_REPORT_FILES)
        if plan.config.control:
            check_paths_unused(directory / CONTROL_DIRECTORY, _MAIN_REPORT_FILES)
        store = Store(directory, plan, overwrite)
        stores = [store]
        failures = execute_pending_runs(plan, store, scheduler, progress)
        if plan.config.control:
            control_plan = Plan.from_config(plan.config, shuffled=True)
            control_store = Store(directory / CONTROL_DIRECTORY, control_plan, overwrite=False)
            stores.append(control_store)
            failures += execute_pending_runs(control_plan, control_store, scheduler, progress)
        has_results = any(store.is_finished(run.key) for run in plan.runs)
        can_commit = all(store.can_commit() for store in stores)
        if has_results and can_commit:
            for store in stores:
                store.commit()
            report = write_report(directory)
            on_report(report)
    if failures:
        failure_details = "\n".join(failures[:5]) + "\n..." * (len(failures) > 5)
        if not can_commit:
            failure_details += (
                f"\n{directory} still reports the previous config, which finished these runs."
            )
        noun = "run" if len(failures) == 1 else "runs"
        raise FailedRuns(
            f"{len(failures)} {noun} failed. Fix the cause, and run the config "
            f"again.\n{failure_details}"
        )
    return report.results
