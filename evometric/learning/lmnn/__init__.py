"""Large-margin nearest neighbor (LMNN), the baseline for the evolved metrics.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
