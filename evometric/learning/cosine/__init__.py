"""Corrections to the distance between embeddings, evolved for retrieval.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
