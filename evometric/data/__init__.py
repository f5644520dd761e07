"""Targets, scaling, groups, splits, scoring, and table readers.

`evometric` exports `register_scoring` from this package.
"""

__all__: list[str] = []
