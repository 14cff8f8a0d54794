"""Label ranking: metrics, files and folds."""

from pathlib import Path

import numpy as np
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import files as config
from diffopt.tasks.ranking import LabelRanking, LabelRankingData, RankingMetrics
from diffopt.tasks.study import compare, load_best
from scipy import stats
from sklearn.ensemble import RandomForestRegressor


def test_metrics_against_scipy():
    predicted = torch.rand(30, 4).argsort().float() + 1
    true = torch.cat([predicted[:5], torch.rand(25, 4).argsort().float() + 1])
    metrics = RankingMetrics()
    metrics.update(predicted[:7], true[:7])
    metrics.update(predicted[7:], true[7:])
    for name, reference in (("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        expected = sum(reference(p, t).statistic for p, t in zip(predicted, true, strict=True)) / 30
        assert metrics.compute()[name].item() == pytest.approx(expected)
    assert metrics.compute()["exact_match"].item() == pytest.approx((predicted == true).all(1).float().mean())


def test_folds_partition_the_rows():
    splits = [LabelRankingData(fold=fold).split_rows(53) for fold in range(10)]
    assert sorted(torch.cat([test for *_, test in splits]).tolist()) == list(range(53))
    assert all(sorted(torch.cat(parts).tolist()) == list(range(53)) for parts in splits)


@pytest.mark.slow
def test_every_kebi_set_loads(real_data):
    names = config.read(config.locate("label-ranking", "studies"))["datasets"]
    sizes = {name: sum(len(part[0]) for part in LabelRankingData(dataset=name).splits[:3]) for name in names}
    assert (len(sizes), sizes["iris"], sizes["fried"]) == (21, 150, 40768)


def test_the_forest_predicts_as_scikit_learns_does_also_from_a_checkpoint():
    settings = {"forest.trees": 5, "forest.leaf": 3}
    compare(
        {
            "task": "label-ranking",
            "seeds": 1,
            "folds": None,
            "methods": {"forest": {"method": "random-forest"} | settings},
        },
        "out",
    )
    assert main(["fit", "--config=label-ranking", "--config=random-forest", "--model.forest={trees: 5, leaf: 3}"]) == 0
    (features, ranks), _, (unseen, _), _ = LabelRankingData().splits
    reference = RandomForestRegressor(5, min_samples_leaf=3, max_features=1 / 3, random_state=0)
    expected = reference.fit(features, ranks - 4.5).predict(unseen) + 4.5
    for model in (load_best("out"), LabelRanking.load_from_checkpoint(next(Path().rglob("last.ckpt")))):
        np.testing.assert_allclose(model(unseen), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("flag", "message"), [("--trainer.max_epochs=1", "takes no steps"), ("--model.hidden=[4]", "takes no solver")]
)
def test_a_forest_refuses_what_it_would_ignore(flag, message, capsys):
    assert main(["fit", "--config=label-ranking", "--config=random-forest", "--model.forest.trees=2", flag]) == 2
    assert message in capsys.readouterr().err
