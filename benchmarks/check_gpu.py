"""Check diffopt on this machine's GPU, and print a summary to send to its maintainers."""

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import torch

import diffopt

from .pages import markdown_lines
from .tables import peers

_TESTS = Path(__file__).parents[1] / "tests" / "devices"
_RACES = ("everyday_calls", "attention", "lap_sum", "twins")


def _run_tests(file: str, device: torch.device) -> tuple[bool, list[str]]:
    """Whether they passed, and the lines that say so or name the failures. Their full output is shown meanwhile."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(_TESTS / file)]
    with subprocess.Popen(
        command, env=os.environ | {"DIFFOPT_DEVICE": str(device)}, stdout=subprocess.PIPE, text=True
    ) as run:
        lines = []
        for line in run.stdout or ():
            print(line, end="", flush=True)
            lines.append(line.strip())
    return run.returncode == 0, [f"{file}: {lines[-1]}", *(line for line in lines if re.match("FAILED|ERROR", line))]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.check_gpu", description=__doc__)
    parser.add_argument("--device", type=torch.device, default=torch.accelerator.current_accelerator(True))
    device = parser.parse_args().device
    if device is None:
        parser.error(f"torch {torch.__version__} finds no GPU here")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.processor()
    summary = [f"diffopt {diffopt.__version__}, torch {torch.__version__}, {platform.platform()}, {device} ({name})"]
    has_triton = find_spec("triton") is not None and (device.type == "cuda" or "TRITON_INTERPRET" in os.environ)
    outcomes = [_run_tests(file, device) for file in ["on_library.py", "on_tasks.py", *["on_triton.py"] * has_triton]]
    summary += [line for _, lines in outcomes for line in lines]
    rows = []
    for races in (*_RACES, *["triton_kernels"] * has_triton):
        try:
            rows += peers(device, races)
        except Exception as error:  # The rest of the summary is still worth having.
            outcomes.append((False, []))
            summary.append(f"FAILED the benchmark {races}: {error!r}")
    print("\n--- Summary ---", *summary, "", *markdown_lines(rows), sep="\n")
    return int(not all(passed for passed, _ in outcomes))


if __name__ == "__main__":
    sys.exit(main())
