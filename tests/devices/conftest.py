"""The files here that start with `on_` run in a process of their own, on the device that DIFFOPT_DEVICE names."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch


def pytest_ignore_collect(collection_path):
    needs_a_process = collection_path.name.startswith("on_") or collection_path.name == "simulator.py"
    return needs_a_process or None


def _installed_simulator():
    name = os.environ.get("DIFFOPT_DEVICE", "")
    if not name.startswith("simulated"):
        return None
    spec = importlib.util.spec_from_file_location("simulator", Path(__file__).with_name("simulator.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.install(has_float64=name == "simulated")
    return module


# Autograd counts the devices at its first backward pass, which collecting the tests may already run.
_SIMULATOR = _installed_simulator()


@pytest.fixture
def simulation():
    """The simulator, unless the device is a real one."""
    return _SIMULATOR


@pytest.fixture
def device(simulation):
    return torch.device(os.environ["DIFFOPT_DEVICE"] if simulation is None else f"{simulation.NAME}:0")


@pytest.fixture
def simulator(simulation):
    if simulation is None:
        pytest.skip("only the simulated device counts")
    simulation.READS.clear()
    simulation.OPERATIONS.clear()
    simulation.SIZES.clear()
    return simulation
