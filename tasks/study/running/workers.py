"""Train a study's runs in this process, in local worker processes, or on a Ray cluster.

Only `execute` runs there. Tuning and storage stay with the command, so workers need not share its disk.
"""

import multiprocessing
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import joblib
import torch

from diffopt.arguments import whole_number
from diffopt.kernels.runtime.processes import WorkerPool

from ..planning.runs import Outcome
from .cluster import on_ray
from .interrupts import remembering_interrupts
from .one_run import Job, execute, failure, timed_out


class Workers(NamedTuple):
    """A pool of workers. `execute` blocks until a run is done, and `capacity` threads may call it at once."""

    execute: Callable[[Job], Outcome]
    capacity: int


def count_gpus() -> int:
    return torch.cuda.device_count() or int(torch.backends.mps.is_available())


@contextmanager
def start_workers(
    count: int | None, threads: int, cluster: str | None, gpus: float, may_use_gpu: bool, timeout: float | None = None
) -> Iterator[Workers]:
    """Start `count` workers. After Ctrl-C they begin no run, and return none."""
    count = None if count is None else whole_number("workers", count, 1)
    workers = (
        _local_workers(count, threads, may_use_gpu, timeout)
        if cluster is None
        else on_ray(cluster, threads, gpus, timeout)
    )
    with remembering_interrupts() as raise_if_interrupted, workers as (execute_there, room):

        def execute_unless_interrupted(job: Job) -> Outcome:
            raise_if_interrupted()
            outcome = execute_there(job)
            raise_if_interrupted()
            return outcome

        yield Workers(execute_unless_interrupted, count or room)


@contextmanager
def _local_workers(count: int | None, threads: int, may_use_gpu: bool, timeout: float | None) -> Iterator[Workers]:
    """Start `count` workers on this machine: by default one for each GPU, or else as many as fill the cores."""
    local_gpus, accelerator = (count_gpus(), "auto") if may_use_gpu else (0, "cpu")
    count = count or local_gpus or max(1, joblib.cpu_count() // threads)
    cores = joblib.cpu_count() // count
    if count == 1 and timeout is None:  # Only another process can be ended wherever it hangs.
        yield Workers(lambda job: execute(job._replace(cores=cores, accelerator=accelerator)), 1)
        return

    # A worker that dies takes its whole pool down, so each has a pool of its own.
    pools = [WorkerPool(1) for _ in range(count)]
    idle: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in range(count):
        idle.put(number)
    start_method = multiprocessing.get_start_method(allow_none=True)

    def execute_in_a_worker(job: Job) -> Outcome:
        number, is_late = idle.get(), threading.Event()
        pool, gpu = pools[number], number % local_gpus if local_gpus else None
        job = job._replace(gpu=gpu, cores=cores, accelerator=accelerator)

        def end_it() -> None:
            is_late.set()
            pool.close()

        timer = threading.Timer(timeout or 0, end_it)
        try:
            if timeout is not None:
                pool.map(_execute_nothing, [None])
                timer.start()
            return pool.map(partial(_execute_in_worker, start_method), [job])[0]
        except Exception as error:
            if timeout is not None and is_late.is_set():
                return timed_out(timeout)
            if pool.is_closed or not isinstance(error, ChildProcessError):
                raise
            return failure(str(error))
        finally:
            timer.cancel()
            if is_late.is_set():
                pools[number] = WorkerPool(1)
            idle.put(number)

    try:
        yield Workers(execute_in_a_worker, count)
    finally:
        for pool in pools:
            pool.close()


def _execute_nothing(_: None) -> None:
    """Make a new worker import this module, so that the seconds of the import do not count towards a timeout."""


def _execute_in_worker(start_method: str | None, job: Job) -> Outcome:
    # A data loader's workers should start as they would in the user's own process, not in loky's way.
    multiprocessing.set_start_method(start_method, force=True)
    return execute(job)
