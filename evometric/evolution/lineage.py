"""Tracks which individuals of the first population still have descendants."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

from evometric.arrays import Array

MAX_ANCESTORS = 4096  # In a larger population only the first are tracked, which bounds the memory.


class Lineage:
    """Each individual's ancestors in the first population, as an integer with a bit for each.

    Attributes
    ----------
    first_bit : the bit of the first ancestor. Islands use disjoint bits.
    ancestries : a value for each individual, and after `breed` for each offspring too.
    """

    def __init__(self) -> None:
        self.first_bit = 0
        self.n_ancestors = 0
        self.ancestries: list[int] = []

    def start(self, population_size: int) -> None:
        self.n_ancestors = min(population_size, MAX_ANCESTORS)
        self.ancestries = [
            (i < self.n_ancestors) << self.first_bit + i for i in range(population_size)
        ]

    def breed(self, parents: Array) -> None:
        """Append the offspring of `parents`, indices of shape (2, n_offspring)."""
        ancestries = self.ancestries
        ancestries += [ancestries[a] | ancestries[b] for a, b in parents.T.tolist()]

    def keep(self, indices: Iterable[Any]) -> None:
        """An index that `breed` has not added, as under a subclass's `ask`, has no ancestor."""
        ancestries, count = self.ancestries, len(self.ancestries)
        self.ancestries = [ancestries[i] if i < count else 0 for i in indices]

    @property
    def ancestor_fraction(self) -> float:
        return compute_ancestor_fraction([self])

    def get_state(self) -> dict[str, Any]:
        return {"n_ancestors": self.n_ancestors, "ancestries": list(map(hex, self.ancestries))}

    def set_state(self, state: dict[str, Any]) -> None:
        self.n_ancestors = state["n_ancestors"]
        self.ancestries = [int(text, 16) for text in state["ancestries"]]


def compute_ancestor_fraction(lineages: list[Lineage]) -> float:
    """Return the fraction of the first populations that has a descendant in any of `lineages`."""
    ancestors = reduce(or_, (bits for lineage in lineages for bits in lineage.ancestries))
    return ancestors.bit_count() / sum(lineage.n_ancestors for lineage in lineages)
