"""Model files and atomic file writes. `evometric` exports `save` and `load` from this package."""

__all__: list[str] = []
