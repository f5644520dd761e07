"""Forks, interrupts and interpreter shutdown."""

import sys

import numpy as np
import pytest

from evometric import IDistanceIndex
from evometric.neighbors import search

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")

FORK_DURING_CALL = """
import os, signal, threading, time
import numpy as np
{setup}
call_started = threading.Event()

def delay_call(*arguments):
    if threading.current_thread() is not threading.main_thread():
        call_started.set()
        time.sleep(0.3)
    return original_function(*arguments)

original_function, {patch_target} = {patch_target}, delay_call
threading.Thread(target=run).start()
assert call_started.wait(120)
if os.fork() == 0:
    signal.alarm(60)
    run()
    os._exit(0)
print(os.wait()[1])
"""
INDEX_UPDATE = """
from evometric import IDistanceIndex
from evometric.neighbors import tree
X = np.random.default_rng(0).normal(size=(50, 2))
def run():
    index = IDistanceIndex("kmeans").fit(X)
    index.add(X)
    index.kneighbors(X)
run()
"""
FIRST_PREDICTION = """
from evometric.learning.lmnn import model
from evometric import MultiMetricLMNN
X = np.random.default_rng(0).normal(size=(30, 2))
models = [MultiMetricLMNN(max_iter=1).fit(X, np.arange(30) % 2) for _ in range(2)]
def run():
    models.pop().predict(X)
"""
COMPILATION = """
from numba.core.dispatcher import _FunctionCompiler as Compiler
from evometric.kernels.jit import jit_kernel
def run():
    jit_kernel(lambda: 1)()
"""


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(
    ("setup", "patch_target"),
    [
        (INDEX_UPDATE, "tree.has_many_duplicates"),
        (FIRST_PREDICTION, "model.build_batch_layout"),
        (COMPILATION, "Compiler.compile"),
    ],
    ids=["index", "prediction", "compilation"],
)
def test_forked_child_inherits_no_held_lock(setup, patch_target, run_python):
    assert run_python(FORK_DURING_CALL.format(setup=setup, patch_target=patch_target)) == "0\n"


def test_thread_pool_works_after_main_thread_exits(run_python):
    code = """
import threading
from evometric.kernels import threads

def run():
    threading.main_thread().join()
    barrier = threading.Barrier(2, timeout=30)
    with threads.limit_threads(2):
        print(sorted(threads.parallel_map(lambda _: barrier.wait(), range(2))))

with threads.limit_threads(2):
    threads.parallel_map(abs, range(2))
threading.Thread(target=run).start()
"""
    assert run_python(code) == "[0, 1]\n"


@pytest.mark.slow
@posix_only
def test_interrupt_in_among_raises_keyboard_interrupt(run_python):
    code = """
import signal
import numpy as np
from evometric import IDistanceIndex
X = np.random.default_rng(0).normal(size=(5000, 20))
index = IDistanceIndex("random", 1, p=3).fit(X)
index.kneighbors(X[:1], among=range(9))
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(5):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        while True:
            index.kneighbors(X[:10], among=np.arange(1000))
    except KeyboardInterrupt:
        print("interrupted")
"""
    assert run_python(code) == "interrupted\n" * 5


def test_queries_per_kernel_call_are_bounded(monkeypatch, rng):
    index = IDistanceIndex("random", 1).fit(rng.normal(size=(200_000, 8)))
    query_counts = []

    def count_queries(_, request, order):
        query_counts.append(len(order))
        request[-1][order] = 0
        return len(order)

    monkeypatch.setattr(search, "traverse_tree", count_queries)
    index.kneighbors(np.zeros((200_000, 8)), 1)
    assert sum(query_counts) == 200_000
    assert max(query_counts) < 1000
