"""Word ordering on generated sentences."""

import itertools
from pathlib import Path

import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.word_ordering import BagData, WordOrdering
from task_commands import fit
from torch.testing import assert_close

from diffopt import beam_search

NOUNS, VERBS = ["cat", "dog", "fox", "hen"], ["sees", "likes", "bites"]


@pytest.fixture
def text():
    parts = itertools.product(NOUNS, VERBS, ["red", "big", "old"], ["ball", "bone", "box"])
    Path("text.txt").write_text("".join(f"The {a} {b} the {c} {d}.\n\n" for a, b, c, d in parts))
    return "text.txt"


def test_a_text_trains_and_bags_come_back_in_order_as_they_were_written(text):
    flags = [f"--data.file={text}", "--model.width=16", "--data.batch_size=8", "--model.optimizer.lr=0.03"]
    checkpoint = fit("--config=word-ordering", *flags, "--trainer.max_epochs=3", "--trainer.limit_val_batches=0")
    Path("bags.txt").write_text("BOX . the old bites hen the\n\nthe red the sees dog. ball\n")
    assert main(["predict", checkpoint, "--data.file=bags.txt"]) == 0
    assert Path("sentences.txt").read_text() == "the hen bites the old BOX .\n\nthe dog sees the red ball .\n"


def test_a_bag_tells_nothing_of_the_order(text):
    data = BagData(file=text)
    Path("two.txt").write_text("The dog sees the ball.\nball the . sees The dog\n")
    parts, kinds, orders, _ = data.load_inputs(Path("two.txt"), data.splits.schema)
    assert torch.equal(parts[0], parts[1])
    assert kinds.tolist() == [[1, 2, 3, 4, 5, 5]] * 2
    assert orders[0].tolist() == [4, 2, 3, 5, 1, 0]


def test_the_search_finds_each_sentence_once_with_the_score_of_teacher_forcing(text):
    data, task = BagData(file=text), WordOrdering(width=8)
    task.adopt(data.splits.schema)
    Path("one.txt").write_text("the dog the cat")
    parts, kinds, *_ = data.load_inputs(Path("one.txt"), data.splits.schema)
    found = beam_search(**task.eval().search((parts, kinds), normalisation=0), beam=24, max_length=4)
    orders = found.tokens[0, found.scores[0].isfinite()]
    assert len(kinds[0, orders].unique(dim=0)) == len(orders) == 12
    forced = task.forced_scores((parts.expand(12, -1, -1), kinds.expand(12, -1), orders))
    assert_close(forced.gather(2, orders[:, :, None]).sum((1, 2)), found.scores[0, :12])


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_full_beam_decodes_the_best_order_under_part_normalised_scores(share, text):
    data, task = BagData(file=text), WordOrdering(width=8, beam=24, normalisation=share)
    torch.manual_seed(0)
    task.adopt(data.splits.schema)
    task.eval()
    orders = torch.tensor([*itertools.permutations(range(4))])
    Path("bags.txt").write_text("".join(f"{a} {b} red box\n" for a, b in itertools.product(NOUNS, VERBS)))
    parts, kinds, *_ = data.load_inputs(Path("bags.txt"), data.splits.schema)
    for own_parts, own_kinds, found in zip(parts, kinds, task.decisions((parts, kinds), "raw"), strict=True):
        scores = task.forced_scores((own_parts.expand(24, -1, -1), own_kinds.expand(24, -1), orders))
        totals = (scores.gather(2, orders[:, :, None])[..., 0] - share * scores.logsumexp(2)).sum(1)
        assert found.tolist() == orders[totals.argmax()].tolist()
