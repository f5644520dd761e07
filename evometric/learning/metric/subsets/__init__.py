"""Feature subsets, and Pareto fronts of error against feature count, rank or search cost.

`evometric` exports no name from here.
"""

__all__: list[str] = []
