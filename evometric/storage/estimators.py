"""The base schemas of estimator files, and the schemas of `EvoMetric` and the predictors."""

from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, TypeAdapter, model_validator

from evometric.data.target import RegressionTarget
from evometric.data.task import Task
from evometric.estimators.batch_predictor import BatchPredictor
from evometric.learning.cosine.cosine_map import CosineMap, MetricMap
from evometric.learning.tangent.model import TangentModel
from evometric.storage.components import (
    SampleWeights,
    StoredClasses,
    StoredEnsemble,
    StoredEvolution,
    StoredTangent,
    get_nonuniform_weights,
)
from evometric.storage.fields import FloatArraySpec, Schema, ShapeConstraint, to_array
from evometric.storage.parameters import decode_parameters, encode_parameters


class StoredModel(Schema):
    """The top-level object of a model file, or an estimator nested in it.

    Validating its fields does not import its estimator, and so does not import scikit-learn.
    """

    estimator_path: ClassVar[str]  # "module:class", relative to `evometric.estimators`.
    stored_kind: ClassVar[str]  # Part of the file format, so independent of the class name.

    kind: str
    parameters: dict[str, Any]

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if self.kind != self.stored_kind:
            raise ValueError(f"kind must be {self.stored_kind!r}, got {self.kind!r}")
        return self

    @classmethod
    def import_estimator_class(cls) -> Any:
        return resolve_name(f"evometric.estimators.{cls.estimator_path}")

    def validate_parameters(self) -> None:
        """Validate `parameters`, here and in nested estimators, against their constructors."""
        self._build_unfitted().validate_stored_parameters()
        for _, value in self:
            if isinstance(value, StoredModel):
                value.validate_parameters()

    def get_n_jobs(self) -> int | None:
        """Return the only parameter that a prediction uses."""
        return TypeAdapter[int | None](int | None).validate_python(self.parameters.get("n_jobs"))

    def _build_unfitted(self) -> Any:
        return self.import_estimator_class()(**decode_parameters(self.parameters))


class StoredEstimator(StoredModel):
    """The fields that the file of every estimator for arrays has.

    A field whose name ends in an underscore is copied from and to the fitted attribute of that
    name. A subclass converts its other fields in `_get_derived_fields` and `deserialize`.
    """

    n_features_in_: Annotated[PositiveInt, ShapeConstraint("features")] = Field(alias="n_features")
    feature_names: Annotated[list[str], ShapeConstraint("features")] | None

    @classmethod
    def serialize(cls, estimator: Any) -> dict[str, Any]:
        names = getattr(estimator, "feature_names_in_", None)
        has_history = hasattr(estimator, "history_")
        return cls.get_stored_fields(
            estimator,
            kind=cls.stored_kind,
            parameters=encode_parameters(estimator),
            feature_names=None if names is None else names.tolist(),
            evolution=StoredEvolution.serialize(estimator) if has_history else None,
            **cls._get_derived_fields(estimator),
        )

    @staticmethod
    def _get_derived_fields(estimator: Any, /) -> dict[str, Any]:
        """Return the subclass's fields that are not fitted attributes, by field name."""
        return {}

    def deserialize(self) -> Any:
        estimator = self._build_unfitted()
        for name, value in self:
            if name.endswith("_"):
                setattr(estimator, name, value)
            elif isinstance(value, StoredEvolution):
                value.restore_attributes(estimator)
        if self.feature_names is not None:
            estimator.feature_names_in_ = to_array(self.feature_names)
        return estimator


class StoredLinearMetric(StoredEstimator):
    components_: Annotated[np.ndarray, FloatArraySpec("components features")] = Field(
        alias="components"
    )
    center: Annotated[np.ndarray, FloatArraySpec("features")] | None = None

    @staticmethod
    def _get_derived_fields(metric: Any, /) -> dict[str, Any]:
        return {"center": metric.center_}

    def get_metric_map(self) -> MetricMap:
        L = self.components_
        return L if self.center is None else CosineMap(self.center, L)

    def deserialize(self) -> Any:
        metric = super().deserialize()
        if self.center is not None:
            metric.center_ = self.center
        return metric


class StoredEvoMetric(StoredLinearMetric):
    estimator_path = "metric:EvoMetric"
    stored_kind = "EvoMetric"

    reference_points_: Annotated[np.ndarray, FloatArraySpec("references components")] | None = (
        Field(alias="reference_points")
    )
    task_: Task | None = Field(alias="task")  # Format 1 did not record it.
    loo_error_: NonNegativeFloat = Field(alias="loo_error")
    evolution: StoredEvolution


class StoredClassifier(StoredEstimator):
    estimator_path = "predictors:EvoKNNClassifier"
    stored_kind = "EvoKNNClassifier"

    classes: StoredClasses
    ensemble: StoredEnsemble | None = Field(alias="committee")
    tangent: StoredTangent | None
    evolution: StoredEvolution

    @model_validator(mode="after")
    def _validate_single_model(self) -> Self:
        if (self.ensemble is None) == (self.tangent is None):
            raise ValueError("exactly one of the fields 'committee' and 'tangent' must be set")
        return self

    @staticmethod
    def _get_derived_fields(classifier: Any, /) -> dict[str, Any]:
        is_tangent = isinstance(classifier.model_, TangentModel)
        return {
            "classes": StoredClasses.serialize(classifier),
            "ensemble": None if is_tangent else StoredEnsemble.serialize(classifier.model_),
            "tangent": StoredTangent.serialize(classifier.model_) if is_tangent else None,
        }

    def build_predictor(self) -> BatchPredictor:
        stored_model = self.ensemble or self.tangent
        assert stored_model is not None
        model = stored_model.deserialize(self.classes.deserialize())
        return BatchPredictor(model, to_array(self.classes.labels), self.get_n_jobs())

    def deserialize(self) -> Any:
        classifier, predictor = super().deserialize(), self.build_predictor()
        classifier.labels_, classifier.model_ = predictor.labels, predictor.model
        return classifier


class StoredRegressor(StoredEstimator):
    estimator_path = "predictors:EvoKNNRegressor"
    stored_kind = "EvoKNNRegressor"

    targets: Annotated[np.ndarray, FloatArraySpec("rows")]
    sample_weights: SampleWeights = None
    ensemble: StoredEnsemble = Field(alias="committee")
    evolution: StoredEvolution

    @staticmethod
    def _get_derived_fields(regressor: Any, /) -> dict[str, Any]:
        return {
            "targets": regressor.model_.target.values,
            "sample_weights": get_nonuniform_weights(regressor.model_.target),
            "ensemble": StoredEnsemble.serialize(regressor.model_),
        }

    def build_predictor(self) -> BatchPredictor:
        target = RegressionTarget.from_values(self.targets, self.sample_weights)
        return BatchPredictor(self.ensemble.deserialize(target), None, self.get_n_jobs())

    def deserialize(self) -> Any:
        regressor = super().deserialize()
        regressor.model_ = self.build_predictor().model
        return regressor
