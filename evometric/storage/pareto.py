"""The file schema of `ParetoMetric`."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator

from evometric.data.task import Task
from evometric.learning.metric.subsets.front import Front, FrontPoint
from evometric.storage.components import StoredEvolution, StoredFrontPoint
from evometric.storage.estimators import StoredEstimator


class StoredParetoMetric(StoredEstimator):
    estimator_path = "pareto:ParetoMetric"
    stored_kind = "ParetoMetric"

    points: Annotated[list[StoredFrontPoint], Field(min_length=1)]
    objective_bounds: dict[str, PositiveFloat] = Field(alias="worst")
    task_: Task = Field(alias="task")
    evolution: StoredEvolution

    @model_validator(mode="after")
    def _validate_objectives(self) -> Self:
        objective_names = list(self.objective_bounds)
        if "error" not in objective_names or any(
            list(point.values) != objective_names for point in self.points
        ):
            raise ValueError(
                f"the objectives {objective_names} must include 'error' and match every point's"
            )
        return self

    @staticmethod
    def _get_derived_fields(pareto: Any, /) -> dict[str, Any]:
        return {
            "points": [StoredFrontPoint.get_stored_fields(point) for point in pareto.model_.points],
            "objective_bounds": pareto.model_.worst,
        }

    def deserialize(self) -> Any:
        pareto_estimator = super().deserialize()
        points = [FrontPoint(**dict(point)) for point in self.points]
        pareto_estimator.model_ = Front(points, self.objective_bounds)
        pareto_estimator.components_ = points[0].L
        return pareto_estimator
