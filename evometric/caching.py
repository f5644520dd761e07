"""A `cached_property` that is safe across a fork."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """Takes no lock, as in Python 3.12 and later, so two threads may both compute a value.

    In 3.11 all instances share one lock, and a child forked while it is held would deadlock.
    """

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
