"""Admit added solvers to a study: find the loss by which each trains, and hold it to the contract."""

from collections.abc import Callable, Mapping, Sequence

from diffopt.problems import built_in_problems
from diffopt.testing import ContractError, check_solver

from ...core.settings import merging
from ...core.settings.config_files import Config
from ..planning.cells import Selection
from ..planning.entrant import Entrant
from ..planning.fingerprints import Fingerprint
from ..planning.plan import Study
from ..planning.runs import Cell, Outcome, Run
from .forecast import pilot_of
from .one_run import checked_solvers
from .preparing import Preparer

# Where nothing is tuned, the published solvers' settings were chosen beforehand. These trials stand in for that.
_TRIALS_IF_UNTUNED = 4
_PASSED: set[tuple[str, str]] = set()  # Each solver's digest with a problem on which it has kept the contract.


class Unsupported(ValueError):
    """An added solver does not support what a study solves."""


class BrokenContract(ValueError):
    """An added solver does not keep the contract."""


class Admission:
    """Makes the cells in which added solvers train.

    Args:
        plan: The study.
        selection: What the command's flags change in it.
        preparer: The preparer that the study uses, so that the data is read only once.
        outcomes_of: Returns the outcomes of the cells' runs, and trains those that are not stored.
    """

    def __init__(
        self,
        plan: Study,
        selection: Selection,
        preparer: Preparer,
        outcomes_of: Callable[[list[tuple[Cell, Run]]], list[Outcome]],
    ) -> None:
        self.plan, self.selection, self.preparer, self.outcomes_of = plan, selection, preparer, outcomes_of

    def cells(self, entrants: Sequence[Entrant], trials: Mapping[str, int], plain: dict[str, Config]) -> list[Cell]:
        """Return the cells of these solvers where they are supported, and of these plain methods and any pretraining.

        Args:
            entrants: The solvers.
            trials: The budget of each data set by name.
            plain: Plain methods to train too.
        """
        cells, refusals = [], []
        for dataset, budget in trials.items():
            methods = {}
            for entrant in entrants:
                try:
                    methods[entrant.name] = self._method_of(entrant, dataset, is_tuned=budget > 0)
                except Unsupported as refusal:
                    refusals.append(refusal)
            if methods:
                cells += self._cells_on(dataset, self.plan.with_methods(methods, budget or _TRIALS_IF_UNTUNED, plain))
        if not cells:
            raise refusals[0]
        return cells

    def _cells_on(self, dataset: str, plan: Study) -> list[Cell]:
        return [cell for cell in self.selection.cells(plan, list(plan.listed_methods)) if cell.run.dataset == dataset]

    def _method_of(self, entrant: Entrant, dataset: str, is_tuned: bool) -> Config:
        """Return the entrant's settings with the first loss that trains it for a few steps."""
        template, refusals, faulty = self.plan.entrant_on(dataset), list[str](), list[Config]()
        self._refuse_flags_for([*template, *(template.get("search") or {}), *self.plan.search])
        for method in entrant.methods(template, self.plan.search, solver_alone=not is_tuned):
            cells = self._cells_on(dataset, self.plan.with_methods({entrant.name: method}, trials=0))
            cell = next(cell for cell in cells if cell.run.method == entrant.name)
            try:
                checked_solvers(cell.run)
            except (TypeError, ValueError) as error:  # The loss does not suit the task, or takes no solver.
                refusals.append(str(error))
                continue
            (pilot,) = self.outcomes_of([(cell, pilot_of(cell, self.preparer))])
            if pilot["status"] == "ok":
                solved = pilot["problems"].values()
                _check_contract(entrant, {name for own in solved for classes in own.values() for name in classes})
                return method
            kind, _, cause = pilot["error"].partition(": ")
            if kind == "ArgumentTypeError":
                refusals.insert(0 if "support" in cause else len(refusals), cause)
            else:
                faulty.append(method)
        if not faulty:
            raise Unsupported(f"{entrant.name} cannot enter {self.plan.name}. {refusals[0]}")
        # Its runs will record the fault, unless tuning cures it. Leaving the data set out would reward the solver.
        _check_contract(entrant, {kind.__name__ for kind in built_in_problems()})
        return faulty[0]

    def _refuse_flags_for(self, names: Sequence[str]) -> None:
        """Refuse a flag that would overrule what the study chooses or tunes for an added solver."""
        paths = [merging.path_of(name) for name in names]
        for flag in merging.flattened(self.selection.settings or {}):
            if any(merging.path_of(flag)[: len(path)] == path for path in paths):
                raise ValueError(
                    f"{self.plan.name} chooses {flag} for an added solver, as it did for the published ones"
                )


def _check_contract(entrant: Entrant, problems: set[str]) -> None:
    """Run the contract without `torch.compile`, on the problems of these names. Our tests hold our own to it."""
    solver = entrant.solver()
    if all(type(part).__module__.startswith("diffopt.") for part in solver.modules()):
        return
    digest = Fingerprint(solver).digest
    for kind in built_in_problems():
        if kind.__name__ in problems and (digest, kind.__name__) not in _PASSED and solver.supports(kind.example()[0]):
            print(f"Checking {entrant.name} against the contract on {kind.__name__}.")
            try:
                check_solver(solver, [kind], compile_backend=None)
            except ContractError as error:
                raise BrokenContract(f"{error}\nMend that first; diffopt.testing.check_solver repeats it.") from error
            _PASSED.add((digest, kind.__name__))
