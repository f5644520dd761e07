"""Evolution of a single linear metric. `evometric` exports no name from here.

Notation: U holds standardized rows, L is a metric, Z = U Lᵀ holds the transformed rows, and M =
LᵀL. A diagonal L is stored as a vector.
"""

__all__: list[str] = []
