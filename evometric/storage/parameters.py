"""Encodes an estimator's parameters as JSON values and arrays, and decodes them.

A value of a type that JSON lacks is encoded as `{"type": TYPE, "value": VALUE}`.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from evometric.estimators.parameters import NotStored

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


@cache
def get_stored_classes() -> dict[str, tuple[type, tuple[str, ...]]]:
    """Map each stored type name to a built-in class and its options, as the file format fixes."""
    from evometric.evolution.context_selection import FitnessSharing, IntensitySchedule, Lexicase
    from evometric.evolution.selection import SUS, Rank, Roulette, Tournament, Truncation
    from evometric.evolution.settings import Migration
    from evometric.evolution.survival import Plus, SteadyState

    return {
        "roulette": (Roulette, ("scaling", "intensity")),
        "sus": (SUS, ("scaling", "intensity")),
        "tournament": (Tournament, ("size", "win_probability", "intensity")),
        "rank": (Rank, ("pressure", "curve", "intensity")),
        "truncation": (Truncation, ("fraction", "intensity")),
        "lexicase": (Lexicase, ("fraction",)),
        "sharing": (FitnessSharing, ("radius", "size")),
        "schedule": (IntensitySchedule, ("start", "end", "strategy")),
        "plus": (Plus, ()),
        "steady_state": (SteadyState, ("n_offspring",)),
        "migration": (Migration, ("interval", "n_migrants")),
    }


def encode_parameters(estimator: Any) -> dict[str, Any]:
    return {name: encode_value(value) for name, value in estimator.get_params(deep=False).items()}


def decode_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _decode_value(node) for name, node in parameters.items()}


def encode_value(value: Any) -> Any:
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode_value(item) for item in value]
        case np.ndarray() | pd.DataFrame() if np.asarray(value).dtype.kind in "fiub":
            return np.asarray(value)
        case tuple():
            return {"type": "tuple", "value": encode_value(list(value))}
        case Mapping():
            return {"type": "dict", "value": [encode_value(list(pair)) for pair in value.items()]}
        case np.random.RandomState():
            return {"type": "RandomState", "value": value.get_state(legacy=False)}
        case np.random.Generator():
            return {"type": "Generator", "value": value.bit_generator.state}
        case NotStored():
            return {"type": "not stored", "value": value.description}
    for name, (option_class, options) in get_stored_classes().items():
        if type(value) is option_class:
            return {"type": name, "value": {option: getattr(value, option) for option in options}}
    # A custom selector or transformer is code, and loading a model must not execute code.
    return {"type": "not stored", "value": getattr(value, "__name__", type(value).__name__)}


def _decode_value(node: Any) -> Any:
    match node:
        case list():
            return [_decode_value(item) for item in node]
        case {"type": "tuple", "value": list(items)}:
            return tuple(_decode_value(items))
        case {"type": "dict", "value": list(pairs)}:
            return dict(_decode_value(pairs))
        case {"type": "RandomState", "value": dict(state)}:
            random_state = np.random.RandomState(_build_bit_generator(state))
            random_state.set_state(state)
            return random_state
        case {"type": "Generator", "value": dict(state)}:
            return np.random.Generator(_build_bit_generator(state))
        case {"type": "not stored", "value": str(description)}:
            return NotStored(description)
        case {"type": str(name), "value": dict(options)} if name in get_stored_classes():
            option_class, _ = get_stored_classes()[name]
            return option_class(**options)
        case dict():
            raise ValueError(f"unsupported parameter type {node.get('type')!r}")
    return node


def _build_bit_generator(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(
            f"random_state has the unsupported bit generator {state['bit_generator']!r}"
        )
    # numpy does not check the buffer position, and would read out of bounds.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("random_state has a buffer position that is out of range")
    generator = getattr(np.random, state["bit_generator"])(0)
    generator.state = state
    return generator
