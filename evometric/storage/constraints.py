"""The file schemas of `TripletMetric` and `PairMetric`."""

from typing import Any

import numpy as np
from pydantic import Field

from evometric.estimators.parameters import NotStored
from evometric.learning.constraints.threshold import REJECT_ALL
from evometric.storage.components import StoredEvolution
from evometric.storage.estimators import StoredLinearMetric
from evometric.storage.parameters import encode_value


class StoredTripletMetric(StoredLinearMetric):
    estimator_path = "constraints:TripletMetric"
    stored_kind = "TripletMetric"

    evolution: StoredEvolution

    @classmethod
    def serialize(cls, metric: Any) -> dict[str, Any]:
        fields = super().serialize(metric)
        # A metric's file may be shared, so it must not contain the user's rows.
        if np.ndim(metric.preprocessor) > 0:
            fields["parameters"]["preprocessor"] = encode_value(NotStored("an array of rows"))
        return fields


class StoredPairMetric(StoredTripletMetric):
    estimator_path = "constraints:PairMetric"
    stored_kind = "PairMetric"

    threshold_: float = Field(ge=REJECT_ALL, alias="threshold")
