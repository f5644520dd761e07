"""A vectorized power function. LLVM's intrinsic would make one library call per lane."""

import math
from typing import Any

from evometric.kernels.jit import jit_inline
from evometric.kernels.simd import exp2_integer, extract_exponent, floor, maximum

# Smaller powers are negligible in a sum, and approach the subnormals, which are slow.
MIN_EXPONENT = -100.0
LOG_2 = math.log(2)
SQRT_2 = math.sqrt(2)


@jit_inline
def compute_power(x: Any, p: float) -> Any:
    """Return xᵖ for finite x ≥ 0 and p > 0, but at least 2⁻¹⁰⁰. It must not overflow.

    The relative error is at most 2⁻²² (2 + |log₂ xᵖ|).
    """
    return _compute_exp2(maximum(_compute_log2(x) * p, MIN_EXPONENT))


@jit_inline
def _compute_log2(x: Any) -> Any:
    """Extract the exponent, and sum the series of log m = 2 artanh((m - 1) / (m + 1))."""
    exponent = extract_exponent(x * SQRT_2)
    mantissa = x * exp2_integer(0.0 - exponent)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    z_squared = z * z
    series_sum = 1.0 + z_squared * (1 / 3 + z_squared * (1 / 5 + z_squared * (1 / 7)))
    return exponent + z * series_sum * (2 / LOG_2)


@jit_inline
def _compute_exp2(x: Any) -> Any:
    """Extract the integer part of `x`, and sum the Taylor series for the remainder."""
    integer_part = floor(x + 0.5)
    z = (x - integer_part) * LOG_2
    high_order_terms = 1 / 6 + z * (1 / 24 + z * (1 / 120 + z * (1 / 720)))
    return (1.0 + z * (1.0 + z * (1 / 2 + z * high_order_terms))) * exp2_integer(integer_part)
