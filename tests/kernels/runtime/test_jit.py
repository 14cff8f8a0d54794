"""Compiling loops, and their cache."""

import errno
import runpy
from pathlib import Path

import numba.core.caching
import numpy as np


def test_a_loop_runs_when_its_cache_cannot_be_written(monkeypatch):
    def full_disk(*arguments):
        attempts.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    attempts = []
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", full_disk)
    Path("loops.py").write_text(
        "from diffopt.kernels import jit\n"
        "@jit\ndef first(values): return values[0]\n"
        "@jit\ndef twice(values): return 2 * first(values)\n"
    )
    assert runpy.run_path("loops.py")["twice"](np.array([3.0])) == 6
    assert len(attempts) == 2
