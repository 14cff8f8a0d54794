"""Print each race as a row of a Markdown table."""

import argparse
import math

import torch

from .harness import largest_error, median_seconds, peak_megabytes
from .races import RACES

_HEADINGS = [
    "Operator",
    "Size",
    "Against",
    "Ours, ms",
    "Peer, ms",
    "Times faster",
    "Our MB",
    "Peer MB",
    "Our error",
    "Peer error",
]


def _figure(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="run the races whose function's name holds this")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    print(f"| {' | '.join(_HEADINGS)} |\n|{'---|' * len(_HEADINGS)}")
    for races in (races for races in RACES if options.only in races.__name__):
        torch.manual_seed(0)
        for race in races(options.device):
            sides = race.ours, race.peer
            ours, peer = median_seconds(*(side.run for side in sides))
            cells = [race.operator, race.size, race.peer.name, *map(_figure, (1000 * ours, 1000 * peer, peer / ours))]
            cells += [f"{peak_megabytes(side.run, options.device):.0f}" for side in sides]
            cells += [f"{largest_error(side):.0e}".replace("nan", "") for side in sides]
            print(f"| {' | '.join(cells)} |", flush=True)


main()
