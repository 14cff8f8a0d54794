"""Every task on a user's file, under two processes, under bfloat16, and resumed from a checkpoint."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from diffopt.tasks import config
from diffopt.tasks.cli import main
from diffopt.tasks.shortest_path import generate_maps
from diffopt.tasks.specs import build
from diffopt.tasks.study import compare
from lightning import Callback, Trainer, seed_everything
from PIL import Image

DIGITS = {"data.dataset": "digits", "data.batch_size": 256}
TASKS = {
    "knn-digits": DIGITS,
    "label-ranking": {},
    "topk-classification": DIGITS,
    "digit-sorting": DIGITS | {"data.sequences": [40, 5, 51], "data.batch_size": 10, "width": 4},
    "shortest-path": {"data.sizes": [12, 3, 101], "data.batch_size": 4, "data.side": 4},
    "learning-to-rank": {"data.file": "queries.txt", "data.batch_size": 8},
    "quantile-regression": {"data.file": "table.csv", "data.batch_size": 16},
    "beam-search": {"data.dataset": "generated", "data.batch_size": 300, "width": 8, "solver": "SoftTopK", "beam": 2},
}


@pytest.fixture(autouse=True)
def files(isolated):
    rows = torch.rand(101, 2).tolist()
    Path("queries.txt").write_text("\n".join(f"{int(2 * x)} qid:{n % 25} 1:{x} 2:{y}" for n, (x, y) in enumerate(rows)))
    Path("table.csv").write_text("\n".join(f"{x},{y},{x + y}" for x, y in rows))


def parts(name, **options):
    settings = config.overridden(
        config.read(config.locate(name, "tasks")), TASKS[name] | {"optimizer.schedule": "constant"}
    )
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(**quiet | {"max_epochs": 1, "accelerator": "cpu", "num_sanity_val_steps": 0} | options)
    seed_everything(0, verbose=False)
    return build(settings["model"]), build(settings["data"]), trainer


@pytest.mark.parametrize("name", TASKS)
def test_bfloat16(name):
    task, data, trainer = parts(name, precision="bf16-mixed", limit_train_batches=5)
    task.adopt(data.splits.schema)
    before = torch.nn.utils.parameters_to_vector(task.parameters())
    trainer.fit(task, data)
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(task.parameters()))
    assert trainer.callback_metrics[f"val/{task.headline}"].isfinite()


@pytest.mark.parametrize(
    ("study", "file", "expected"),
    [
        ("learning-to-rank", "queries.txt", "25 queries"),
        ("quantile-regression", "table.csv", "the target is column_3"),
        ("shortest-path", "maps", "12 maps"),
        ("beam-search", "text.de", "Haus 1"),
        ("knn", "pictures", "0/1.png"),
        ("topk-classification", "pictures", "Classes: 0, 1"),
        ("digit-sorting", "pictures", "sequences"),
    ],
)
def test_every_study_inspects_and_trains_on_a_users_file(study, file, expected, capsys):
    generate_maps("maps", (8, 2, 2), side=4)
    for language, word in (("de", "Haus"), ("en", "house")):
        Path(f"text.{language}").write_text("\n".join(f"{word} {number}" for number in range(40)))
    for number in range(40):
        Path(f"pictures/{number // 20}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(f"pictures/{number // 20}/{number}.png")
    assert main(["inspect", study, file]) == 0
    assert expected in capsys.readouterr().out

    content = config.read(config.locate(study, "studies"))
    short = {"trainer.max_steps": 1, "trainer.limit_val_batches": 0, "trainer.limit_test_batches": 1}
    content |= {"trials": 0, "seeds": 1, "folds": None, "select": "last"}
    results = compare(content, "out", data=file, methods=list(content["methods"])[:1], settings=short)
    assert set(results["error"]) == {""}


class SeedEachEpoch(Callback):
    """Lightning stores no random state, so without this only the noise and dropout would differ."""

    def on_train_epoch_start(self, trainer, task):
        torch.manual_seed(trainer.current_epoch)


@pytest.mark.parametrize("name", TASKS)
def test_resuming_gives_the_weights_of_an_unbroken_run(name):
    weights = []
    for epochs, checkpoint in ((1, None), (2, "one.ckpt"), (2, None)):
        task, data, trainer = parts(name, max_epochs=epochs, callbacks=[SeedEachEpoch()], limit_val_batches=0)
        trainer.fit(task, data, ckpt_path=checkpoint, weights_only=True)
        trainer.save_checkpoint("one.ckpt")
        weights.append(torch.nn.utils.parameters_to_vector(task.parameters()))
    assert not torch.equal(weights[0], weights[1])
    torch.testing.assert_close(weights[1], weights[2])


def train_every_task_in_two_processes():
    for name in TASKS:
        task, data, trainer = parts(name, devices=2, strategy="ddp")
        trainer.fit(task, data)
        trainer.save_checkpoint(f"{name}.ckpt")
        (scores,) = trainer.test(task, data, verbose=False)
        Path(f"{name}-{trainer.global_rank}.json").write_text(json.dumps(scores))


def test_two_processes_report_what_one_would():
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "OMP_NUM_THREADS": "1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    ranks = [os.environ | shared | {"LOCAL_RANK": str(rank)} for rank in (0, 1)]
    processes = [subprocess.Popen([sys.executable, __file__], env=environment) for environment in ranks]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for name in TASKS:
        task, data, trainer = parts(name)
        (expected,) = trainer.test(task, data, ckpt_path=f"{name}.ckpt", verbose=False)
        for rank in (0, 1):
            assert json.loads(Path(f"{name}-{rank}.json").read_text()) == pytest.approx(expected, rel=1e-5), name


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


if __name__ == "__main__":
    train_every_task_in_two_processes()
