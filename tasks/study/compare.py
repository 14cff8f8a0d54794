"""Run a whole study and write its results."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from tqdm import tqdm

from diffopt.arguments import real_number

from ..base import Task
from ..files import write_atomically
from ..quiet import quiet_lightning
from ..tables import as_latex, as_markdown, write_csv
from .plan import Cell, Run, Study
from .report import render
from .run import Outcome, assemble
from .store import Store, stamp
from .summary import summarise
from .tune import Tuning, first_corner, tune
from .workers import start_workers

Result = TypeVar("Result")


def compare(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    data: str | Path | None = None,
    datasets: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = 1,
    cluster: str | None = None,
    gpus: float = 0,
) -> pd.DataFrame:
    """Run a study, write its tables and `report.html`, and return the rows of `results.csv`.

    Runs that `out` already holds are not repeated. A run that fails is recorded, and the rest go on.

    Args:
        study: A bundled study's name, a YAML file, or that file's content.
        out: The study's folder.
        data: The user's own data, in place of the study's data sets.
        datasets: Only these of the study's data sets.
        methods: Only these of its methods.
        settings: For every run, over the study's own, such as `{"data.labels": 3}`.
        workers: Runs at a time. None fills the cores of the machine or cluster.
        cluster: The address of a Ray cluster to run on.
        gpus: GPUs a run on that cluster; a fraction shares one.
    """
    plan, out = Study.load(study), Path(out).resolve()
    cells = plan.cells(None if data is None else Path(data), datasets, methods, settings)
    if real_number("gpus", gpus, 0) and cluster is None:
        raise ValueError("gpus is for a cluster; on one machine, set trainer.accelerator")
    with start_workers(workers, plan.threads, cluster, gpus) as pool:
        task, store = _check(cells), Store(out, pool.execute)
        stamp(out)
        gather = partial(_gather, pool.capacity)
        gather("Pretraining", [partial(store.outcome, cell.run) for cell in cells if cell.run.keeps_network])
        tuned = iter(gather("Tuning", [partial(tune, cell, store) for cell in cells if cell.trials]))
        finals = [
            (cell.run.with_settings(tuning.best | {"data.seed": seed}), tuning, seed == cell.seeds[0])
            for cell, tuning in ((cell, next(tuned) if cell.trials else Tuning({}, [])) for cell in cells)
            for seed in cell.seeds
        ]
        outcomes = gather(
            "Training", [partial(store.outcome, run, first and run.fold == 0) for run, _, first in finals]
        )

    runs = [(run, tuning, outcome) for (run, tuning, _), outcome in zip(finals, outcomes, strict=True)]
    results = _table(plan, task, runs)
    summary = summarise(results)
    write_csv(results, out / "results.csv")
    write_csv(summary, out / "summary.csv")
    write_atomically(out / "summary.md", as_markdown(summary))
    write_atomically(out / "summary.tex", as_latex(summary))
    trials = [trial for _, tuning, first in finals if first for trial in tuning.trials]
    write_atomically(out / "report.html", render(plan, results, summary, outcomes, trials))
    return results


def _check(cells: Sequence[Cell]) -> Task:
    """Find mistakes in the settings and the data before any training, and fetch each data set once."""
    loaded = set()
    with quiet_lightning():
        for cell in (cell for cell in cells if cell.run.fold == cells[0].run.fold):
            try:
                task, data, _ = assemble(cell.run.with_settings(first_corner(cell)))
            except (TypeError, ValueError) as error:
                raise ValueError(f"Method {cell.run.method}: {error}") from error
            if cell.run.dataset not in loaded:
                data.load()
                loaded.add(cell.run.dataset)
    return task


def _gather(threads: int, title: str, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    progress = partial(tqdm, desc=title, total=len(jobs), unit="job", mininterval=1, disable=not jobs)
    if threads == 1:
        return [job() for job in progress(jobs)]
    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(job) for job in jobs]
        for future in progress(as_completed(futures)):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _table(plan: Study, task: Task, runs: Sequence[tuple[Run, Tuning, Outcome]]) -> pd.DataFrame:
    names = dict.fromkeys(name for *_, outcome in runs for name in outcome.get("metrics", ()) if name != task.headline)
    results = pd.DataFrame(
        {
            "task": Path(plan.task).stem,
            "dataset": run.dataset,
            "method": run.method,
            "seed": run.seed,
            "fold": run.fold,
            "status": outcome["status"],
            "seconds": round(outcome["seconds"], 3),
            "metric": task.headline,
            "score": outcome.get("metrics", {}).get(task.headline, float("nan")),
            **{name: outcome.get("metrics", {}).get(name, float("nan")) for name in names},
            "higher_is_better": task.higher_is_better,
            "tuned": json.dumps(tuning.best) if tuning.best else "",
            "error": outcome.get("error", ""),
        }
        for run, tuning, outcome in runs
    )
    results.attrs["resamples"] = {(run.dataset, run.method): o["resamples"] for run, _, o in runs if o.get("resamples")}
    return results
