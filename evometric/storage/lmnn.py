"""The file schemas of `LMNN` and `MultiMetricLMNN`."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from evometric.learning.lmnn.model import PerClassMetrics
from evometric.storage.components import StoredClasses, StoredScaler
from evometric.storage.estimators import StoredEstimator, StoredLinearMetric
from evometric.storage.fields import FloatArraySpec, to_array


class StoredLMNN(StoredLinearMetric):
    estimator_path = "lmnn:LMNN"
    stored_kind = "LMNN"

    n_iter_: NonNegativeInt = Field(alias="n_iter")
    converged_: bool | None = Field(None, alias="converged")


class StoredMultiMetricLMNN(StoredEstimator):
    estimator_path = "lmnn:MultiMetricLMNN"
    stored_kind = "MultiMetricLMNN"

    classes: StoredClasses
    scaler: StoredScaler = Field(alias="scaling")
    rows: Annotated[np.ndarray, FloatArraySpec("rows features")]
    metrics: Annotated[np.ndarray, FloatArraySpec("classes components features")]
    k: PositiveInt
    n_iter_: NonNegativeInt = Field(alias="n_iter")
    converged_: bool | None = Field(None, alias="converged")

    @model_validator(mode="after")
    def _validate_row_count(self) -> Self:
        if self.k > len(self.rows):
            raise ValueError(f"k={self.k} exceeds the row count, {len(self.rows)}")
        return self

    @staticmethod
    def _get_derived_fields(classifier: Any, /) -> dict[str, Any]:
        return {
            "classes": StoredClasses.serialize(classifier),
            "scaler": StoredScaler.get_stored_fields(classifier.model_.scaling),
            "rows": classifier.model_.rows,
            "metrics": classifier.model_.Ls,
            "k": classifier.model_.k,
        }

    def deserialize(self) -> Any:
        classifier = super().deserialize()
        classifier.labels_ = to_array(self.classes.labels)
        classifier.model_ = PerClassMetrics(
            self.metrics, self.k, self.scaler.deserialize(), self.rows, self.classes.deserialize()
        )
        return classifier
