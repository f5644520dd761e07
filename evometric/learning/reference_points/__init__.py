"""Evolution of the reference points of an iDistance index.

`evometric` exports no names from this package.
"""

__all__: list[str] = []
