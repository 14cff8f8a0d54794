"""Checks that a solver is repeatable, and survives copies, threads and forks."""

import copy
import io
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

from .trial import SOFT_EPSILON, Trial, copies, require, same, same_on_average

_SECONDS_FOR_A_FORK = 120


def deterministic(trial: Trial) -> None:
    soft, scores = trial.at(SOFT_EPSILON), trial.case.inputs(16)
    for first, second in zip(soft.value_and_gradient(scores), soft.value_and_gradient(scores, seed=1), strict=True):
        same(first, second, "two seeds", 0)


def survives_copies(trial: Trial) -> None:
    scores = trial.case.inputs(3)
    expected = trial.value_and_gradient(scores)
    duplicates = {
        "the same seed": trial,
        "a deep copy": copy.deepcopy(trial),
        "a pickle": pickle.loads(pickle.dumps(trial)),
    }
    stored = io.BytesIO()
    torch.save(trial.solver.state_dict(), stored)
    restored = trial.at(123.0).solver
    restored.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    duplicates["a state dict"] = replace(trial, solver=restored)
    for name, duplicate in duplicates.items():
        for actual, wanted in zip(duplicate.value_and_gradient(scores), expected, strict=True):
            same(actual, wanted, name, 0)


def works_in_threads(trial: Trial) -> None:
    scores = copies(trial.case.inputs(), 128)
    expected = trial.value(scores, seed=1)
    compare = same if trial.traits.deterministic else same_on_average
    with ThreadPoolExecutor(3) as pool:
        for value in pool.map(lambda _: trial.solver(trial.problem, scores), range(3)):
            compare(value, expected, "in a thread")


def works_after_fork(trial: Trial) -> None:
    if "fork" not in multiprocessing.get_all_start_methods():
        return
    scores = trial.case.inputs(256)
    expected = trial.value(scores)

    def child() -> None:
        torch.set_num_threads(1)  # As a data loader's worker does: torch's own threads do not survive a fork.
        same(trial.value(scores), expected, "in a forked worker")

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join(_SECONDS_FOR_A_FORK)
    worker.kill()
    require(worker.exitcode == 0, "a forked worker hung, crashed or gave another answer")
