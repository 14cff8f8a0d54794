"""The report's figures."""

import base64
import io
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.text import Text

Curve = Sequence[tuple[int, float]]


def as_png(figure: Figure) -> str:
    """The figure in base 64."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # Names with dollar signs stay text.
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return base64.b64encode(stream.getvalue()).decode()


def learning_curves(metric: str, curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Each method's mean validation score, in a band from its worst run to its best."""
    figure = Figure((8, 3.8), layout="constrained")
    axes, lines = figure.subplots(), {}
    styles = itertools.cycle(itertools.product(("-", "--", ":"), colormaps["tab10"](range(10))))
    for (method, runs), (dashes, colour) in zip(curves.items(), styles, strict=False):
        if length := min(map(len, runs), default=0):
            points = np.array([run[:length] for run in runs])
            steps, scores = points[:, :, 0].mean(0), points[:, :, 1]
            (lines[method],) = axes.plot(steps, scores.mean(0), dashes, color=colour, marker=".")
            axes.fill_between(steps, scores.min(0), scores.max(0), color=colour, alpha=0.12, linewidth=0)
    axes.set(xlabel="training step", ylabel=f"validation {metric}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", frameon=False, fontsize="small")
    return figure
