"""Carry out one command on a study's folder: train its methods or add a solver, and then write the results."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..core.storage.atomic_files import write_atomically
from ..core.storage.table_output import as_markdown, write_csv
from ..core.training.assembly import build_data
from .analysis.choice import winners
from .analysis.recommendation import Recommendation, recommend
from .analysis.summary import summarise
from .planning.cells import Selection
from .planning.conditions import Conditions, budgets_of, sketch_of
from .planning.entrant import Entrant
from .planning.plan import PRETRAINED, Study
from .planning.runs import Cell
from .report.bibliography import citations_of, papers_of
from .report.latex import as_latex
from .report.page import write_report
from .runner import Runner, cells_already_trained, label_of, run_jobs
from .running.auto_methods import AS_WRITTEN, AutoMethods
from .running.dropping import Dropping
from .running.entering import Admission
from .running.forecast import forecast
from .running.preparing import Preparer
from .running.tune import Tuning
from .running.workers import Workers
from .storage.model_store import ModelStore, worth_keeping
from .storage.output_folder import is_of_a_study, refuse_to_overwrite
from .storage.published import paired_with, read_published, require_same_conditions, rivals
from .storage.result_rows import FinalRun, result_rows, trials_table, with_earlier_trials
from .storage.run_store import RunStore
from .storage.study_record import (
    EMPTY_RECORD,
    Record,
    keep_what_cannot_be_trained_again,
    open_record,
    results_of,
    write_record,
)

_FILES = ("study.json", "results.csv", "trials.csv", "summary.csv", "summary.md", "summary.tex", "report.html")
_UNTUNED = "Nothing is tuned, so the results hold only for these settings. `search` and `trials` tune every method."


class Written(NamedTuple):
    """What a command has left in the folder."""

    record: Record
    results: pd.DataFrame
    summary: pd.DataFrame
    recommendation: Recommendation


class Command:
    """Trains a study's runs with a pool of workers, and writes the folder `out`."""

    def __init__(self, plan: Study, selection: Selection, out: Path, pool: Workers) -> None:
        self.plan, self.selection, self.out, self.workers = plan, selection, out, pool.capacity
        if not is_of_a_study(out):
            refuse_to_overwrite(out, [*_FILES, "references.bib"] if plan.published else _FILES)
        self.store = RunStore(out, pool.execute)
        self.earlier = open_record(out)
        # It takes more seeds to tell the many methods of `auto` apart.
        self.preparer = Preparer(self.store.identify, seeds=5 if plan.methods == "auto" else 3)
        self.runner = Runner(self.store, pool.capacity, plan.keep != 0)

    def run(self, methods: Sequence[str] | None) -> Written:
        """Train these of the study's methods, or all. The folder's other results stay if they still hold."""
        drops = self.plan.methods == "auto" and not methods
        if self.plan.methods == "auto":
            self.plan = AutoMethods(self.plan, self.selection.cells, self.preparer, self.runner.probe).plan
        cells, dropping = self._start(self.selection.cells(self.plan, methods), drops)
        asked = set(map(label_of, cells))
        own_rows = [row for row in self.earlier["results"] if not (row.get("published") or row.get("added"))]
        earlier = list(dict.fromkeys((row["dataset"], row["method"]) for row in own_rows))
        selection = self.selection
        if not asked.issuperset(earlier):
            listed = [name for _, name in earlier if name in self.plan.listed_methods]
            others = (selection := selection._replace(datasets=None)).cells(self.plan, listed)
            others = [cell for cell in others if label_of(cell) in {*earlier} - asked]
            cells += cells_already_trained(others, self.preparer, self.store)
            places = {label: place for place, label in enumerate(earlier)}
            cells.sort(key=lambda cell: places.get(label_of(cell), len(places)))
        conditions = self._conditions(selection, {cell.run.dataset for cell in cells}) if self.plan.published else {}
        added = self.earlier | {"results": [row for row in self.earlier["results"] if row.get("added")]}
        staying = rivals(conditions, EMPTY_RECORD, added, self.store, self.plan.listed_methods)
        finals, tunings = self.runner.train(cells, asked)
        return self._write(finals, [*tunings, *dropping.dropped], staying)

    def add(self, entrants: Sequence[Entrant], from_scratch: bool = False) -> Written:
        """Train only these solvers, and judge them against the published runs.

        Args:
            entrants: The solvers. Of several, those that do not support the study's problem are left out.
            from_scratch: Whether to train the plain methods too, and use no published runs.

        Returns:
            The results of the solvers and of the published methods.
        """
        assert self.plan.published is not None
        conditions = self._conditions(self.selection)
        published = EMPTY_RECORD if from_scratch else read_published(self.plan.published)
        if not from_scratch:
            require_same_conditions(self.plan.name, conditions, published)
        entrants = [each.apart_from({row["method"] for row in published["results"]}) for each in entrants]
        trials = {dataset: own["budget"]["trials"] for dataset, own in conditions.items()}
        admission = Admission(self.plan, self.selection, self.preparer, self.runner.probe)
        cells, _ = self._start(admission.cells(entrants, trials, self.plan.plain_methods if from_scratch else {}))
        cells = [cell for cell in cells if cell.run.method != PRETRAINED]  # The published one stands.
        finals, tunings = self.runner.train(cells, set(map(label_of, cells)))
        earlier, names = EMPTY_RECORD if from_scratch else self.earlier, [each.name for each in entrants]
        return self._write(finals, tunings, rivals(conditions, published, earlier, self.store, names), is_added=True)

    def _start(self, cells: list[Cell], drops: bool = False) -> tuple[list[Cell], Dropping]:
        """Check the cells, say how long they take, pretrain, and drop the methods that are behind if asked to."""
        cells = self.preparer.prepared(cells)
        dropping = Dropping(cells, exempt=[AS_WRITTEN] if drops else {cell.run.method for cell in cells})
        print(forecast(cells, dropping.expected_runs, self.preparer, self.runner.probe, self.workers))
        if not any(cell.trials for cell in cells) and not self.plan.published:
            print(_UNTUNED)
            self.plan.note = f"{self.plan.note} {_UNTUNED}".strip()
        self.runner.pretrain(cells)
        cells = dropping.survivors(self.runner.outcome, partial(run_jobs, self.workers, "First trials"))
        if dropping.note:
            print(f"{dropping.note} To run one in full, name it in --methods.")
            self.plan.note = f"{self.plan.note} {dropping.note}".strip()
        return cells, dropping

    def _conditions(self, selection: Selection, datasets: set[str] | None = None) -> dict[str, Conditions]:
        """Describe the data, splits and budget of these data sets, or of all that are selected."""
        conditions = {}
        for dataset, (run, budget) in budgets_of(self.plan, selection).items():
            if datasets is None or dataset in datasets:
                data = build_data(run.with_seed(0).config)
                data.looks_for_leaks = False  # The survey does that.
                conditions[dataset] = {"budget": budget, "parts": sketch_of(data)}
        return conditions

    def _write(
        self, finals: list[FinalRun], tunings: Sequence[Tuning], others: Record, is_added: bool = False
    ) -> Written:
        """Write the record of these runs beside `others`, and the tables and report that follow from it."""
        record, out = self._stored(finals, others, is_added), self.out
        results = results_of(record)
        tracebacks = (each.outcome["traceback"] for each in finals if "traceback" in each.outcome)
        results.attrs["traceback"] = next(tracebacks, "")
        summary, citations = summarise(results), citations_of([record]) if is_added or others["results"] else None
        recommendation = recommend(summary, finals)
        write_csv(results, out / "results.csv")
        write_csv(with_earlier_trials(trials_table(tunings), out / "trials.csv", others["results"]), out / "trials.csv")
        write_csv(summary, out / "summary.csv")
        write_atomically(out / "summary.md", as_markdown(summary))
        write_atomically(out / "summary.tex", as_latex(summary, citations))
        if citations:
            write_atomically(out / "references.bib", citations.bibtex)
        write_report(out, self.plan, results, summary, finals, recommendation)
        return Written(record, results, summary, recommendation)

    def _stored(self, finals: list[FinalRun], others: Record, is_added: bool) -> Record:
        """Put the best models in their places, and write the record. A model that is damaged is trained again."""
        plan, store, models = self.plan, self.store, ModelStore(self.store, [each.run for each in finals])
        kept = worth_keeping(finals, None if plan.keep == "all" else plan.keep)
        kept = [place for place in kept if finals[place].outcome.get("has_model", True)]  # A function may return none.
        missing = [place for place in kept if models.checkpoint_of(finals[place]) is None]
        jobs = [partial(store.trained, finals[place].run, "figure" in finals[place].outcome, True) for place in missing]
        for place, outcome in zip(missing, run_jobs(self.workers, "Restoring models", jobs), strict=True):
            finals[place] = finals[place]._replace(outcome=outcome)
        own = zip(result_rows(plan.task_name, finals), finals, strict=True)
        rows = [
            *others["results"],
            *(row | {"run": store.path(final.run).stem, "added": is_added} for row, final in own),
        ]
        rows = paired_with(rows, [row for row in rows if row.get("published")])
        keep_what_cannot_be_trained_again(self.out, rows)
        first_runs = {each.run.method: each.run for each in reversed(finals)} if plan.published else {}
        record = others | {
            "range": finals[0].run.score.bounds,
            "margin": plan.margin,
            "results": rows,
            "models": [*others["models"], *(entry for place in kept if (entry := models.put(finals[place])))],
            "papers": others["papers"] | {method: papers_of(run) for method, run in first_runs.items()},
        }
        record["winners"] = winners(summarise(results_of(record)))
        write_record(self.out, record)
        models.tidy([each.run for each in finals], [finals[place].run for place in kept])
        return record
