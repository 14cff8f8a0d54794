"""Run a whole study and write its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from diffopt.arguments import real_number

from .analysis.verdicts import as_text
from .command import Command
from .planning.cells import Selection
from .planning.entrant import Entrant, SolverSpec, is_of_the_solver
from .planning.plan import Study
from .running.small_runs import is_small
from .running.workers import count_gpus, start_workers


def compare(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    *,
    data: str | Path | None = None,
    datasets: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    add: SolverSpec | None = None,
    search: Mapping[str, Any] | None = None,
    workers: int | None = 1,
    cluster: str | None = None,
    gpus: float = 0,
) -> pd.DataFrame:
    """Run a study, and write its tables, `report.html` and best models.

    Runs that `out` already holds are not repeated. A run that fails is recorded, and the rest go on. The verdicts and
    the recommendation are printed.

    Args:
        study: A bundled study's name, a YAML file, or that file's content. In Python, classes, solvers, losses and a
            training function may be given as objects.
        out: The study's folder.
        data: The user's own data, in place of the study's data sets.
        datasets: Names of the data sets to run. By default all are run.
        methods: Names of the methods to run, none of which is dropped early. The finished results of other methods and
            data sets stay.
        settings: Settings for every run, which override the study's own, such as `{"data.labels": 3}`.
        add: A solver, its class or its dotted path. Only this is trained, and it is judged against the published runs
            of a bundled study.
        search: Settings of the added solver to tune within the study's budget, such as `{"solver.power": [1, 2]}`.
        workers: Number of runs at a time. None is one for each local GPU, or else fills the cores of the machine or
            cluster.
        cluster: The address of a Ray cluster to run on.
        gpus: Number of GPUs for each run on that cluster. A fraction shares one.

    Returns:
        The table of `results.csv`, with a row for each data set, method, fold and seed.
    """
    plan, out, settings = Study.load(study), Path(out).resolve(), dict(settings or {})
    entrant = None if add is None else _entrant(plan, add, settings, search, methods)
    if entrant is not None:
        settings = {name: value for name, value in settings.items() if not is_of_the_solver(name)}
    elif search:
        raise ValueError("search is for a solver that is added. A study's own methods have the key `search`.")
    selection = Selection(None if data is None else Path(data), datasets, settings)
    cells = selection.cells(plan, None if plan.methods == "auto" else methods)
    if real_number("gpus", gpus, 0) and cluster is None:
        raise ValueError("gpus is for a cluster; on one machine, set trainer.accelerator")
    may_use_gpu = any(cell.run.may_use_gpu for cell in cells)
    if may_use_gpu and cluster is None and count_gpus() and is_small(cells):
        print("These runs are small, so they use the cores. For the GPU, set trainer.accelerator=gpu.")
        may_use_gpu = False
    with start_workers(workers, plan.threads, cluster, gpus, may_use_gpu, plan.timeout) as pool:
        command = Command(plan, selection, out, pool)
        _, results, summary, recommendation = command.run(methods) if entrant is None else command.add([entrant])
    print(f"\n{as_text(summary)}\n\nWrote report.html, the tables and the best models to {out}\n")
    print(f"{recommendation.words}\n{recommendation.code}\n\n{recommendation.findings}".strip())
    return results


def _entrant(
    plan: Study,
    solver: SolverSpec,
    settings: Mapping[str, Any],
    search: Mapping[str, Any] | None,
    methods: Sequence[str] | None,
) -> Entrant:
    if plan.published is None or not plan.published.exists():
        raise ValueError(
            f"{plan.name} has no published runs to judge a solver against; only bundled studies do. List your solver "
            "under its `methods` instead."
        )
    if plan.pretrain is not None and plan.shared_pretraining:
        raise ValueError(
            f"The published runs of {plan.name} all began from one pretrained network, which does not ship. A solver "
            "that began from another would not compare. List yours under the `methods` of a copy of the study."
        )
    if methods:
        raise ValueError("An added solver is the only method that is trained, so leave out the choice of methods")
    return Entrant.of(solver, {name: value for name, value in settings.items() if is_of_the_solver(name)}, search)
