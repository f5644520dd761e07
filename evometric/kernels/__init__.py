"""Building blocks of numba kernels: SIMD types, JIT decorators, aligned memory and threads.

`evometric` exports no name from this package.
"""

__all__: list[str] = []
