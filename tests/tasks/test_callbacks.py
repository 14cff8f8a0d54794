"""Diagnostics, annealing, calibration and the probe."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks import AnnealEpsilon, CalibrateEpsilon, Optimizer, SolverDiagnostics, VanishedGradientWarning
from diffopt.tasks.cli import main
from diffopt.tasks.ranking import LabelRanking, LabelRankingData
from diffopt.tasks.study import compare, probe
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

from diffopt import ConvergenceWarning
from diffopt.problems import Oracle
from diffopt.solvers import EntropicOT, Hard, Perturbed, Projection


def train(solver, *callbacks, steps=10, lr=0.05):
    torch.manual_seed(0)
    task, logger = LabelRanking(solver, "SquaredLoss", Optimizer(lr)), CSVLogger(".")
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "log_every_n_steps": 1}
    Trainer(max_steps=steps, callbacks=list(callbacks), logger=logger, **quiet).fit(task, LabelRankingData())
    return task, pd.read_csv(Path(logger.log_dir, "metrics.csv"))


def test_diagnostics_reach_the_logger_and_change_nothing():
    task, log = train(Perturbed(1.0, 4, estimator="plain"), SolverDiagnostics(every=1))
    looks = log.dropna(subset="solver/distance")
    assert len(looks) == 10
    assert (looks[["solver/zero_gradients", "solver/unconverged"]] == 0).all(axis=None)
    assert (looks[["solver/distance", "solver/seconds"]] > 0).all(axis=None)
    unwatched, log = train(Perturbed(1.0, 4, estimator="plain"))
    assert log["solver/distance"].count() == 3
    torch.testing.assert_close(task.state_dict(), unwatched.state_dict(), atol=0, rtol=0, equal_nan=True)


def test_callbacks_see_the_loss_without_a_logger():
    stop = EarlyStopping("train/loss", stopping_threshold=1e9, check_on_train_epoch_end=True)
    trainer = Trainer(max_epochs=5, callbacks=[stop], logger=False, enable_progress_bar=False)
    trainer.fit(LabelRanking(Projection()), LabelRankingData())
    assert trainer.current_epoch == 1


def test_a_built_task_takes_a_plain_loader():
    task, data = LabelRanking(Projection()), LabelRankingData()
    task.adopt(data.splits.schema)
    scores = [
        Trainer(logger=False, enable_progress_bar=False).test(task, **source, verbose=False)
        for source in ({"dataloaders": data.test_dataloader()}, {"datamodule": data})
    ]
    assert scores[0] == scores[1]


def test_unconverged_rows_are_counted():
    with pytest.warns(ConvergenceWarning):
        assert train(EntropicOT(1e-3, algorithm="sinkhorn", max_iterations=2))[1]["solver/unconverged"].min() > 0.9


@pytest.mark.parametrize(
    ("solver", "remedy"), [(Hard(), "solver that smooths"), (Projection(1e-9), "Raise its epsilon")]
)
def test_a_vanished_gradient_warns(solver, remedy):
    with pytest.warns(VanishedGradientWarning, match=remedy):
        train(solver)


def test_annealing_is_geometric_and_reaches_the_checkpoint():
    _, log = train(Perturbed(1.0), AnnealEpsilon(1e-4), steps=5)
    assert log["solver/epsilon"].dropna().tolist() == pytest.approx([1, 0.1, 0.01, 1e-3, 1e-4])
    assert LabelRanking.load_from_checkpoint(next(Path().rglob("*.ckpt"))).solver.epsilon == pytest.approx(1e-4)


def test_one_softness_gives_different_solvers_one_distance():
    tasks, logs = zip(*(train(s, CalibrateEpsilon(0.5), lr=0) for s in (EntropicOT(), Projection())), strict=True)
    assert tasks[0].solver.epsilon != pytest.approx(tasks[1].solver.epsilon, rel=0.3)
    assert logs[0]["solver/distance"].mean() == pytest.approx(logs[1]["solver/distance"].mean(), rel=0.05)


def test_a_study_searches_softness_and_logs():
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "logs"}}
    study = {
        "task": "label-ranking",
        "settings": {"trainer.max_steps": 5, "trainer.logger": logger},
        "methods": {"fy": {}},
        "trials": 2,
        "seeds": 1,
        "folds": None,
    }
    assert "softness" in compare(study | {"search": {"softness": {"low": 0.1, "high": 0.9}}}, "out")["tuned"][0]
    assert "Sensitivity to epsilon" in Path("out/report.html").read_text()
    assert "solver/distance" in next(Path("logs").rglob("metrics.csv")).read_text()


def test_probing_a_users_problem():
    table = probe(Oracle(lambda scores: scores > 0), epsilons=[0.5], scores=torch.tensor([[0.2, -1, 0.3]]))
    assert set(table["solver"]) == {"Blackbox", "Hard", "IMLE", "Identity", "Perturbed", "SparseMAP"}
    assert table.query("solver == 'SparseMAP'")["bias"].item() == 0


@pytest.mark.slow
def test_probe():
    assert main(["probe", "topk", "--out", "out"]) == 0
    table = pd.read_csv("out/probe.csv")
    assert Path("out/probe.png").stat().st_size > 10_000
    assert table.query("solver == 'Hard'")[["error", "zero_gradients"]].to_numpy().tolist() == [[0, 1]]
    assert table.query("solver == 'SoftTopK' and steps.isna()")["error"].is_monotonic_increasing
    assert table.query("solver == 'Perturbed' and epsilon == 1")["variance"].is_monotonic_decreasing
    assert table.query("solver == 'EntropicOT' and epsilon == 0.01 and steps == 10")["unconverged"].item() > 0
