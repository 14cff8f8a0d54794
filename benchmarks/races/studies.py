"""What a study adds to the training that it runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import SimpleNamespace

import torch
from diffopt.tasks.core.data.batches import Batch
from diffopt.tasks.core.training.assembly import build_data, build_model
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.planning.runs import Run
from diffopt.tasks.study.running.one_run import Job, execute

from ..harness import Side
from .race import Race


def bare_loop(run: Run) -> None:
    """The run's batches, optimizer and evaluations, with no trainer, callback or check."""
    model, data, settings = build_model(run.config), build_data(run.config), run.config["trainer"]
    model.adopt(data.splits.schema)
    model.trainer = SimpleNamespace(datamodule=data)  # A kNN task votes with its training rows.
    batches, epochs = data.train_dataloader(), settings["max_epochs"]
    optimizer = torch.optim.AdamW(model.parameters(), model.optimizer.lr, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / (epochs * len(batches)))

    @torch.no_grad()
    def score(loader: Iterable[Batch]) -> None:
        metric = model.eval().make_metrics()
        for batch in loader:
            metric.update(*model.evaluate(batch))
        metric.compute()
        model.train()

    for epoch in range(epochs):
        for batch in batches.epoch(epoch):
            optimizer.zero_grad()
            model.batch_loss(batch).backward()
            optimizer.step()
            schedule.step()
        if (epoch + 1) % settings["check_val_every_n_epoch"] == 0:
            score(data.val_dataloader())
    score(data.test_dataloader())


def short_runs(device: torch.device) -> Iterator[Race]:
    for cell in Selection().cells(Study.load("quickstart"), ["SoftTopK", "EntropicOT"]):
        run = replace(cell.run, threads=torch.get_num_threads())

        def in_a_study(run: Run = run) -> None:
            outcome = execute(Job(run))
            if outcome["status"] != "ok":
                raise RuntimeError(outcome["error"])

        sides = Side("diffopt", in_a_study), Side("the same steps in a bare loop", lambda run=run: bare_loop(run))
        yield Race("A run of the demo", f"15 epochs, `{run.method}`", *sides, 1 / 1.3)
