"""Fits one learner to the arrays in an npz file, and overwrites the file with the result.

The peers need old versions of scipy and scikit-learn, and therefore a separate interpreter.
"""

import re
import sys
import time
import warnings
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np


def build_learner(name):
    if name == "pylmnn":
        # pylmnn imports GPyOpt only for hyperparameter tuning, which is not used here.
        sys.modules.update(dict.fromkeys(("GPyOpt", "GPyOpt.methods"), MagicMock()))
        import pylmnn

        return pylmnn.LargeMarginNearestNeighbor(n_neighbors=3, random_state=0)
    if name == "metric-learn":
        import metric_learn

        return metric_learn.LMNN(n_neighbors=3, random_state=0)
    if name in ("ITML", "MMC", "SCML"):
        import metric_learn

        return getattr(metric_learn, name)(random_state=0)
    import evometric

    model = evometric.EvoMetric(distance=name) if name == "cosine" else getattr(evometric, name)()
    X = np.random.default_rng(0).normal(size=(60, 3))
    return model.fit(X, np.arange(60) % 2)  # A warm-up fit keeps kernel loading out of the timing.


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    model, data = build_learner(sys.argv[1]), dict(np.load(sys.argv[2]))
    start = time.perf_counter()
    model.fit(data["X"], *[data["y"]] if data["y"].size else [])  # Triplets have no y.
    seconds = time.perf_counter() - start
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    L = getattr(model, "components_", np.nan)
    np.savez(sys.argv[2], L=L, seconds=seconds, megabytes=peak_kb / 1024)
