"""The types of the estimators' parameters, and the validation of a value against its type.

A parameter's annotation is the only definition of its valid values, both for `fit` and for configs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from inspect import isclass, signature
from typing import Annotated, Any, get_type_hints

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from evometric.exceptions import ParameterError
from evometric.learning.metric_form import MAX_FULL_METRIC_COLUMNS
from evometric.neighbors.kmeans import MAX_REFERENCES

Count = Annotated[int, Field(ge=0)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1)]
Coverage = Annotated[float, Field(gt=0, lt=1)]
MinkowskiOrder = Annotated[float, Field(ge=1, allow_inf_nan=True)]
PopulationSize = Annotated[int, Field(ge=2, le=100_000)]
FeatureCount = Annotated[int, Field(ge=1, le=MAX_FULL_METRIC_COLUMNS)]
IslandCount = Annotated[int, Field(ge=1, le=100)]
MutationStrength = Annotated[float, Field(ge=0, le=20)]
ReferenceCount = Annotated[int, Field(ge=0, le=MAX_REFERENCES)]
ImageSide = Annotated[int, Field(ge=2)]


@dataclass(frozen=True)
class NotStored:
    """Placeholder in a loaded model for a parameter that held code, which a file cannot store."""

    description: str


@cache
def get_parameter_validators(function: Any) -> dict[str, TypeAdapter[Any]]:
    """Return a validator for each parameter of a function, or of a class's constructor."""
    # An inherited field's annotation resolves only in the module of the class that declares it.
    has_explicit_constructor = isclass(function) and not is_dataclass(function)
    annotated_function = function.__init__ if has_explicit_constructor else function
    type_hints = get_type_hints(annotated_function, include_extras=True)
    parameter_names = signature(function).parameters
    return {name: TypeAdapter(type_hints[name]) for name in parameter_names if name in type_hints}


def validate_arguments(function: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert arguments of a function or class to their annotated types, or raise an error."""
    validators = get_parameter_validators(function)
    validated_arguments = {}
    for name, value in arguments.items():
        _check_is_stored(name, value)
        python_value = value.item() if isinstance(value, np.generic) else value
        try:
            validated_arguments[name] = validators[name].validate_python(python_value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise ParameterError(f"{name}={value!r} is not valid: {reason}") from None
    return validated_arguments


def _check_is_stored(name: str, value: Any) -> None:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, NotStored):
            raise ParameterError(
                f"{name} was set to {item.description}, which a model file cannot store. Set it "
                f"again with set_params({name}=...)."
            )
