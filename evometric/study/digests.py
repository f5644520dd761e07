"""Digests of JSON-serializable values that are stable across processes."""

import hashlib
import json
from pathlib import Path
from typing import Any


def to_jsonable(value: Any) -> Any:
    """Return `value` after a JSON round trip, with nothing that differs between processes.

    An unsupported object becomes its name, so apply `describe_value` first to identify it.
    """

    def encode_object(item: Any) -> Any:
        if isinstance(item, Path | set | frozenset):
            return str(item) if isinstance(item, Path) else sorted(map(repr, item))
        if hasattr(item, "tolist"):
            return item.tolist()
        return getattr(item, "__name__", type(item).__name__)

    return json.loads(json.dumps(value, default=encode_object))


def compute_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(to_jsonable(value), sort_keys=True).encode()).hexdigest()[:20]
