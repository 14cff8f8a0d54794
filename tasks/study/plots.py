"""The figures of reports and probes."""

import base64
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Curve = Sequence[tuple[int, float]]


def as_png(figure: Figure) -> str:
    """The figure in base 64."""
    for text in [text for legend in figure.legends for text in legend.get_texts()]:
        text.set_parse_math(False)  # Names with dollar signs stay text.
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=110)
    return base64.b64encode(stream.getvalue()).decode()


def _styles() -> Iterator[tuple[str, str, Any]]:
    """Dashes, marker and colour."""
    kinds = itertools.product((("-", "o"), ("--", "s"), (":", "^")), colormaps["tab10"](range(10)))
    return itertools.cycle((dashes, marker, colour) for (dashes, marker), colour in kinds)


def _canvas(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure((8, 3.8), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": xlabel, "ylabel": ylabel})
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _with_legend(figure: Figure, lines: Mapping[str, Any]) -> Figure:
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", frameon=False, fontsize="small")
    return figure


def learning_curves(metric: str, curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Each method's mean validation score, in a band from its worst run to its best."""
    figure, axes = _canvas("training step", f"validation {metric}")
    lines = {}
    for (method, runs), (dashes, marker, colour) in zip(curves.items(), _styles(), strict=False):
        if length := min(map(len, runs), default=0):
            points = np.array([run[:length] for run in runs])
            steps, scores = points[:, :, 0].mean(0), points[:, :, 1]
            (lines[method],) = axes.plot(steps, scores.mean(0), dashes + marker, color=colour, markersize=3)
            axes.fill_between(steps, scores.min(0), scores.max(0), color=colour, alpha=0.12, linewidth=0)
    return _with_legend(figure, lines)


def score_against_time(summary: pd.DataFrame) -> Figure:
    figure, axes = _canvas("seconds of training a run", f"test {summary['metric'].iloc[0]}")
    points = {}
    for row, (_, marker, colour) in zip(summary.itertuples(), _styles(), strict=False):
        (points[row.method],) = axes.plot(max(row.seconds, 1e-3), row.mean, marker, color=colour)
    axes.set_xscale("log")
    return _with_legend(figure, points)


def epsilon_sensitivity(metric: str, trials: Mapping[str, Sequence[tuple[float, float]]]) -> Figure:
    """Each method's (epsilon, validation score) pairs."""
    figure, axes = _canvas("epsilon", f"validation {metric}")
    points = {}
    for (method, own), (_, marker, colour) in zip(trials.items(), _styles(), strict=False):
        if own:
            (points[method],) = axes.plot(*np.array(own).T, marker, color=colour, alpha=0.7)
    axes.set_xscale("log")
    return _with_legend(figure, points)


def probe_figure(table: pd.DataFrame) -> Figure:
    """Each measure against epsilon, with a line for each solver, number of samples and number of Sinkhorn steps."""
    figure, lines = Figure((14, 7.5), layout="constrained"), {}
    groups = table.dropna(subset="epsilon").groupby(["solver", "samples", "steps"], dropna=False, sort=False)
    for axes, measure in zip(figure.subplots(2, 3).flat, table.columns[4:], strict=True):
        for ((solver, samples, steps), own), (dashes, marker, colour) in zip(groups, _styles(), strict=False):
            counts = [f"{n} {unit}" for n, unit in ((samples, "samples"), (steps, "Sinkhorn steps")) if pd.notna(n)]
            name = ", ".join([solver, *counts])
            (lines[name],) = axes.plot(own["epsilon"], own[measure], dashes + marker, color=colour, markersize=4)
        axes.set(xlabel="epsilon", title=measure.replace("_", " "), xscale="log")
        if measure not in ("zero_gradients", "unconverged"):
            axes.set_yscale("symlog", linthresh=1e-3)
            axes.set_ylim(bottom=0)
    return _with_legend(figure, lines)
