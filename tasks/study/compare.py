"""Run a whole study and write its results."""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from tqdm import tqdm

from diffopt.arguments import real_number

from ..core.files import write_atomically
from ..core.migrations import upgrade_study
from ..core.tables import as_markdown, write_csv
from . import models
from .checks import check
from .given_objects import for_display
from .latex import as_latex
from .plan import Study
from .report import write_report
from .runs import Outcome, Run
from .store import Store
from .summary import summarise
from .tune import Tuning, tune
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
    """Run a study, write its tables, `report.html` and best models, and return the rows of `results.csv`.

    Runs that `out` already holds are not repeated. A run that fails is recorded, and the rest go on.

    Args:
        study: A bundled study's name, a YAML file, or that file's content. In Python, classes, solvers and losses
            may be given as objects.
        out: The study's folder.
        data: The user's own data, in place of the study's data sets.
        datasets: Only these of the study's data sets.
        methods: Only these of its methods.
        settings: For every run, over the study's own, such as `{"data.labels": 3}`.
        workers: Runs at a time. None is one for each local GPU, or else fills the cores of the machine or cluster.
        cluster: The address of a Ray cluster to run on.
        gpus: GPUs for each run on that cluster; a fraction shares one.
    """
    plan, out = Study.load(study), Path(out).resolve()
    cells = plan.cells(None if data is None else Path(data), datasets, methods, settings)
    if real_number("gpus", gpus, 0) and cluster is None:
        raise ValueError("gpus is for a cluster; on one machine, set trainer.accelerator")
    with start_workers(workers, plan.threads, cluster, gpus, any(cell.run.may_use_cuda for cell in cells)) as pool:
        store = Store(out, pool.execute)
        check(cells, store)
        upgrade_study(out)
        gather = partial(_gather, pool.capacity)
        gather(
            "Pretraining",
            [partial(store.outcome, cell.run, with_model=plan.keep != 0) for cell in cells if cell.run.keeps_network],
        )
        tuned = iter(gather("Tuning", [partial(tune, cell, store) for cell in cells if cell.trials]))
        finals = [
            (cell.run.with_settings(tuning.best).with_seed(seed), tuning, seed == cell.seeds[0])
            for cell, tuning in ((cell, next(tuned) if cell.trials else Tuning({}, [])) for cell in cells)
            for seed in cell.seeds
        ]
        jobs = [partial(store.outcome, run, first and run.fold == 0, plan.keep != 0) for run, _, first in finals]
        scored = [(run, outcome) for (run, *_), outcome in zip(finals, gather("Training", jobs), strict=True)]

        tunings = [tuning for _, tuning, _ in finals]
        judged = [(run, _with_validation(each, tuning)) for (run, each), tuning in zip(scored, tunings, strict=True)]
        kept = models.worth_keeping(judged, None if plan.keep == "all" else plan.keep)
        # A stored run's model is gone if an earlier command kept fewer, or trained other settings under its name.
        missing = [run for run in kept if not models.is_saved(out, run, store.path(run).stem)]
        gather("Restoring models", [partial(store.outcome, run, run.fold == 0, True, again=True) for run in missing])
        models.keep_only(out, judged, [run for run in kept if models.is_saved(out, run, store.path(run).stem)])

    results = _table(plan, scored, tunings)
    summary = summarise(results)
    write_csv(results, out / "results.csv")
    write_csv(summary, out / "summary.csv")
    write_atomically(out / "summary.md", as_markdown(summary))
    write_atomically(out / "summary.tex", as_latex(summary))
    trials = [trial for _, tuning, first in finals if first for trial in tuning.trials]
    write_report(out, plan, results, summary, scored, trials)
    return results


def _with_validation(outcome: Outcome, tuning: Tuning) -> Outcome:
    """A final run that trained on all rows is judged by its best trial, which held some of them out."""
    lacks_score = "validation" in outcome and outcome["validation"] is None
    return outcome | {"validation": tuning.score} if lacks_score else outcome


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


def _table(plan: Study, runs: Sequence[tuple[Run, Outcome]], tunings: Sequence[Tuning]) -> pd.DataFrame:
    score, rows = runs[0][0].score, []
    others = dict.fromkeys(name for _, outcome in runs for name in outcome.get("metrics", ()) if name != score.name)
    for (run, outcome), tuning in zip(runs, tunings, strict=True):
        metrics = outcome.get("metrics", {})
        first = {
            "task": plan.task_name,
            "dataset": run.dataset,
            "method": run.method,
            "seed": run.seed,
            "fold": run.fold,
        }
        first |= {"status": outcome["status"], "seconds": round(outcome["seconds"], 3), "metric": score.name}
        first |= {"score": metrics.get(score.name, math.nan)}
        last = {
            "higher_is_better": score.higher_is_better,
            "tuned": json.dumps(for_display(tuning.best)) if tuning.best else "",
        }
        last |= {"error": outcome.get("error", ""), "device": outcome.get("device", "")}
        last |= {
            name: math.nan if outcome.get(name) is None else outcome[name]
            for name in ("validation", "train_size", "test_size")
        }
        # A user's metric may be named like one of our columns.
        rows.append(first | {f"test/{n}" if n in first | last else n: metrics.get(n, math.nan) for n in others} | last)
    results = pd.DataFrame(rows)
    resamples: dict[tuple[str, str], list[list[float]]] = {}
    for run, outcome in runs:
        if outcome.get("resamples"):
            resamples.setdefault((run.dataset, run.method), []).append(outcome["resamples"])
    # Stored runs of different releases have different numbers of resamples, of which the first are the same.
    means = {key: [statistics.fmean(draw) for draw in zip(*own, strict=False)] for key, own in resamples.items()}
    results.attrs = {"resamples": means, "range": score.bounds, "margin": plan.margin}
    results.attrs["traceback"] = next((outcome["traceback"] for _, outcome in runs if "traceback" in outcome), "")
    return results
