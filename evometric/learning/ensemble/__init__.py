"""Evolution of an ensemble of metrics that vote together.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
