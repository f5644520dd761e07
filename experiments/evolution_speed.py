"""Times the GA and the first use, beside an earlier release. For docs/benchmarks.md.

`--previous` is an interpreter in which that release is installed.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import main, print_table, time_call
from sklearn.datasets import load_iris, make_classification

from evometric import EvoMetric
from evometric.kernels import threads
from evometric.study.bundled import generate_waveform

ROOT = Path(__file__).resolve().parents[1]
N_ROUNDS = 3
CORE_COUNT = 16
# Prints the shortest time of a fit, after one that loads the kernels.
FIT_SCRIPT = """
import timeit, numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.ensemble import RandomForestClassifier
from evometric import EvoMetric
iris, wine = load_iris(return_X_y=True), load_wine(return_X_y=True)
waveform = list(np.load("waveform.npz").values())
print(min(timeit.repeat(lambda: {}, number=1, repeat={})[1:]))
"""
FITS = {
    "islands, wine": ("EvoMetric(preset='islands').fit(*wine)", 4),
    "islands, 700 x 40, one thread": ("EvoMetric(preset='islands', n_jobs=1).fit(*waveform)", 2),
    "islands, 700 x 40, two threads": ("EvoMetric(preset='islands', n_jobs=2).fit(*waveform)", 2),
    "default, iris": ("EvoMetric().fit(*iris)", 4),
    "a forest of 100, iris": ("RandomForestClassifier().fit(*iris)", 4),
}


def _run_python(interpreter, directory, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": directory, "env": environment | variables, "capture_output": True}
    return subprocess.run([interpreter, *arguments], check=True, **options).stdout


def _compare_releases(arguments, measure, n_rounds=N_ROUNDS):
    """Print the minima of `measure(run_python, directory)`, from alternating runs."""
    interpreters = {"previous": arguments.previous, "this": sys.executable}
    rounds = {name: [] for name, interpreter in interpreters.items() if interpreter}
    for _ in range(n_rounds):
        for name, timings in rounds.items():
            with tempfile.TemporaryDirectory() as directory:
                run_python = partial(_run_python, interpreters[name], directory)
                timings.append(measure(run_python, Path(directory)))
    table = pd.DataFrame({name: pd.DataFrame(timings).min() for name, timings in rounds.items()})
    if "previous" in table:
        table["times as fast"] = table["previous"] / table["this"]
    print_table(table.to_dict("index"))


def time_fits(arguments):
    """Seconds for a fit."""
    X, y = generate_waveform()

    def measure(run_python, directory):
        np.savez(directory / "waveform.npz", X[:700], y[:700])
        return {
            name: float(run_python("-c", FIT_SCRIPT.format(*fit))) for name, fit in FITS.items()
        }

    _compare_releases(arguments, measure, 2)


def time_demo(arguments):
    """Seconds for the demo's study, with its report and start-up."""

    def measure(run_python, directory):
        command = ("compare", ROOT / "configs/compare.yaml", f"--set=output={directory}/results")
        return {"demo": time_call(partial(run_python, "-m", "evometric", *command), 1)}

    _compare_releases(arguments, measure, 2)


def time_first_use(arguments):
    """Seconds for the README's example, with an empty and then a full kernel cache."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]

    def measure(run_python, directory):
        run_example = partial(run_python, "-c", example, NUMBA_CACHE_DIR=str(directory))
        return {"empty cache": time_call(run_example, 1), "full cache": time_call(run_example, 2)}

    _compare_releases(arguments, measure, 2)


def time_prediction(arguments):
    """Seconds for `evometric predict` on iris."""
    X, y = load_iris(return_X_y=True, as_frame=True)

    def measure(run_python, directory):
        X.assign(y=y).to_csv(directory / "t.csv", index=False)
        run_python("-m", "evometric", "fit", "t.csv", "--target", "y")
        calls = {
            "evometric predict": ("-m", "evometric", "predict", "t.evo", "t.csv"),
            "importing pandas and numba": ("-c", "import pandas, numba"),
        }
        return {name: time_call(partial(run_python, *call), 4) for name, call in calls.items()}

    _compare_releases(arguments, measure, 1)


class TaskRecorder:
    """Runs `parallel_map` serially, and measures how much of its time other threads could take.

    A call ends no sooner than its longest chain of tasks, or than its work divided by the cores.
    """

    def __init__(self):
        self.saved_seconds = 0.0
        self.task_seconds = []

    def map_items(self, function, items):
        items = list(items)
        if len(items) < 2 or threads.get_thread_count() == 1:
            return list(map(function, items))
        saved_before, results, works, spans = self.saved_seconds, [], [], []
        for item in items:
            self.saved_seconds, start_time = 0.0, time.perf_counter()
            results.append(function(item))
            works.append(time.perf_counter() - start_time)
            spans.append(works[-1] - self.saved_seconds)
            self.task_seconds += [] if self.saved_seconds else works[-1:]
        self.saved_seconds = saved_before + sum(works) - max(*spans, sum(works) / CORE_COUNT)
        return results


def measure_task_sizes(arguments):
    """The cores of 16 that a default fit's tasks could keep busy, without regard to the GIL."""
    rows = {}
    for row_count, column_count in ((700, 40), (5000, 64), (20_000, 100), (60_000, 20)):
        X, y = make_classification(row_count, column_count, n_informative=10, random_state=0)
        recorder = TaskRecorder()
        EvoMetric(n_generations=1).fit(X[:200], y[:200])  # Loads the kernels.
        with patch.object(threads, "parallel_map", recorder.map_items):
            seconds = time_call(partial(EvoMetric(n_jobs=CORE_COUNT).fit, X, y), 1)
        rows[f"{row_count:,} x {column_count}"] = {
            "serial, s": seconds,
            "tasks": len(recorder.task_seconds),
            "median task, ms": 1000 * np.median(recorder.task_seconds),
            "busy cores": seconds / (seconds - recorder.saved_seconds),
        }
    print_table(rows)


PARTS = {
    "fits": time_fits,
    "demo": time_demo,
    "first_use": time_first_use,
    "predict": time_prediction,
    "cores": measure_task_sizes,
}

if __name__ == "__main__":
    main(__doc__, PARTS)
