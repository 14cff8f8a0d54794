"""The commands that train nothing, and the messages for mistakes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import config_files as config
from diffopt.tasks.ranking import LabelRanking
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.hyperparameter_search import corners
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.running.one_run import assemble_run


def test_list(capsys):
    assert main(["list"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "SoftTopK" in lines["TopK"]
    assert "SoftTopK" not in lines["Ranks"]
    assert "Gibbs" in lines["DependencyTree"]
    assert {"quickstart", "knn", "fenchel-young"} <= lines.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit", "--config"),
        ("fit --config knn-digit", "Did you mean knn-digits"),
        ("fit --config knn-digits --model.solver.epsilon=-1", "epsilon"),
        ("fit --config knn-digits --model.colour=red", "colour"),
        ("fit --config knn-digits --data.dataset=minst", "'mnist'"),
        ("fit --config label-ranking --model.solver=SoftTopK", "does not support Ranks"),
        ("fit --config label-ranking --model.loss=Fenchel", "no class Fenchel"),
        (
            "fit --config quantile-regression --config perturbed-squared",
            "Use CauchyLoss or HuberLoss or LeastQuantileLoss",
        ),
        ("fit --config knn-digits --model.solver=Softtopk", "Did you mean SoftTopK?"),
        ("fit --config knn-digits --model.solver.epsilon=0,1", "model.solver.epsilon must be a number; got '0,1'"),
        ("fit --config knn-digits --model.loss=Nope", "BeamCostLoss, BeamLikelihoodLoss"),
        ("fit --config knn-digits --model.encoder=cnov", "Did you mean conv?"),
        ("fit --config knn-digits --model.encoder=pixels", "nothing to train"),
        ("fit --config knn-digits --model.optimizer.rl=1", "Optimizer has no setting rl"),
        ("fit --config knn-digits --trainer.max_epoch=1", "Did you mean max_epochs?"),
        ("fit --config knn-digits --data file.csv", "--data.file=file.csv"),
        ("fit --config knn-digits --trainer.accelerator=cuda --trainer.devices=99", "Set trainer.accelerator"),
        ("fit --config knn-digits --model.solver=typo.Mine", "typo.py, line 2: "),
        ("fit --config knn-digits --config twice.yaml", "line 3, is not valid YAML: the key max_epochs is repeated"),
        ("fit --config label-ranking --model.loss=MaxMarginLoss", "would ignore the solver Perturbed"),
        ("fit --config shortest-path --model.solver=null --model.loss=SPOPlusLoss", "Set model.target"),
        ("fit --config shortest-path --model.target=costs", "is an answer to the problem, but ShortestPath gives it"),
        ("fit --config learning-to-rank --config fenchel-young", "model.graded"),
        ("compare quickstart --model.solver.epsilon=0,1", "model.solver.epsilon must be a number; got '0,1'"),
        ("compare label-ranking --datasets iris --data.dataset=wine", "give one of the two"),
        ("test --config knn-digits", "--ckpt_path"),
        ("test --ckpt_path missing.ckpt", "missing.ckpt"),
        ("test --ckpt_path broken.yaml", "not a checkpoint"),
        ("compare quickstrat", "Did you mean quickstart"),
        ("compare quickstart --methods Soft", "no method Soft"),
        ("compare quickstart --workers 0", "workers"),
        ("compare broken.yaml", "not valid YAML"),
        ("compare future.yaml", "upgrade diffopt"),
    ],
)
def test_a_mistake_gives_a_short_message(arguments, message, capsys):
    Path("broken.yaml").write_text("methods: [")
    Path("future.yaml").write_text("format: 99")
    Path("typo.py").write_text("import torch\nclass Mine(:\n")
    Path("twice.yaml").write_text("trainer:\n  max_epochs: 1\n  max_epochs: 2\n")
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 2


@pytest.mark.parametrize("name", config.bundled("tasks"))
def test_bundled_tasks_parse(name, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["fit", "--config", name, "--print_config"])
    assert stop.value.code == 0
    assert "class_path: diffopt.tasks." in capsys.readouterr().out


@pytest.mark.parametrize("name", [*config.bundled("studies"), *config.bundled("full-scale")])
def test_bundled_studies_assemble(name):
    cells = Selection().cells(Study.load(name))
    runs = {cell.run.method: cell.run.with_settings(corners(cell.search)[0]) for cell in cells}
    assert len({assemble_run(run)[0].headline for run in runs.values()}) == 1


def test_our_own_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(LabelRanking, "batch_loss", lambda self, batch: None + 1)
    with pytest.raises(TypeError, match="unsupported operand"):
        main(["fit", "--config=label-ranking"])


START_UP = """
import contextlib, json, sys

def imported_by(*arguments):
    for name in [name for name in sys.modules if name.startswith("diffopt.tasks")]:
        del sys.modules[name]
    from diffopt.tasks.cli import main
    with contextlib.suppress(SystemExit):
        assert main(arguments) == 0
    return list(sys.modules)

json.dump({command: imported_by(*command.split()) for command in sys.argv[1:]}, open("imported.json", "w"))
"""
LIGHT_COMMANDS = ["list", "--version", "--help", "fit --help", "compare --help"]
READERS = {"aligned", "images", "label_ranking", "maps", "sentences", "svmlight", "tables"}
OWN_READERS = {
    "beam-search": {"aligned"},
    "word-ordering": {"aligned"},
    "digit-sorting": {"images", "tables"},
    "knn": {"images", "tables"},
    "label-ranking": {"label_ranking", "tables"},
    "learning-to-rank": {"svmlight", "tables"},
    "parsing": {"sentences"},
    "predict-then-optimize": {"tables"},
    "quantile-regression": {"tables"},
    "shortest-path": {"maps", "tables"},  # Its package also holds the routes, which come in tables.
    "tagging": {"sentences"},
}


@pytest.mark.slow
def test_a_command_imports_only_what_it_uses():
    commands = {f"fit --config={task} --print_config": own for task, own in OWN_READERS.items()}
    subprocess.run([sys.executable, "-c", START_UP, *LIGHT_COMMANDS, *commands], check=True, capture_output=True)
    imported = json.loads(Path("imported.json").read_text())
    for command in LIGHT_COMMANDS:
        assert not {"lightning", "pandas"} & {*imported[command]}, command
    for command, own in commands.items():
        assert {name.removeprefix("diffopt.tasks.readers.") for name in imported[command]} & READERS == own, command
