"""Exact nearest neighbor search, and voting among the neighbors.

`evometric` exports no name from this package.
"""

__all__: list[str] = []
