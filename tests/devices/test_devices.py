"""Start the device tests, and check what needs no device."""

import importlib
import inspect
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.running import one_run, workers


def run(file, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(file)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("file", ["on_library.py", "on_tasks.py"])
@pytest.mark.parametrize("name", ["simulated", "simulated-without-float64"])
def test_on_a_simulated_device(file, name):
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot have a device that is written in Python")
    run(file, DIFFOPT_DEVICE=name)


@pytest.mark.slow
def test_triton_kernels_in_the_interpreter():
    pytest.importorskip("triton")
    run("on_triton.py", DIFFOPT_DEVICE="cpu", TRITON_INTERPRET="1")


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("real", ["fp32", "fp64"])
@pytest.mark.parametrize(
    ("name", "types", "constants"),
    [
        ("soft_topk.solve_rows", "*R *u1 *i64 *R *R i32 *R *R *i64 i32", {}),
        ("soft_topk.pull_back_rows", "*R *R *R *R i32", {}),
        *(("isotonic.pool_rows", "*R *i64 *R *i64 *fp64 *fp64 *R *i64 *i64 i32", {"KL": kl}) for kl in (False, True)),
        ("isotonic.pull_back_rows", "*R *i64 *fp64 *fp64 *R i32", {}),
        *(("decayed_sums.scan_rows", "*R *R *R i32", {"BACKWARDS": each}) for each in (False, True)),
        *(("grid.grid_rows", "*R *i64 *R *fp32 *R i32 i32", {"DIAGONAL": each}) for each in (False, True)),
    ],
)
def test_triton_kernels_compile(name, types, constants, real, capability, monkeypatch, tmp_path):
    triton = pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    module, function = name.split(".")
    kernel = getattr(importlib.import_module(f"diffopt.kernels.triton.{module}"), function)
    constants = {"BLOCK": 128} | constants
    kinds = [*types.replace("R", real).split(), *["constexpr"] * len(constants)]
    signature = dict(zip(inspect.signature(kernel.fn).parameters, kinds, strict=True))
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    # Triton makes a constant of any integer argument that is 1.
    for ones in ([], [name for name, kind in signature.items() if kind == "i32"]):
        source = triton.compiler.ASTSource(
            kernel, signature | dict.fromkeys(ones, "constexpr"), constants | dict.fromkeys(ones, 1)
        )
        assert f".target sm_{capability}" in triton.compile(source, target).asm["ptx"]


def test_triton_is_imported_only_when_used():
    program = "import sys, torch, diffopt; diffopt.topk_mask(torch.ones(3), 1); assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("count", "accelerator", "expected"),
    [(None, "auto", [[0], [1], [2]]), (5, "gpu", [[0], [1], [2], [0], [1]]), (2, "cpu", [1, 1])],
)
def test_a_local_study_shares_the_gpus(monkeypatch, count, accelerator, expected):
    class InThisProcess(SimpleNamespace):
        __eq__, __hash__ = object.__eq__, object.__hash__

        def map(self, function, jobs):
            return [one_run.assemble_run(job.run, gpu=job.gpu) for job in jobs]

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(workers, "WorkerPool", lambda _: InThisProcess(close=lambda: None))
    monkeypatch.setattr(one_run, "assemble", lambda config, defaults, callbacks: defaults["devices"])
    run = Selection(settings={"trainer.accelerator": accelerator}).cells(Study.load("quickstart"))[0].run
    with workers.start_workers(count, 1, None, 0, run.may_use_gpu) as pool:
        assert [pool.execute(one_run.Job(run)) for _ in range(pool.capacity)] == expected


def test_a_macs_one_gpu_gets_one_worker_with_all_the_cores(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(workers, "execute", lambda job: job.cores)
    with workers.start_workers(None, 1, None, 0, may_use_gpu=True) as pool:
        assert (pool.capacity, pool.execute(one_run.Job(None))) == (1, 8)
