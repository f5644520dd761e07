"""The file schemas of the baseline metrics."""

from pydantic import Field

from evometric.storage.estimators import StoredLinearMetric


class StoredStandardized(StoredLinearMetric):
    estimator_path = "baselines:Standardized"
    stored_kind = "Standardised"


class StoredCosine(StoredLinearMetric):
    estimator_path = "baselines:Cosine"
    stored_kind = "Cosine"


class StoredNCA(StoredLinearMetric):
    estimator_path = "baselines:NCA"
    stored_kind = "NCA"

    converged_: bool | None = Field(None, alias="converged")  # Formats 1 and 2 lack it.
