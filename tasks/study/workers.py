"""Where a study's runs are trained: in this process, in local ones, or on a Ray cluster.

Only `execute` runs there. Tuning and storage stay with the command, so workers need not share its disk.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from diffopt.arguments import whole_number

from .plan import Run
from .run import Outcome, execute

Execute = Callable[[Run, bool, bytes | None], Outcome]

_RETRIES = 3


class Workers(NamedTuple):
    """`execute` blocks until the run is done, and `capacity` threads may call it at once."""

    execute: Execute
    capacity: int


def start_workers(count: int | None, threads: int, cluster: str | None, gpus: float) -> AbstractContextManager[Workers]:
    """Without a count, as many as fill the cores with runs of `threads` threads."""
    count = None if count is None else whole_number("workers", count, 1)
    if cluster is not None:
        return _on_ray(cluster, count, threads, gpus)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = count or max(1, cores // threads)
    return nullcontext(Workers(execute, 1)) if count == 1 else _in_processes(count)


@contextmanager
def _in_processes(count: int) -> Iterator[Workers]:
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield Workers(lambda *arguments: pool.submit(execute, *arguments).result(), count)
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "A worker died, perhaps for lack of memory. Finished runs are kept: run again, with fewer workers. "
            "A script that calls compare() must do so under `if __name__ == '__main__':`."
        ) from error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()


def _start_worker() -> None:
    """The parent handles Ctrl-C, and a worker must not outlive it."""

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_parent, daemon=True).start()


@contextmanager
def _on_ray(address: str, count: int | None, threads: int, gpus: float) -> Iterator[Workers]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        raise ValueError("A cluster needs Ray: install diffopt with its `cluster` extra") from error
    if address == "local":  # Ray would start a cluster of its own, with its defaults.
        raise ValueError("Give the address of a running Ray cluster, such as HOST:6379; on one machine, use --workers")
    ray.init(address, log_to_driver=False)
    try:
        resources = ray.cluster_resources()
        if resources.get("CPU", 0) < threads or resources.get("GPU", 0) < gpus:
            found = f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"
            raise ValueError(f"A run needs {threads} CPUs and {gpus:g} GPUs, but the cluster has {found}")
        remote: Any = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=_RETRIES)(execute)

        def execute_remotely(run: Run, with_figure: bool, start: bytes | None) -> Outcome:
            try:
                outcome: Outcome = ray.get(remote.remote(run, with_figure, start))
            except ray.exceptions.RayError as error:
                return {"status": "failed", "error": f"{type(error).__name__}: {error}", "seconds": 0.0, "warnings": []}
            return outcome

        yield Workers(execute_remotely, count or int(resources["CPU"] // threads))
    finally:
        ray.shutdown()
