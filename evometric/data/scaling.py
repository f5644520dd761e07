"""The scaler protocol, and per-column standardization."""

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from evometric.arrays import Array
from evometric.data.linear_algebra import to_matrix
from evometric.data.rounding_noise import detect_noise_columns
from evometric.data.target import Target
from evometric.exceptions import DataError

MIN_STD = 1e-290  # A column's weight is about 1 / std, and must be finite.
MAX_STANDARDIZED_VALUE = 1e9  # Clipping bound, so that no later square overflows.
QUANTIZATION_STEP = 2.0**-20  # Standardized values are rounded to multiples of this.
MIN_OUTLIER_DISTANCE = 300  # Distance from a column's 5-95% range, in widths of that range.


class Scaler(Protocol):
    """Maps dense or sparse rows to the features that a search sees, and a learned metric back."""

    def __call__(self, X: Any) -> Array: ...

    def to_input_space(self, metric: Any, /) -> Any: ...


@runtime_checkable
class AffineScaler(Scaler, Protocol):
    """A scaler that subtracts `center` and is then linear, so a matrix converts both ways."""

    @property
    def center(self) -> Array: ...

    def to_scaled_space(self, L: Array) -> Array: ...


@dataclass(frozen=True)
class ColumnScaler:
    """Centers each column and divides it by its standard deviation.

    A column that is constant or rounding noise gets the factor 0. An extreme outlier, such
    as 999999999 for "unknown", would compress the other values, so its column is clipped.

    With `standardize=False`, all columns but the constant ones share one factor instead, and no
    value is clipped or quantized, so distances are proportional to those between the raw rows.
    """

    center: Array
    factors: Array
    limits: Array  # Clipping bounds of shape (2, n_features), infinite without an outlier.
    is_quantized: bool = True

    @classmethod
    def from_data(cls, X: Array, target: Target | None, standardize: bool = True) -> "ColumnScaler":
        """Without a target, rounding noise is indistinguishable from a column in small units."""
        if standardize:
            clip_limits = _compute_limits(X)
        else:
            clip_limits = np.repeat([[-np.inf], [np.inf]], X.shape[1], axis=1)
        X_normalized = np.clip(X, *clip_limits)
        max_abs = np.maximum(-X_normalized.min(axis=0), X_normalized.max(axis=0))
        max_abs[max_abs == 0] = 1.0
        X_normalized /= max_abs  # Within -1 to 1, no square overflows.
        mean = X_normalized.mean(axis=0)
        std = X_normalized.std(axis=0)
        std[np.ptp(X_normalized, axis=0) <= 1e-15] = 0  # Constant up to the last digit.
        is_used = std > 0
        if not standardize:
            factors = is_used * _compute_common_factor(std * max_abs)
            return cls(mean * max_abs, factors, clip_limits, is_quantized=False)
        if target is not None:
            is_used &= ~detect_noise_columns(X_normalized, std, max_abs, target)
        underflow_columns = np.flatnonzero(is_used & (std * max_abs < MIN_STD))
        if len(underflow_columns):
            raise DataError(
                f"Column {underflow_columns[0]} of X (zero-based) has a standard deviation below "
                f"{MIN_STD:g}, so its weight would overflow. Multiply it by a large constant."
            )
        scale_factors = np.zeros(len(max_abs))
        scale_factors[is_used] = 1 / max_abs[is_used] / std[is_used]
        return cls(mean * max_abs, scale_factors, clip_limits)

    def __call__(self, X: Array) -> Array:
        """Return standardized rows, quantized to remove the rounding error of their units.

        Evolution amplifies any difference, so without quantization a change of units would result
        in a different metric.
        """
        U = np.clip(X, *self.limits)
        U /= 2  # The difference of two halves cannot overflow.
        U -= self.center / 2
        with np.errstate(over="ignore"):
            U *= self.factors * (2 / QUANTIZATION_STEP)
        max_steps = MAX_STANDARDIZED_VALUE / QUANTIZATION_STEP
        np.clip(U, -max_steps, max_steps, out=U)
        if self.is_quantized:
            np.rint(U, out=U)
        U *= QUANTIZATION_STEP
        return np.asarray(U)

    def to_input_space(self, L: Array) -> Array:
        """Convert an L for standardized rows, or its diagonal, to a matrix for raw rows."""
        return np.asarray(to_matrix(L) * self.factors)

    def to_scaled_space(self, L: Array) -> Array:
        """Convert a matrix for raw rows to one for standardized rows."""
        return np.asarray(L / np.where(self.factors > 0, self.factors, np.inf))


def _compute_common_factor(column_stds: Array) -> float:
    """Return the factor that gives the columns a mean variance near 1, which the searches assume.

    It is a power of two, so multiplying by it is exact.
    """
    max_std = column_stds.max()
    if max_std == 0:
        return 1.0
    if max_std < MIN_STD:
        raise DataError(
            f"Every column of X has a standard deviation below {MIN_STD:g}, so the weights would "
            "overflow. Multiply X by a large constant."
        )
    rms_std = max_std * np.sqrt(np.mean((column_stds / max_std) ** 2))
    return float(2.0 ** -np.round(np.log2(rms_std)))


def _compute_limits(X: Array) -> Array:
    """Return each column's clipping bounds, which are infinite unless it has an outlier."""
    # Values are divided by 16, so that no sum below can overflow.
    sample = X[:: 1 + len(X) // 2000] / 16
    lower_quantile, upper_quantile = np.quantile(sample, [0.05, 0.95], axis=0)
    quantile_range = upper_quantile - lower_quantile
    max_distance = np.maximum(
        lower_quantile - X.min(axis=0) / 16, X.max(axis=0) / 16 - upper_quantile
    )
    has_outlier = (quantile_range > 0) & (max_distance / MIN_OUTLIER_DISTANCE > quantile_range)
    # A margin of three widths leaves the tail of a typical distribution unclipped.
    return 16 * np.where(
        has_outlier,
        [lower_quantile - 3 * quantile_range, upper_quantile + 3 * quantile_range],
        [[-np.inf], [np.inf]],
    )
