"""Executors for runs: in this process, in local worker processes, or on a Dask cluster."""

import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from traceback import format_exception
from typing import Any, Self

from joblib import effective_n_jobs
from joblib.externals import loky

from evometric.startup import start_worker
from evometric.study.datasets import Source
from evometric.study.plan import Plan, Run
from evometric.study.trial import RunResult, execute_run

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


@dataclass(frozen=True)
class Executor:
    # The arguments are the run, its checkpoint, and the number of unfinished runs including it.
    submit: Callable[[Run, bytes | None, int], Future[Any]]
    get_capacity: Callable[[], int]  # The number of runs to keep submitted. Polled every second.


@dataclass(frozen=True)
class RunFailure:
    """An exception as text. The exception itself may not survive pickling between processes."""

    message: str
    traceback: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        return cls(f"{type(error).__name__}: {error}", "".join(format_exception(error)))


@contextmanager
def open_executor(plan: Plan, n_runs: int, scheduler: str | None) -> Iterator[Executor]:
    core_count = effective_n_jobs(plan.config.n_jobs or -1)
    if scheduler:
        with _open_dask_executor(plan, scheduler) as executor:
            yield executor
    elif (worker_count := min(core_count, n_runs)) > 1:
        with _open_process_executor(plan, worker_count, core_count) as executor:
            yield executor
    else:
        yield _build_serial_executor(plan, plan.config.n_jobs or -1)


def _execute_run(
    run: Run, dataset: Source, checkpoint: bytes | None, checkpoint_seconds: float, n_jobs: int
) -> RunResult | bytes | RunFailure:
    try:
        return execute_run(run, dataset, checkpoint, checkpoint_seconds, n_jobs)
    except Exception as error:
        return RunFailure.from_exception(error)


def _build_task(plan: Plan, run: Run, checkpoint: bytes | None, n_jobs: int) -> Callable[[], Any]:
    dataset = plan.datasets[run.labels["dataset"]]
    return partial(_execute_run, run, dataset, checkpoint, plan.config.checkpoint_seconds, n_jobs)


def _build_serial_executor(plan: Plan, n_jobs: int) -> Executor:
    def submit(run: Run, checkpoint: bytes | None, unfinished_count: int) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(_build_task(plan, run, checkpoint, n_jobs)())
        return future

    return Executor(submit, lambda: 1)


@contextmanager
def _open_process_executor(plan: Plan, worker_count: int, core_count: int) -> Iterator[Executor]:
    with open_process_pool(worker_count) as submit_task:

        def submit(run: Run, checkpoint: bytes | None, unfinished_count: int) -> Any:
            # A long run is resubmitted at each checkpoint, and gets the cores of finished runs.
            n_jobs = max(1, core_count // unfinished_count)
            return submit_task(_build_task(plan, run, checkpoint, n_jobs))

        yield Executor(submit, lambda: 2 * worker_count)


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[Callable[[Callable[[], Any]], Future[Any]]]:
    """Yield a function that submits a task to single-threaded workers, which exit with us."""
    # Only this process holds `writer`, so the workers read end-of-file however it terminates.
    reader, writer = multiprocessing.Pipe(duplex=False)
    # A private pool, because sharing loky's reusable one would break joblib for the caller.
    create_pool = partial(
        loky.ProcessPoolExecutor,
        worker_count,
        env=_SINGLE_THREAD_ENVIRONMENT,
        timeout=60,
        initializer=start_worker,
        initargs=(reader,),
    )
    pool = create_pool()

    def submit_task(task: Callable[[], Any]) -> Any:
        nonlocal pool
        try:
            return pool.submit(task)
        except loky.BrokenProcessPool:  # A worker died, and the submitted tasks have failed.
            pool = create_pool()
            return pool.submit(task)

    with reader, writer:
        try:
            yield submit_task
        finally:
            pool.shutdown(kill_workers=True)


@contextmanager
def _open_dask_executor(plan: Plan, address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError(
            "--scheduler requires the `dask` extra. In evometric's source directory, run: "
            'pip install ".[dask]"'
        ) from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except OSError:
        raise OSError(
            f"Cannot connect to a Dask scheduler at {address}. Start one with `dask scheduler`."
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        cluster = _DaskCluster(client, address, plan)
        yield Executor(cluster.submit, cluster.get_capacity)


class _DaskCluster:
    def __init__(self, client: Any, address: str, plan: Plan) -> None:
        self.client = client
        self.address = address
        self.checkpoint_seconds = plan.config.checkpoint_seconds
        self.pool = client.get_executor(pure=False)
        self.had_workers = True
        # Submitted as tasks: unlike scattered data, a task is recomputed if its worker dies.
        with self._translate_connection_errors():
            self.datasets = {
                name: client.submit(_DatasetTask(dataset), pure=False)
                for name, dataset in plan.datasets.items()
            }

    def submit(self, run: Run, checkpoint: bytes | None, unfinished_count: int) -> Any:
        dataset = self.datasets[run.labels["dataset"]]
        with self._translate_connection_errors():
            return self.pool.submit(
                partial(_execute_run, run), dataset, checkpoint, self.checkpoint_seconds, 1
            )

    def get_capacity(self) -> int:
        with self._translate_connection_errors():
            n_threads = sum(self.client.nthreads().values())
        if self.had_workers and n_threads == 0:
            print(
                "The Dask scheduler has no workers, so the study is waiting. Start workers "
                f"with `dask worker {self.address}`.",
                file=sys.stderr,
            )
        self.had_workers = n_threads > 0
        return 2 * max(1, n_threads)

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The exception type for a closed connection depends on the Dask call in progress.
            if self.client.status == "running" and not isinstance(error, OSError):
                raise
            raise OSError(
                f"The connection to the Dask scheduler at {self.address} was closed. Finished "
                "runs are stored: restart the scheduler, and repeat the command to resume."
            ) from None


@dataclass(frozen=True)
class _DatasetTask:
    """A task whose result is a data set."""

    dataset: Source

    def __call__(self) -> Source:
        return self.dataset
