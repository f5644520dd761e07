"""The data sets that need no file: scikit-learn's toy data sets, and a generated one."""

import numpy as np
import pandas as pd
from sklearn import datasets

from evometric.arrays import Array
from evometric.data.tables.table import Table
from evometric.data.task import Task, infer_task

BUNDLED_DATASETS = ("breast_cancer", "diabetes", "digits", "iris", "waveform", "wine")
WAVEFORM_ROWS = 1000


def load_bundled_table(name: str, task: Task | None) -> Table:
    if name == "waveform":
        features, y = generate_waveform()
        labels = y
    else:
        bunch = getattr(datasets, f"load_{name}")(as_frame=True)
        features = bunch.data.astype(float)
        y = bunch.target.to_numpy()
        labels = np.asarray(bunch.target_names)[y] if "target_names" in bunch else y
    if (task or infer_task(y, "Set `task`.")) == "regression":
        return Table(features, y.astype(float), "target")
    return Table(features, labels.astype(str).astype(object), "target")


def generate_waveform() -> tuple[pd.DataFrame, Array]:
    """Generate the waveform problem of Breiman, Friedman, Olshen and Stone (1984).

    Each class is a random convex combination of two of three triangular waves, sampled at 21 points
    with noise. Another 19 columns are pure noise. The Bayes error is about 14%.
    """
    rng = np.random.RandomState(0)  # NumPy guarantees that this stream is stable.
    waves = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    classes = rng.randint(3, size=WAVEFORM_ROWS)
    first_wave_indices, second_wave_indices = np.array([(0, 1), (0, 2), (1, 2)])[classes].T
    weights = rng.rand(WAVEFORM_ROWS, 1)
    X = rng.randn(WAVEFORM_ROWS, 40)
    X[:, :21] += weights * waves[first_wave_indices] + (1 - weights) * waves[second_wave_indices]
    column_names = [f"wave {i}" for i in range(1, 22)] + [f"noise {i}" for i in range(1, 20)]
    return pd.DataFrame(X, columns=column_names), classes
