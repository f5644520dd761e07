"""Metric learning from pairs and triplets instead of labels.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
