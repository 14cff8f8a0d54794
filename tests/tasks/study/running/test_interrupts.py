"""Ctrl-C ends a study, whatever the code that it lands in does with it."""

import contextlib
import gc
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from diffopt.tasks.cli import commands, main
from diffopt.tasks.study import command, compare


class Finalizes:
    def __init__(self, finalizer):
        self.finalizer = finalizer

    def __del__(self):
        self.finalizer()


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def caught():
    with contextlib.suppress(KeyboardInterrupt):
        press_ctrl_c()


def in_a_finalizer():
    Finalizes(press_ctrl_c)


def made_another_error():
    caught()
    raise ImportError("initialization failed")


@pytest.fixture(autouse=True)
def hears_interrupts():
    """A job in a shell's background begins with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def study(monkeypatch):
    """Makes a study of three seeds that calls `sys.during_run(seed)`, and scores 0 if that cuts the training short."""

    def train(solver, seed):
        score = 0 if sys.during_run(seed) else 1
        return {"val": [score, score], "test": [score, score]}

    monkeypatch.setattr(sys, "during_run", lambda seed: False, raising=False)
    return {"task": {"train": train, "metric": "accuracy"}, "methods": {"only": {"solver": None}}, "seeds": 3}


@pytest.mark.parametrize("lost", [caught, in_a_finalizer, made_another_error])
def test_the_run_that_lost_an_interrupt_is_the_last_and_is_not_stored(lost, study, monkeypatch):
    begun, printed = [], []

    def stop_the_second(seed):
        begun.append(seed)
        if seed == 1:
            lost()
        return seed == 1

    monkeypatch.setattr(sys, "unraisablehook", printed.append)
    sys.during_run = stop_the_second
    with pytest.raises(KeyboardInterrupt):
        compare(study, "out")
    assert max(begun) == 1
    assert not printed
    assert (signal.getsignal(signal.SIGINT), sys.unraisablehook) == (signal.default_int_handler, printed.append)

    begun.clear()
    sys.during_run = begun.append
    assert compare(study, "out")["score"].tolist() == [1, 1, 1]
    assert begun == [1, 2]


@pytest.mark.parametrize("lost", [caught, made_another_error])
@pytest.mark.parametrize("step", ["forecast", "write_report"])
def test_an_interrupt_that_is_lost_outside_the_runs(step, lost, study, monkeypatch):
    begun = []
    sys.during_run = begun.append
    monkeypatch.setattr(command, step, lambda *_: lost())
    with pytest.raises(KeyboardInterrupt):
        compare(study, "out")
    assert begun == ([] if step == "forecast" else [0, 1, 2])


def test_the_command_says_only_that_it_was_interrupted(monkeypatch, capsys):
    class HalfBuilt(Finalizes):
        def __init__(self):
            press_ctrl_c()

    printed = []
    gc.collect()
    monkeypatch.setattr(sys, "unraisablehook", printed.append)
    monkeypatch.setattr(commands, "_list", HalfBuilt)
    assert main(["list"]) == 130
    gc.collect()
    assert capsys.readouterr().err.startswith("Interrupted.")
    assert not printed


def test_a_programs_own_handler_decides(study):
    heard = []
    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    sys.during_run = lambda seed: press_ctrl_c() if seed == 1 else None
    assert compare(study, "out")["score"].tolist() == [1, 1, 1]
    assert heard == [signal.SIGINT]


def test_other_errors_in_finalizers_are_still_printed(study, monkeypatch):
    printed = []
    monkeypatch.setattr(sys, "unraisablehook", printed.append)
    sys.during_run = lambda seed: seed == 1 and bool(Finalizes(lambda: 1 / 0))
    compare(study, "out")
    assert [each.exc_type for each in printed] == [ZeroDivisionError]


def test_a_study_runs_outside_the_main_thread(study):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compare, study, "out").result()["score"].tolist() == [1, 1, 1]
