"""Each task's metrics, data and commands."""

import io
import itertools
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.core.sources import cache_folder
from diffopt.tasks.digit_sorting import NumberData, SortingAccuracy
from diffopt.tasks.learning_to_rank import QueryData, RetrievalMetrics
from diffopt.tasks.quantile_regression import RegressionData, ResidualMetrics
from diffopt.tasks.ranking import LabelRanking, LabelRankingData, RankingMetrics
from diffopt.tasks.readers import read_maps, read_svmlight
from diffopt.tasks.shortest_path import MapData, PathMetrics, ShortestPath, generate_maps
from diffopt.tasks.study import compare
from diffopt.tasks.topk_classification import TopKAccuracy
from lightning import Trainer
from lightning.pytorch.plugins import MixedPrecision
from PIL import Image
from sklearn import metrics

from diffopt.problems import GridPath
from diffopt.solvers import Blackbox


def computed(metric, *tensors):
    metric.update(*tensors)
    return {name: value.item() for name, value in metric.compute().items()}


def fit_and_predict(task, *flags, inputs=None):
    assert main(["fit", f"--config={task}", *flags]) == 0
    source = [f"--data.file={inputs}"] if inputs else []
    assert main(["predict", f"--ckpt_path={next(Path().rglob('last.ckpt'))}", *source]) == 0
    return pd.read_csv("predictions.csv")


def test_path_metrics_tell_optimal_from_identical():
    true = torch.tensor([[1.0, 0, 0], [0, 1, 1]]).expand(4, 2, 3)
    predicted = torch.tensor([true[0].tolist(), [[1, 1, 0], [0, 0, 1]], [[1, 1, 1], [0, 0, 1]], [[1, 0, 0], [0, 0, 1]]])
    assert computed(PathMetrics(), predicted, true, torch.ones(4, 2, 3)) == pytest.approx(
        {"optimal_cost": 2 / 4, "identical": 1 / 4, "cost_ratio": 13 / 12, "regret": 1 / 4}
    )


def test_generated_maps_are_seeded_coherent_and_winding():
    for folder in ("first", "second"):
        generate_maps(folder, (60, 2, 2))
    images, paths, costs = read_maps("first", "train")
    assert torch.equal(images, read_maps("second", "train").images)
    assert (images.shape, np.load("first/train_vertex_weights.npy").dtype) == ((60, 3, 96, 96), np.float16)
    assert costs.unique().tolist() == pytest.approx([0.8, 1.2, 5.3, 7.7, 9.2], abs=0.01)
    assert (costs[:, 1:] == costs[:, :-1]).float().mean() > 0.4
    assert torch.equal(paths, GridPath().solve(costs))
    assert paths.sum((1, 2)).mean() > 14


def test_the_warcraft_config_reads_an_archive_in_parts():
    generate_maps("maps", (8, 2, 2))
    cache_folder().mkdir()
    with tarfile.open(cache_folder() / "warcraft_maps.tar.gz", "w:gz") as archive:
        for file in Path("maps").iterdir():
            parts = enumerate(np.split(np.load(file), 2)) if file.name.startswith("train") else [(None, np.load(file))]
            for number, part in parts:
                np.save(content := io.BytesIO(), part)
                name = file.name if number is None else f"{file.stem}_part{number}.npy"
                member = tarfile.TarInfo(f"../warcraft_shortest_path_oneskin/12x12/{name}")
                member.size = content.tell()
                archive.addfile(member, io.BytesIO(content.getvalue()))
    assert torch.equal(MapData(dataset="warcraft").splits.train[0], read_maps("maps", "train").images)
    table = fit_and_predict("shortest-path-warcraft", "--trainer.max_epochs=1", inputs="maps/train_maps.npy")
    assert table["cells"].str.fullmatch(r"\(0,0\) .* \(11,11\)").tolist() == [True] * 8


@pytest.mark.slow
def test_paths_are_learned_and_pictured():
    settings = {"data.sizes": [600, 20, 100], "data.batch_size": 10, "trainer.max_epochs": 2}
    methods = {"fy": {}, "none": {"solver": None, "loss": "BinaryCrossEntropyLoss", "target": "cells"}}
    learned, baseline = compare({"task": "shortest-path", "settings": settings, "methods": methods, "seeds": 1}, "out")[
        "score"
    ]
    assert learned > 0.7 > 2 * baseline
    assert Path("out/report.html").read_text().count('alt="What') == 2


def test_retrieval_metrics_against_scikit_learn():
    scores, relevance = torch.randn(20, 15), torch.randint(3, (20, 15)) * (torch.arange(20) % 4 > 0)[:, None]
    mask = torch.arange(15) < torch.randint(6, 16, (20, 1))
    lists = [(r[m].numpy(), s[m].numpy()) for s, r, m in zip(scores, relevance, mask, strict=True)]
    expected = {"map": np.mean([metrics.average_precision_score(r > 0, s) if r.any() else 0 for r, s in lists])}
    expected |= {f"ndcg_at_{k}": np.mean([metrics.ndcg_score([2**r - 1], [s], k=k) for r, s in lists]) for k in (5, 10)}
    assert computed(RetrievalMetrics(), scores, relevance, mask) == pytest.approx(expected)


def test_shuffled_sparse_queries_train_and_predict_in_the_files_order():
    quality = torch.rand(300).tolist()
    lines = [f"{int(3 * q)} qid:{row % 23} 1:{q:.4f} {'7:1' if row % 2 else ''} # doc" for row, q in enumerate(quality)]
    Path("queries.txt").write_text("\n".join(["# comment", *lines]))
    table = fit_and_predict("learning-to-rank", "--data.file=queries.txt", "--model.optimizer.lr=0.3")
    assert table["score"].corr(pd.Series(quality)) > 0.95
    assert sorted(table["rank"][::23]) == list(range(1, 15))

    Path("queries.txt").write_text("1 qid:1 1:0\n\n1 1:0.5")
    with pytest.raises(ValueError, match="line 3: the query id is missing"):
        read_svmlight("queries.txt")


def test_mq2008_folds_rotate(real_data):
    folds = [QueryData(fold=fold).splits for fold in range(5)]
    assert sum(len(fold.test[0]) for fold in folds) == 784
    assert all(torch.equal(fold.test[1], following.validation[1]) for fold, following in itertools.pairwise(folds))


def test_sorting_accuracy_lets_equal_numbers_swap():
    scores, numbers = torch.tensor([[2.0, 1, 3], [1, 3, 2]]), torch.tensor([[5, 5, 7], [1, 2, 3]])
    assert computed(SortingAccuracy(), scores, numbers) == pytest.approx(
        {"exact_order": 0.5, "element_accuracy": 2 / 3}
    )


@pytest.mark.parametrize("reads", ["digits", "numbers"])
def test_digit_sorting_learns_from_images_that_the_test_does_not_share(reads):
    flags = ["--data.dataset=digits", "--data.digits=2", "--data.length=3", "--data.sequences=[4000,20,300]"]
    ranks = torch.tensor(fit_and_predict("digit-sorting", *flags, f"--model.reads={reads}").to_numpy())
    train, _, test, _ = NumberData(dataset="digits", digits=2, length=3, sequences=(4000, 20, 300)).splits
    assert computed(SortingAccuracy(), ranks, test[1])["exact_order"] > 0.7
    assert not torch.isin(test[0], train[0]).any()


def test_top_k_classification():
    scores, labels = torch.randn(50, 6), torch.arange(50) % 6
    expected = [metrics.top_k_accuracy_score(labels, scores, k=k) for k in (1, 3)]
    assert list(computed(TopKAccuracy(3), scores, labels).values()) == pytest.approx(expected)
    Path("blank").mkdir()
    Image.new("RGB", (20, 30)).save("blank/a.jpg")
    table = fit_and_predict("topk-classification", "--data.dataset=digits", inputs="blank")
    assert list(table.columns) == ["input", "class", "class_2", "class_3"]


def test_outliers_are_a_set_share_of_the_targets_in_every_split():
    pd.DataFrame({"x": np.arange(200) % 7, "y": np.ones(200)}).to_csv("ones.csv", index=False)
    splits = RegressionData(file="ones.csv", outliers=0.25).splits[:3]
    assert torch.cat([targets for _, targets in splits]).sort().values.tolist() == [1] * 150 + [10] * 50
    assert all(targets.max() == 10 for _, targets in splits)


def test_least_quantile_regression_ignores_outliers():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"Size": random.normal(size=400), "Kind": random.choice(["a", "b"], 400)})
    clean = 100 + 5 * table["Size"] + 10 * (table["Kind"] == "a")
    table.assign(price=clean + 60 * (random.random(400) < 0.2)).to_csv("prices.csv", index=False)
    table[["Kind", "Size"]].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    predicted = fit_and_predict(
        "quantile-regression",
        "--data.file=prices.csv",
        "--model.hidden=[]",
        "--model.optimizer.lr=0.05",
        inputs="new.csv",
    )
    assert (predicted["price"] - clean).abs().median() < 2

    residuals = torch.randn(99)
    assert computed(ResidualMetrics(0.9), residuals)["quantile_error"] == pytest.approx(
        np.quantile(residuals.abs(), 0.9)
    )


@pytest.mark.parametrize(
    ("name", "rows", "columns", "target"),
    [
        ("concrete", 1030, 8, "Concrete"),
        ("bio", 45730, 9, "RMSD"),
        ("bike", 10886, 12, "count"),
        ("communities", 1994, 122, "column_128"),
    ],
)
def test_regression_sets_leak_nothing(real_data, name, rows, columns, target):
    *splits, schema = RegressionData(dataset=name).splits
    assert (sum(len(split[0]) for split in splits), len(schema["columns"])) == (rows, columns)
    assert schema["target"]["name"].startswith(target)


@pytest.mark.parametrize(
    ("metric", "truth"),
    [
        (RetrievalMetrics(), (torch.tensor([[2, 0, 1, 0, 1]]), torch.ones(1, 5, dtype=torch.bool))),
        (SortingAccuracy(), (torch.tensor([[3, 3, 4, 9, 1]]),)),
        (TopKAccuracy(2), (torch.tensor([1]),)),
    ],
    ids=["retrieval", "sorting", "top-k"],
)
def test_a_metric_of_tied_scores_is_its_mean_over_their_orders(metric, truth):
    for scores in (torch.zeros(1, 5), torch.tensor([[1.0, 1, 1, 2, 0]])):
        nudged = scores + torch.tensor(list(itertools.permutations(range(5)))) / 10
        expected = computed(metric.clone(), nudged, *(each.repeat_interleave(120, 0) for each in truth))
        assert computed(metric.clone(), scores, *truth) == pytest.approx(expected)


def test_constant_scores_rank_no_labels():
    scores = computed(RankingMetrics(), torch.zeros(1, 3), torch.tensor([[1.0, 2, 3]]))
    assert scores == pytest.approx({"spearman": 0, "kendall": 0, "exact_match": 1 / 6})


def test_retrieval_conventions():
    scores, mask = -torch.arange(6.0).expand(2, 6), torch.ones(2, 6, dtype=torch.bool)
    relevance = torch.tensor([[0, 2, 0, 1, 0, 0], [0] * 6])
    letor = computed(RetrievalMetrics("letor", "skip"), scores, relevance, mask)
    assert letor == pytest.approx({"map": 0.5, "ndcg_at_5": 3.5 / 4, "ndcg_at_10": 0})
    linear = computed(RetrievalMetrics("sklearn", "one"), scores, relevance, mask)["ndcg_at_5"]
    assert linear == pytest.approx((metrics.ndcg_score(relevance[:1], scores[:1], k=5) + 1) / 2)


def test_with_four_neighbours_the_true_costs_are_a_perfect_prediction():
    task = ShortestPath(None, "PerceptronLoss", neighbors=4)
    task.network, (_, paths, costs) = torch.nn.Identity(), MapData(sizes=(20, 2, 2), side=6).splits.train
    assert task.batch_loss((costs, paths, costs)) < 1e-4
    assert computed(task.make_metrics(), *task.evaluate((costs, paths, costs)))["identical"] == 1


def test_blackbox_gets_one_gradient_however_the_trainer_scales_the_loss():
    def first_gradient(**options):
        task, seen = LabelRanking(Blackbox(100.0), "SquaredLoss"), []
        torch.manual_seed(0)
        task.adopt((data := LabelRankingData()).splits.schema)
        task.network.register_full_backward_pre_hook(lambda module, gradients: seen.append(gradients[0].float()))
        Trainer(
            max_epochs=1,
            limit_train_batches=4,
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            **options,
        ).fit(task, data)
        return seen[0] / seen[0].norm()

    scaled = MixedPrecision("bf16-mixed", "cpu")
    scaled.scaler = torch.amp.GradScaler("cpu")
    torch.testing.assert_close(first_gradient(accumulate_grad_batches=4), first_gradient())
    torch.testing.assert_close(first_gradient(plugins=scaled), first_gradient(precision="bf16-mixed"))
