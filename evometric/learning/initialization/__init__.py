"""Initial metrics for evolution, and their mixtures. `evometric` exports no name from here."""

__all__: list[str] = []
