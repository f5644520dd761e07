"""Initialization of the processes that evometric controls: the command line and study workers."""

import atexit
import gc
import os
import signal
import threading
from multiprocessing.connection import Connection, wait

ALLOCATIONS_PER_COLLECTION = 200_000


def reduce_gc_frequency() -> None:
    """Collect garbage less often, which saves a third of the start-up and exit time.

    The libraries' millions of objects live until exit, so scanning them frees nothing.
    """
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def start_worker(parent_pipe: Connection) -> None:
    """Initialize a worker. This module imports no third-party library, so it runs before any."""
    reduce_gc_frequency()
    # Workers also receive SIGINT. The parent terminates them, which avoids a traceback from each.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()


def _exit_with_parent(parent_pipe: Connection) -> None:
    """The parent never writes to `parent_pipe`, so it becomes readable only at end-of-file."""
    wait([parent_pipe])
    os._exit(1)
