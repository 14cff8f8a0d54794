"""Tags that mark spans are scored by the F1 of spans, as conlleval counts it."""

from itertools import pairwise
from pathlib import Path

import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.tagging import BeamTagging, TagData, Tagging
from diffopt.tasks.tagging.spans import numbered_spans, span_kinds
from hypothesis import given
from hypothesis import strategies as st
from lightning import Trainer

TAGS = ["O", *(f"{role}-{kind}" for role in "BIES" for kind in ("PER", "NEW-YORK"))]


def spans_by_conlleval(tags):
    """Its rule, which looks at each pair of neighbours for the end of one span and the start of another."""
    parts = [tag.partition("-")[::2] for tag in ["O", *tags, "O"]]
    pairs = list(enumerate(pairwise(parts)))
    starts = [n for n, ((was, old), (now, new)) in pairs if now != "O" and (now in "BS" or was in "ESO" or old != new)]
    ends = [n for n, ((was, old), (now, new)) in pairs if was != "O" and (was in "ES" or now in "BSO" or old != new)]
    return {(start, end, parts[end][1]) for start, end in zip(starts, ends, strict=True)}


@given(st.lists(st.tuples(st.sampled_from(TAGS), st.sampled_from(TAGS)), min_size=1, max_size=30))
def test_any_two_sequences_agree_on_the_spans_that_conlleval_finds(pairs):
    sequences = list(zip(*pairs, strict=True))
    found, true = (torch.tensor(numbered_spans(tags, span_kinds(TAGS))) for tags in sequences)
    expected = [spans_by_conlleval(tags) for tags in sequences]
    assert [(found > 0).sum(), (true > 0).sum()] == list(map(len, expected))
    assert ((found == true) & (true > 0)).sum() == len(expected[0] & expected[1])


@pytest.mark.parametrize(
    "tags", ["B-A I-A O B-A B-A", "I-A I-A O I-A B-A", "B-A E-A O S-A S-A", "B-A L-A O U-A U-A", "B_A I_A O B_A B_A"]
)
def test_every_scheme_gives_the_same_spans(tags):
    assert numbered_spans(tags.split(), ["A"]) == [4, 0, 0, 2, 2]


@pytest.mark.parametrize(
    ("tags", "kinds"),
    [
        ("O B-PER I-PER B-LOC", ["LOC", "PER"]),
        ("O B-PER I-PER MISC", ["MISC", "PER"]),
        ("O B I", [""]),
        ("NN VB -LRB- S", []),
        ("A B O", []),
        ("B I S", []),
    ],
)
def test_which_tags_mark_spans(tags, kinds):
    assert span_kinds(tags.split()) == kinds


@pytest.mark.parametrize("kind", [Tagging, BeamTagging])
def test_tagging_nothing_scores_nothing(kind, cases, monkeypatch):
    task, data = kind(loss="CrossEntropyLoss", width=2), TagData(file="rare-entities.conll", find_copies=False, folds=2)
    monkeypatch.setattr(
        kind, "tags" if kind is Tagging else "decisions", lambda self, batch, *_: torch.ones_like(batch[1])
    )
    trainer = Trainer(logger=False, enable_progress_bar=False)
    for stage, run in (("val", trainer.validate), ("test", trainer.test)):
        (scores,) = run(task, data, verbose=False)
        assert (task.schema["classes"][1], task.headline) == ("O", "span_f1")
        assert scores[f"{stage}/accuracy"] >= 0.9
        assert scores[f"{stage}/span_f1"] == 0


def test_a_span_with_a_tag_that_the_model_lacks_is_still_counted(fit_on, last_score):
    Path("known.txt").write_text("".join(f"Ada B-PER\nByron I-PER\nsaw O\nw{n} O\n\n" for n in range(30)))
    flags = ["--config=tagging", "--model.width=8", "--model.optimizer.lr=0.1", "--trainer.max_epochs=15"]
    checkpoint = fit_on("known.txt", *flags)
    Path("new.txt").write_text("Ada B-PER\nByron I-PER\nsaw O\nw1 B-LOC\nw2 I-LOC\n\nAda B-PER\nByron O\nsaw B-ACT\n")
    assert main(["test", checkpoint, "--data.file=new.txt"]) == 0
    scores = [last_score(f"span_{name}") for name in ("precision", "recall", "f1")]
    assert scores == pytest.approx([1 / 2, 1 / 4, 1 / 3])
