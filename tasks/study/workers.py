"""Where a study's jobs run."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

Job = Callable[[], Any]
Runner = Callable[[Sequence[Job]], Iterator[tuple[int, Any]]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def runner(workers: int) -> Iterator[Runner]:
    """A function that runs jobs, and yields each one's position and result as it ends."""
    if workers == 1:
        yield lambda jobs: enumerate(job() for job in jobs)
        return
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)

    def run(jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        positions = {pool.submit(job): position for position, job in enumerate(jobs)}
        return ((positions[future], future.result()) for future in as_completed(positions))

    try:
        yield run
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
