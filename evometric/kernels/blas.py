"""Limits BLAS to one thread, as its sums depend on its thread count."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

ThreadCounts = list[tuple[Any, int]]  # Library controllers, each with a thread count.


class SerialBlas:
    """A reentrant context manager that any number of threads may enter and exit in any order.

    A process-wide limit is restored by the last thread to exit, and a thread-local one by its
    own thread.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._depths: dict[int, int] = {}  # By thread id.
        self._local_counts: dict[int, ThreadCounts] = {}  # By thread id.
        self._process_counts: ThreadCounts = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock.acquire,
                after_in_parent=self._lock.release,
                after_in_child=self._reset_after_fork,
            )

    def is_active(self) -> bool:
        """Return whether the calling thread is inside the context."""
        return threading.get_ident() in self._depths

    def __enter__(self) -> None:
        thread_id = threading.get_ident()
        with self._lock:
            if thread_id not in self._depths:
                self._local_counts[thread_id] = _limit_libraries(thread_local=True)
                self._process_counts = self._process_counts or _limit_libraries(thread_local=False)
            self._depths[thread_id] = self._depths.get(thread_id, 0) + 1

    def __exit__(self, *_: object) -> None:
        thread_id = threading.get_ident()
        with self._lock:
            self._depths[thread_id] -= 1
            if self._depths[thread_id] == 0:
                del self._depths[thread_id]
                _set_thread_counts(self._local_counts.pop(thread_id))
            if not self._depths:
                _set_thread_counts(self._process_counts)
                self._process_counts = []

    def _reset_after_fork(self) -> None:
        """Drop the entries of the threads that did not survive the fork."""
        self._depths = {i: n for i, n in self._depths.items() if i == threading.get_ident()}
        self._lock.release()


@cache
def _find_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which is found only once loaded.

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _is_thread_local(library: Any) -> bool:
    """Return whether threadpoolctl sets this library's limit for the calling thread only."""
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _limit_libraries(thread_local: bool) -> ThreadCounts:
    """Set the libraries of one scope to one thread, and return their previous counts."""
    libraries = [lib for lib in _find_libraries() if _is_thread_local(lib) == thread_local]
    previous_thread_counts = [(library, library.num_threads) for library in libraries]
    _set_thread_counts([(library, 1) for library in libraries])
    return previous_thread_counts


def _set_thread_counts(counts: ThreadCounts) -> None:
    for library, thread_count in counts:
        # threadpoolctl makes the first thread that sets OpenBLAS's limit its owner, and ignores
        # all other threads. Ownership must neither block this call nor outlast it.
        clear_owner = getattr(library, "clear_controlling_thread", lambda force: None)
        clear_owner(force=True)
        library.set_num_threads(thread_count)
        clear_owner(force=True)
