"""A Pareto front of metrics, and its hypervolume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from evometric.arrays import Array
from evometric.evolution.fronts import compute_hypervolume

Objective = Literal["error", "n_features", "rank", "search_cost"]


class FrontPoint(NamedTuple):
    """One metric on the front, with its objective values."""

    values: dict[str, float]  # One value per objective.
    loo_error: float  # The default error, even if the objective is a custom scoring's loss.
    L: Array  # In the units of X.
    references: Array | None  # Reference points for the search cost, if that is an objective.


@dataclass(frozen=True)
class Front:
    points: list[FrontPoint]  # Sorted by ascending error.
    worst: dict[str, float]  # Upper bound of each objective: the hypervolume's reference point.

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame([point.values for point in self.points])

    def compute_hypervolume(self, errors: Sequence[float]) -> float:
        """Return the fraction of the box below `worst` that the points dominate, given `errors`.

        Each cost budget is assigned to the first point that satisfies it, regardless of `errors`.
        Held-out errors are therefore only measured, and never used for selection.
        """
        costs = np.array([list(point.values.values()) for point in self.points], float)
        costs /= list(self.worst.values())
        costs[:, 0] = 0
        cumulative_volumes = [compute_hypervolume(costs[:n]) for n in range(1, len(costs) + 1)]
        error_reductions = np.maximum(1 - np.array(errors) / self.worst["error"], 0)
        return float(np.diff(cumulative_volumes, prepend=0) @ error_reductions)
