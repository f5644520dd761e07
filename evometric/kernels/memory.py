"""Allocation of arrays that are aligned for SIMD loads."""

import math

import numpy as np

from evometric.arrays import Array


def allocate_aligned(*shape: int, dtype: type = np.float32) -> Array:
    """Return an uninitialized 32-bit array aligned to a cache line, so no load spans two lines."""
    element_count = math.prod(shape)
    buffer: Array = np.empty(element_count + 16, dtype)
    offset = -buffer.ctypes.data % 64 // 4
    return buffer[offset : offset + element_count].reshape(shape)
