"""Table readers, column type inference and feature encoding. `evometric` exports none of them."""

__all__: list[str] = []
