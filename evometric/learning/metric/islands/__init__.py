"""Evolution of metric matrices on islands, each of which holds out one fold of the rows.

The notation is that of the parent package. `evometric` exports no name from here.
"""

__all__: list[str] = []
