"""Label ranking: metrics, files and folds."""

import pytest
import torch
from diffopt.tasks.core.settings import files as config
from diffopt.tasks.ranking import LabelRankingData, RankingMetrics
from scipy import stats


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
