"""Calls from kernels to their callees, and the process state after compilation."""

import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest

from evometric.kernels.callees import pass_by_reference
from evometric.kernels.jit import jit_inline, jit_kernel, jit_noinline
from evometric.kernels.simd import allocate


@pass_by_reference
class Affine(NamedTuple):
    scale: float
    offsets: np.ndarray


@pass_by_reference
class Buffers(NamedTuple):
    is_enabled: bool
    affine: Affine
    out: np.ndarray


@jit_inline
def apply_affine(affine, i):
    return affine.scale * i + affine.offsets[i]


@jit_noinline
def fill_output(buffers):
    for i in range(len(buffers.out) if buffers.is_enabled else 0):
        buffers.out[i] = apply_affine(buffers.affine, i)


def test_callees_read_nested_tuples_by_reference():
    @numba.njit
    def run(out):
        fill_output(Buffers(True, Affine(2.0, np.arange(3.0)), out))
        return apply_affine(Affine(10, out), 1)

    out = np.zeros(3)
    assert run(out) == 13
    assert out.tolist() == [0, 3, 6]


def test_keyword_argument_of_callee_is_rejected():
    with pytest.raises(numba.TypingError, match="only positional arguments"):
        numba.njit(lambda out: apply_affine(Affine(1.0, out), i=0))(np.zeros(1))


@pytest.mark.parametrize("is_enabled", [False, True])
def test_failed_compilation_restores_garbage_collector(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            jit_kernel(lambda x: x.missing_attribute)(1)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [np.bool_, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(0,), (2, 3, 5)])
def test_allocate_returns_aligned_contiguous_array(shape, dtype):
    array = numba.njit(lambda shape: allocate(shape, dtype))(shape)
    assert (array.shape, array.dtype) == (shape, dtype)
    assert array.flags.c_contiguous
    assert array.ctypes.data % 64 == 0
