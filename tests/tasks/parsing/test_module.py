"""Attachment as the official scorer of Universal Dependencies counts it."""

from pathlib import Path

import pytest
import torch
from diffopt.tasks.parsing import Parsing, TreeData
from lightning import Trainer

from diffopt.solvers import Gibbs


def test_labelled_attachment_ignores_subtypes_also_those_that_training_never_saw(monkeypatch):
    known = "a 0 root\nb 1 nmod\nc 1 nmod:poss\nd 1 obj\ne 1 obj\nw{} 1 obj\n"
    Path("known.txt").write_text("\n".join(map(known.format, range(20))))
    Path("new.txt").write_text("a 0 root\nb 1 nmod:poss\nc 1 nmod:tmod\nd 1 obl:obj\ne 2 obj\nf 1 nmod\n")
    task = Parsing(Gibbs(), width=2, layers=1)
    task.adopt(TreeData(file="known.txt").splits.schema)
    labels = [task.schema["labels"].index(name) for name in ("root", "nmod", "nmod:poss", "obj", "obj", "obj")]
    monkeypatch.setattr(task, "parse", lambda batch: (torch.tensor([[0, 1, 1, 1, 1, 1]]), torch.tensor([labels])))
    data = TreeData(file="known.txt", test_file="new.txt")
    (scores,) = Trainer(logger=False, enable_progress_bar=False).test(task, data, verbose=False)
    assert [scores["test/attachment"], scores["test/labelled_attachment"]] == pytest.approx([5 / 6, 3 / 6])
