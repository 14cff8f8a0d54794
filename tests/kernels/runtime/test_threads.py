import multiprocessing
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from diffopt.kernels.runtime.threads import run_together
from diffopt.problems import Ranks
from diffopt.solvers import Projection


def test_threads_give_the_same_before_and_after_a_fork():
    scores = torch.randn(9, 1000)
    expected = Projection()(Ranks(), scores)
    torch.set_num_threads(3)
    assert torch.equal(Projection()(Ranks(), scores), expected)
    with pytest.raises(ZeroDivisionError):
        run_together([lambda: None, lambda: 1 / 0])

    def child():  # It keeps three threads, as the tensors are too small for torch itself to use them.
        assert np.array_equal(Projection()(Ranks(), scores), expected)
        assert threading.active_count() > 1

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_a_forked_child_can_be_the_first_to_import_the_library():
    program = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        torch.randn(2**22).exp().sum()
        if os.fork() == 0:
            signal.alarm(60)
            import diffopt
            from diffopt.kernels.runtime.threads import run_together
            done = []
            run_together([lambda: done.append(1), lambda: done.append(2)])
            os._exit(sum(done))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n"
