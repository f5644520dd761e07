"""Exports a study's trajectories in the format of IOHprofiler's `Analyzer` logger."""

import json
from typing import Any

from evometric import __version__
from evometric.study.anytime import Anytime, Trajectory
from evometric.study.factors import Panel, collect_variants

DIRECTORY = "iohprofiler"
DIMENSION = 1  # The format requires one, and its tools compare only runs that have the same.


def build_iohprofiler_files(anytimes: list[tuple[Panel, Anytime]]) -> dict[str, bytes]:
    """Return the files by path. A panel is a function, a variant an algorithm, a split an instance.

    Each algorithm has a directory, with a JSON file and a data file for each function.
    """
    labels = collect_variants([panel for panel, _ in anytimes])
    algorithm_ids = {label: number for number, label in enumerate(labels, 1)}
    files = {}
    for function_id, (panel, anytime) in enumerate(anytimes, 1):
        for label, runs in anytime.trajectories.items():
            stem = f"IOHprofiler_f{function_id}"
            data_name = f"{stem}_DIM{DIMENSION}.dat"
            scenario = {
                "dimension": DIMENSION,
                "path": data_name,
                "runs": [_describe_run(number, run) for number, run in enumerate(runs, 1)],
            }
            metadata = {
                "version": "0.4.2",  # Of the logger whose format this is.
                "suite": "evometric",
                "function_id": function_id,
                "function_name": panel.title,
                "maximization": False,
                "algorithm": {"name": label, "info": f"evometric {__version__}"},
                "attributes": ["evaluations", "raw_y"],
                "scenarios": [scenario],
            }
            directory = f"{DIRECTORY}/algorithm-{algorithm_ids[label]}"
            files[f"{directory}/{stem}.json"] = json.dumps(metadata, indent=1).encode()
            files[f"{directory}/{data_name}"] = "".join(map(_format_run, runs)).encode()
    return files


def _describe_run(instance: int, run: Trajectory) -> dict[str, Any]:
    best = {"evals": int(run.evaluations[-1]), "y": float(run.values[-1]), "x": []}
    return {"instance": instance, "evals": run.total_evaluations, "best": best}


def _format_run(run: Trajectory) -> str:
    rows = zip(run.evaluations.astype(int), run.values.tolist(), strict=True)
    return "evaluations raw_y\n" + "".join(f"{count} {value!r}\n" for count, value in rows)
