"""Estimators for mixed-type tables. `evometric` exports `TableModel` and `TableEncoder`."""

__all__: list[str] = []
