"""Evolution of a tangent distance between images.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
