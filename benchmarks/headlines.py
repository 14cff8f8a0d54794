"""The README's headline figures, read from the published studies and from the measurements in docs/performance/."""

from . import performance, published
from .pages import DOCS, replace_section
from .stored import mean

_TEMPLATE = """\
- **Speed.** `EntropicOT` ranks are {ott} times faster than OTT's, an epoch of SPO+ on a knapsack {pyepo} times faster
  than PyEPO's, and the CRF loss {crf} times faster than pytorch-crf's.
- **Label ranking.** A linear model through `Projection` has a Spearman of {projection:.3f} on the 21 KEBI sets, and
  {their_projection:.3f} in its paper. A random forest with no solver has {forest:.3f}.
- **Sorting.** A network trained through `NeuralSort` puts five four-digit MNIST numbers in order {neuralsort:.1%} of
  the time. The paper's network, which also reads each number whole, has {their_neuralsort:.1%}.
- **Paths.** From paths alone, Fenchel-Young training finds an optimal one on {paths:.1%} of generated maps. With no
  solver it is {paths_without:.1%}.
- **Decisions.** On a generated grid, SPO+ has a regret of {grid_spo:.1%} and regression {grid_regression:.1%}. On real
  electricity prices they have {energy_spo:.1%} and {energy_regression:.1%}.
- **Beams.** Training through a beam of 10 takes word ordering from {order_forced:.1f} to {order_beam:.1f} BLEU.
  A beam of 3 takes a left-to-right tagger from {tags_forced:.1%} to {tags_beam:.1%}.
  Translation gains nothing, with {bleu_beam:.1f} BLEU against {bleu_forced:.1f}."""


def _times_faster(operator: str, peer: str) -> str:
    rows = performance.measured("peers")
    ratios = rows["Times faster"][rows["Operator"].str.startswith(operator) & rows["Against"].str.startswith(peer)]
    return " to ".join(dict.fromkeys(f"{ratio:.0f}" for ratio in (min(ratios), max(ratios))))


def text() -> str:
    figures = {
        "ott": _times_faster("`EntropicOT`", "OTT"),
        "pyepo": _times_faster("An epoch of SPO+ on `Knapsack`", "PyEPO"),
        "crf": _times_faster("CRF loss", "pytorch-crf"),
        "projection": mean("label-ranking", "projection"),
        "their_projection": published.LABEL_RANKING["projection"].mean(),
        "forest": mean("label-ranking", "random-forest"),
        "neuralsort": mean("digit-sorting", "neuralsort"),
        "their_neuralsort": published.SCORES["digit-sorting", "mnist"]["NeuralSort, Grover et al."],
        "paths": mean("shortest-path", "fenchel-young"),
        "paths_without": mean("shortest-path", "no-solver"),
        "grid_spo": mean("generated-decisions", "spo-plus", "degree-6"),
        "grid_regression": mean("generated-decisions", "regression", "degree-6"),
        "energy_spo": mean("energy-knapsack", "spo-plus"),
        "energy_regression": mean("energy-knapsack", "regression"),
        "order_forced": mean("word-ordering", "teacher-forcing", "beam-10"),
        "order_beam": mean("word-ordering", "likelihood-hard", "beam-10"),
        "tags_forced": mean("beam-tagging", "teacher-forcing"),
        "tags_beam": mean("beam-tagging", "likelihood-hard"),
        "bleu_forced": mean("beam-search", "teacher-forcing"),
        "bleu_beam": mean("beam-search", "beam-likelihood"),
    }
    return _TEMPLATE.format_map(figures)


def write() -> None:
    replace_section(DOCS.parent / "README.md", "headlines", text())
