"""A study's pickled classes and objects open without running the code that the pickle holds."""

import io
import os
import pickle
import sys
import types
from pathlib import Path

import cloudpickle
import pytest
import torch
from diffopt.tasks.core.pickles import unpickled
from diffopt.tasks.core.trust import Untrusted, opening

from diffopt.solvers import SoftTopK

SCRIPT = """
import argparse, pathlib, torch
options = argparse.Namespace(factor=2)

class Doubler(torch.nn.Module):
    def forward(self, x):
        return options.factor * x
"""


class Calls:
    """Pickles as a call of this function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def opened(content, trust=()):
    with opening(trust):
        return unpickled(content)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    exec(SCRIPT, vars(module))
    return module


def test_our_and_torchs_modules_open_with_their_weights():
    layer = torch.nn.Linear(2, 2).to(torch.bfloat16)
    found = opened(cloudpickle.dumps({"layer": layer, "solver": SoftTopK(0.5)}))
    assert torch.equal(found["layer"].weight, layer.weight)
    assert found["solver"].epsilon == 0.5


def test_a_scripts_class_is_the_running_programs_own(script):
    content = cloudpickle.dumps([script.Doubler, script.Doubler()])
    exec(SCRIPT.replace("options.factor", "3"), vars(script))
    kind, instance = opened(content)
    assert (kind, instance(1)) == (script.Doubler, 3)


def test_a_script_that_is_not_running_needs_trust(script):
    content = cloudpickle.dumps(script.Doubler).replace(b"Doubler", b"Another")
    with pytest.raises(Untrusted, match=r"the class Another.*--trust __main__"):
        opened(content)
    assert opened(content, "__main__")()(1) == 2


@pytest.mark.parametrize(
    "value",
    [
        Calls(os.mkdir, "called"),
        Calls(eval, "__import__('os').mkdir('called')"),
        Calls(io.FileIO, "called", "w"),
        Calls(torch.save, 1, "called"),
        Calls(lambda: Path("called").mkdir()),
        {"network": [lambda: None]},
    ],
)
def test_anything_else_is_refused_and_never_called(value):
    with pytest.raises(Untrusted):
        opened(cloudpickle.dumps(value))
    assert not Path("called").exists()


def test_a_tensors_bytes_cannot_hide_a_second_pickle():
    storage = Calls(torch.storage._load_from_bytes, pickle.dumps(Calls(os.mkdir, "called")))
    with pytest.raises(pickle.UnpicklingError):
        opened(pickle.dumps(storage))
    assert not Path("called").exists()


def test_an_outside_module_is_imported_only_if_trusted(monkeypatch):
    Path("own_parts.py").write_text("open('imported', 'w').close()\nclass Part: ...")
    monkeypatch.syspath_prepend(Path.cwd())
    content = b"cown_parts\nPart\n."
    with pytest.raises(Untrusted, match="--trust own_parts"):
        opened(content)
    assert not Path("imported").exists()
    assert opened(content, ["own_parts"]) is sys.modules.pop("own_parts").Part
