import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from evometric.kernels import threads
from evometric.kernels.threads import serial_blas


def get_thread_counts():
    return {
        library_info["num_threads"]
        for library_info in ThreadpoolController().select(user_api="blas").info()
    }


@pytest.fixture
def run_in_thread():
    """Runs a function on a second, persistent thread. BLAS starts with two threads."""
    import scipy.linalg  # noqa: F401  It loads the BLAS libraries.

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as executor:
        if get_thread_counts() != {2}:
            pytest.skip("BLAS cannot run two threads")
        yield lambda function: executor.submit(function).result()


def test_limit_applies_while_another_thread_owns_blas(run_in_thread):
    def get_counts_in_context():
        with serial_blas:
            return get_thread_counts()

    assert run_in_thread(get_counts_in_context) == {1}
    assert get_thread_counts() == {2}


def test_limit_is_released_by_the_last_thread_to_exit(run_in_thread):
    with serial_blas:
        run_in_thread(serial_blas.__enter__)
    counts_inside = run_in_thread(get_thread_counts)
    run_in_thread(serial_blas.__exit__)
    assert (counts_inside, get_thread_counts()) == ({1}, {2})


def test_other_threads_can_set_limits_after_exit(run_in_thread):
    def get_counts_under_limit():
        with threadpool_limits(1, "blas"):
            return get_thread_counts()

    with serial_blas:
        pass
    assert run_in_thread(get_counts_under_limit) == {1}


class ThreadLocalLibrary(threading.local):
    internal_api = "mkl"
    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_thread_local_limit_applies_to_pool_workers(monkeypatch):
    library, barrier = ThreadLocalLibrary(), threading.Barrier(2, timeout=30)
    monkeypatch.setattr("evometric.kernels.blas._find_libraries", lambda: [library])

    def get_count(_):
        barrier.wait()
        return library.num_threads

    with threads.limit_threads(2):
        with serial_blas:
            assert threads.parallel_map(get_count, range(2)) == [1, 1]
        assert threads.parallel_map(get_count, range(2)) == [4, 4]
