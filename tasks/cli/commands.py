"""Parse the command line, and run `list`, `inspect`, `probe`, `compare` and `leaderboard`.

Each command imports what it needs when it runs, since Lightning and pandas take seconds to load.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

import diffopt
from diffopt.arguments import ArgumentTypeError
from diffopt.problems import built_in_problems
from diffopt.solvers import built_in_solvers

from ..core.settings import config_files
from . import options as training_options

_TRAINING_COMMANDS = {
    "fit": "train one model, then test it",
    "test": "score a checkpoint",
    "predict": "write a checkpoint's predictions",
}
_SETTINGS = "Any setting can follow as a flag, such as --data.labels=3."
_OF_THE_SOLVER = "A setting of your solver can follow as a flag, such as --model.solver.power=2."
_USERS_MISTAKES = (ValueError, ArgumentTypeError, OSError, NotImplementedError, FloatingPointError)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _mapping(text: str) -> config_files.Config:
    with contextlib.suppress(yaml.YAMLError):
        if isinstance(parsed := config_files.parse(text), dict):
            return parsed
    raise argparse.ArgumentTypeError(f"it must be a mapping, such as '{{name: value}}'; got {text}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("diffopt", description="Train through discrete decisions, and compare ways to.")
    parser.add_argument("--version", action="version", version=diffopt.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("list", help="show solvers by problem, tasks, methods and studies")
    for name, purpose in _TRAINING_COMMANDS.items():
        commands.add_parser(name, help=purpose)
    compare = commands.add_parser("compare", help="run a study", epilog=_SETTINGS, allow_abbrev=False)
    compare.add_argument("study", help="a bundled study's name, or a YAML file")
    compare.add_argument("--out", type=Path, metavar="DIR", help="where results go (default: runs/STUDY)")
    compare.add_argument("--data", type=Path, metavar="FILE", help="your own data, in place of the study's")
    compare.add_argument("--datasets", type=_names, metavar="A,B", help="only these data sets")
    compare.add_argument("--methods", type=_names, metavar="A,B", help="only these methods")
    compare.add_argument("--workers", type=int, metavar="N", help="processes (default: as many as fill the cores)")
    compare.add_argument("--cluster", metavar="ADDRESS", help="run on this Ray cluster")
    compare.add_argument("--gpus", type=float, default=0, metavar="N", help="GPUs for each run on the cluster")
    compare.add_argument(
        "--add", metavar="PATH", help="train only this solver, and judge it against the published runs"
    )
    boards = commands.add_parser(
        "leaderboard", help="show the boards, or enter a solver on them", epilog=_OF_THE_SOLVER, allow_abbrev=False
    )
    boards.add_argument("solver", nargs="?", metavar="PATH", help="your solver's class, such as my_solvers.MyTopK")
    boards.add_argument("--out", type=Path, metavar="DIR", default="runs/leaderboard", help="default: %(default)s")
    boards.add_argument("--boards", type=_names, metavar="A,B", help="only these boards")
    boards.add_argument("--workers", type=int, metavar="N", help="processes (default: as many as fill the cores)")
    for command in (compare, boards):
        command.add_argument(
            "--search", type=_mapping, metavar="MAPPING", help="tune your solver's settings: '{solver.power: [1, 2]}'"
        )
    show = commands.add_parser(
        "inspect", help="show what a study would read from your data", epilog=_SETTINGS, allow_abbrev=False
    )
    show.add_argument("study", help="a bundled study's name, or a YAML file")
    show.add_argument("file", type=Path)
    probe = commands.add_parser("probe", help="compare solvers on one problem, without training")
    probe.add_argument("problem", help="such as TopK, Ranks or GridPath, or the path of your own class")
    probe.add_argument("--arguments", type=_mapping, metavar="MAPPING", help="for that class, such as '{k: 2}'")
    probe.add_argument("--add", metavar="PATH", help="a solver of your own, to measure beside the built-in ones")
    probe.add_argument("--n", type=int, default=8, help="length of a row, or side of a grid or matrix")
    probe.add_argument("--k", type=int, default=3)
    probe.add_argument("--out", type=Path, metavar="DIR", help="where results go (default: runs/probe-PROBLEM)")
    return parser


def _settings(flags: list[str]) -> config_files.Config:
    from ..core.settings.merging import from_flags

    return dict(from_flags(flags))


def _list() -> None:
    print("Solvers by problem")
    solvers = built_in_solvers()
    for problem in built_in_problems():
        print(f"  {problem.__name__:<16}{', '.join(s.__name__ for s in solvers if issubclass(problem, s.problems))}")
    headings = {
        "tasks": "Tasks: diffopt fit --config TASK",
        "methods": "Methods: diffopt fit --config TASK --config METHOD",
        "studies": "Studies: diffopt compare STUDY",
        "boards": "Boards: diffopt leaderboard [PATH]",
        "full-scale": "Full-scale studies, for a GPU or a cluster; they have not been run",
    }
    for kind, heading in headings.items():
        print(f"\n{heading}")
        for name, path in config_files.bundled(kind).items():
            print(f"  {name:<26}{config_files.summary_line(path)}")


def _inspect(options: argparse.Namespace, settings: config_files.Config) -> None:
    from ..core.training.assembly import build_data
    from ..study.planning.cells import Selection
    from ..study.planning.plan import Study
    from .inspection import describe_data

    cell = Selection(options.file, settings=settings).cells(Study.load(options.study))[0]
    print(describe_data(build_data(cell.run.config)))


def _probe(options: argparse.Namespace) -> None:
    from ..core.settings.building import build
    from ..core.storage.table_output import write_csv
    from ..study import probe
    from ..study.report.plots import probe_figure

    is_own = "." in options.problem or options.arguments is not None
    spec = {"class_path": options.problem, "init_args": options.arguments}
    problem = build(spec, "arguments", (diffopt.problems.Problem,)) if is_own else options.problem
    table = probe(problem, options.n, options.k, add=options.add)
    out = options.out or Path("runs") / f"probe-{options.problem}"
    write_csv(table, out / "probe.csv")
    probe_figure(table).savefig(out / "probe.png", dpi=110)
    shown = table.astype({"samples": float, "steps": float})
    print(shown.to_string(index=False, na_rep="-", float_format="{:.4g}".format))
    print(f"\nThe scores are generated. Wrote probe.csv and probe.png to {out}")


def _compare(options: argparse.Namespace, settings: config_files.Config) -> int:
    from ..study import compare

    out = options.out or Path("runs") / Path(options.study).stem
    results = compare(
        options.study,
        out,
        data=options.data,
        datasets=options.datasets,
        methods=options.methods,
        settings=settings,
        add=options.add,
        search=options.search,
        workers=options.workers,
        cluster=options.cluster,
        gpus=options.gpus,
    )
    results = results[~results["published"]] if "published" in results else results
    failed = results[results["status"] == "failed"]
    if len(failed):
        print(f"{len(failed)} of {len(results)} runs failed. The first: {failed['error'].iloc[0]}", file=sys.stderr)
        print(results.attrs.get("traceback", ""), end="", file=sys.stderr)
    return 1 if len(failed) else 0


def _leaderboard(options: argparse.Namespace, settings: config_files.Config) -> int:
    from ..study import leaderboard

    table = leaderboard(
        options.solver,
        options.out,
        boards=options.boards,
        settings=settings,
        search=options.search,
        workers=options.workers,
    )
    for problem in table.attrs["problems"]:
        print(problem, file=sys.stderr)
    return 1 if table.attrs["problems"] else 0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status: 1 if runs failed, and 2 for a mistake in the request."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # So that a config can name the user's own classes. Last, so that their files shadow nothing.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        if arguments and arguments[0] in _TRAINING_COMMANDS:
            request = training_options.parse(arguments[0], arguments[1:])
            from .training import run

            run(arguments[0], *request)
            return 0
        options, flags = _parser().parse_known_args(arguments)
        if options.command == "compare":
            return _compare(options, _settings(flags))
        if options.command == "leaderboard":
            return _leaderboard(options, _settings(flags))
        if options.command == "inspect":
            _inspect(options, _settings(flags))
        elif options.command == "probe":
            _probe(_parser().parse_args(arguments))
        else:
            _list()
        return 0
    except KeyboardInterrupt:
        sys.unraisablehook = lambda _: None  # An object that was left half built would complain as the program ends.
        print("Interrupted. A study's finished runs are kept, and the same command resumes it.", file=sys.stderr)
        return 130
    except _USERS_MISTAKES as error:
        if os.environ.get("DIFFOPT_TRACEBACK"):
            raise
        print(f"diffopt: {error}", file=sys.stderr)
        return 2
