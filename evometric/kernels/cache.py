"""The disk cache of compiled kernels, and its key."""

import hashlib
import logging
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import config
from numba.core.caching import FunctionCache

logger = logging.getLogger(__name__)


class FaultTolerantCache(FunctionCache):
    """Treats a corrupt file as a cache miss, and skips a write that fails."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception as error:  # Unpickling a corrupt file can raise any exception.
            logger.info("Recompiling a kernel, as %r is unreadable: %r", self, error)
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:  # For example, the disk is full.
            logger.info("Skipping a failed write to %r: %r", self, error)
        except Exception:  # Saving reads the index file first, so replace a corrupt one.
            with suppress(OSError):
                self.flush()
                super().save_overload(signature, result)


@cache
def compute_cache_key() -> str:
    """Hash the sources that kernels can call, and BOUNDSCHECK, which numba's key omits.

    The sources are this package, and every module of evometric, at any depth, that names a
    `jit_*` decorator. A constant that a kernel reads must be defined in one of them. Other modules
    are excluded, so that editing them causes no recompilation.
    """
    digest = hashlib.sha256(b"checked" if config.BOUNDSCHECK else b"unchecked")
    root_directory = Path(sys.modules["evometric"].__path__[0])
    kernels_paths = set(Path(__file__).parent.rglob("*.py"))
    for path in sorted(root_directory.rglob("*.py")):
        source = path.read_bytes()
        if path in kernels_paths or b"jit_" in source:
            digest.update(source)
    return digest.hexdigest()[:12]
