"""Run a whole study and write its results."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from diffopt._arguments import whole_number

from ..base import Task
from ..config import Config
from ..files import write_atomically
from ..quiet import quiet_lightning
from ..tables import write_csv
from .plan import Cell, Run, Study
from .report import render
from .run import Outcome, assemble
from .store import Store
from .summary import summarise
from .tune import distribution, tune
from .workers import Job, Runner, runner, usable_cores


def compare(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    data: str | Path | None = None,
    datasets: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    workers: int | None = 1,
) -> pd.DataFrame:
    """Run a study, write `results.csv`, `summary.csv` and `report.html`, and return the results.

    Runs that `out` already holds are not repeated. A run that fails is recorded, and the rest go on.

    Args:
        study: A bundled study's name, a YAML file, or that file's content.
        out: The study's folder.
        data: The user's own data, in place of the study's data sets.
        datasets: Only these of the study's data sets.
        methods: Only these of its methods.
        workers: Number of processes. None fills the cores.
    """
    plan, store = Study.load(study), Store(Path(out))
    cells = plan.cells(None if data is None else Path(data), datasets, methods)
    workers = max(1, usable_cores() // plan.threads) if workers is None else whole_number("workers", workers, 1)
    task = _check(cells)
    store.stamp()

    with runner(min(workers, sum(len(cell.seeds) for cell in cells))) as run_jobs:
        starts = [cell.run for cell in cells if cell.run.keeps_network]
        _gather(run_jobs, "Pretraining", [store.finished(run) or partial(store.outcome, run) for run in starts])
        chosen = _gather(run_jobs, "Tuning", [partial(tune, cell, store) if cell.trials else {} for cell in cells])
        finals = [
            (
                cell.run.with_settings(settings | {"data.seed": seed}),
                settings,
                seed == cell.seeds[0] and cell.run.fold == 0,
            )
            for cell, settings in zip(cells, chosen, strict=True)
            for seed in cell.seeds
        ]
        jobs = [store.finished(run) or partial(store.outcome, run, pictured) for run, _, pictured in finals]
        outcomes = _gather(run_jobs, "Training", jobs)

    results = _table(
        plan, task, [(run, settings, outcome) for (run, settings, _), outcome in zip(finals, outcomes, strict=True)]
    )
    results.attrs["resamples"] = {
        (run.dataset, run.method): each.get("resamples") for (run, *_), each in zip(finals, outcomes, strict=True)
    }
    write_csv(results, store.folder / "results.csv")
    write_csv(summarise(results), store.folder / "summary.csv")
    write_atomically(store.folder / "report.html", render(plan, results, outcomes))
    return results


def _check(cells: Sequence[Cell]) -> Task:
    """Find mistakes in the settings and the data before any training, and fetch each data set once."""
    loaded = set()
    with quiet_lightning():
        for cell in (cell for cell in cells if cell.run.fold == cells[0].run.fold):
            corner = {
                name: space[0] if isinstance(space, list) else space["low"]
                for name, space in cell.search.items()
                if distribution(name, space)
            }
            try:
                task, data, _ = assemble(cell.run.with_settings(corner if cell.trials else {}))
            except (TypeError, ValueError) as error:
                raise ValueError(f"Method {cell.run.method}: {error}") from error
            if cell.run.dataset not in loaded:
                data.load()
                loaded.add(cell.run.dataset)
    return task


def _gather(run_jobs: Runner, title: str, jobs: Sequence[Job | dict[str, Any]]) -> list[Any]:
    """Replace each job by its result. Entries that are results already stay."""
    results: list[Any] = list(jobs)
    pending = {position: job for position, job in enumerate(jobs) if callable(job)}
    positions = list(pending)
    if pending:
        finished = run_jobs(list(pending.values()))
        for index, result in tqdm(
            finished, title, len(jobs), initial=len(jobs) - len(pending), unit="run", mininterval=1
        ):
            results[positions[index]] = result
    return results


def _table(plan: Study, task: Task, finals: Sequence[tuple[Run, Config, Outcome]]) -> pd.DataFrame:
    others = list(
        dict.fromkeys(name for *_, outcome in finals for name in outcome.get("metrics", ()) if name != task.headline)
    )
    return pd.DataFrame(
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
            **{name: outcome.get("metrics", {}).get(name, float("nan")) for name in others},
            "higher_is_better": task.higher_is_better,
            "tuned": json.dumps(settings) if settings else "",
            "error": outcome.get("error", ""),
        }
        for run, settings, outcome in finals
    )
