"""Figures, tables and an HTML page, built from a study's stored results."""

__all__ = ["aggregate", "comparison", "convergence", "fronts", "geometry", "intensity"]
