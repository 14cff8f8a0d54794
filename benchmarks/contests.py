"""Where a solver wins, ties and loses against the methods that train with none, by the published verdicts."""

from typing import NamedTuple

import pandas as pd
from diffopt.tasks.study.analysis.answer import PAYS, sides
from diffopt.tasks.study.analysis.statistics import LEVEL, friedman
from diffopt.tasks.study.analysis.summary import ranks_by_dataset

from . import stored
from .pages import markdown_table


class Contest(NamedTuple):
    """A row of the overview: its title, the section that it links to, and the data set of a study."""

    title: str
    section: str
    study: str
    dataset: str


_CONTESTS = (
    Contest("Pruning to 99%", "pruning", "pruning", "99%-tuned"),
    Contest("Ten features of ISOLET", "feature-selection", "feature-selection", "isolet"),
    Contest("kNN on MNIST", "knn", "knn", "mnist"),
    Contest("kNN on CIFAR-10, pretrained", "knn", "knn-pretrained", "cifar10-sample.tar.gz"),
    Contest("Classes of MNIST", "top-k-classification", "topk-classification", "mnist"),
    Contest("Orders of MNIST numbers", "digit-sorting", "digit-sorting", "long"),
    Contest("Relevant documents", "learning-to-rank", "learning-to-rank", "mq2008"),
    Contest("Median error on bike", "quantile-regression", "quantile-regression", "bike-50"),
    Contest("Median error on bio", "quantile-regression", "quantile-regression", "bio-50"),
    Contest("Median error on bio, with outliers", "quantile-regression", "quantile-regression", "bio-outliers-50"),
    Contest("Large errors on bio", "quantile-regression", "quantile-regression", "bio-90"),
    Contest("Generated maps, from paths", "shortest-paths", "shortest-path", "generated"),
    Contest("The demo's maps", "quickstart", "quickstart-paths", "generated"),
    Contest("The demo's digits", "quickstart", "quickstart", "digits"),
    Contest("Decisions on a generated grid", "decisions", "generated-decisions", "degree-6"),
    Contest("Electricity prices, published split", "decisions", "energy-knapsack", "energy"),
    Contest("A battery, from prices", "battery", "battery", "prices"),
    Contest("A battery, from schedules", "battery", "battery", "schedules"),
    Contest("Taxi routes, from 1,000 trips", "routes", "routes", "trips-1000"),
    Contest("Taxi routes, from 10,000 trips", "routes", "routes", "trips-10000"),
    Contest("Tagging", "tagging-and-parsing", "tagging", "ud-ewt"),
    Contest("Chunking", "tagging-and-parsing", "chunking", "conll2000"),
    Contest("Parsing", "tagging-and-parsing", "parsing", "ud-ewt"),
    Contest("Word ordering, beam 10", "beams-and-attention", "word-ordering", "beam-10"),
    Contest("Tags from left to right, beam 3", "beams-and-attention", "beam-tagging", "beam-3"),
    Contest("Tags through a beam, against any model", "beams-and-attention", "beam-tagging", "any-model"),
    Contest("Translation", "beams-and-attention", "beam-search", "multi30k"),
    Contest("Top-k attention", "beams-and-attention", "topk-attention", "multi30k"),
)
_OVER_THE_KEBI_SETS = {
    "Label ranking, linear": ("projection", "pairwise-damped"),
    "Label ranking, any model": ("mlp-fenchel-young", "random-forest"),
}
_OUTCOMES = ("wins", "ties", "loses")


def _row(title: str, section: str, metric: str, ours: str, theirs: str, outcome: str, how: str) -> dict[str, str]:
    task, score = f"[{title}](#{section})", metric.replace("_", " ")
    return {"outcome": outcome, "Task": task, "Score": score, "With a solver": ours, "Without": theirs, "A solver": how}


def _judged(contest: Contest) -> dict[str, str]:
    """A side wins if every method of the other side is shown to be worse."""
    rows = stored.summary(contest.study).groupby("dataset").get_group(contest.dataset)
    ours, theirs = sides(rows.assign(named=stored.with_scores(rows)))
    how = rows["answer"].iloc[0]
    has_lost = (theirs["verdict"] == "best").any() and (ours["verdict"] == "worse").all()
    outcome = "wins" if how == PAYS else "loses" if has_lost else "ties"
    names = ours["named"].iloc[0], theirs["named"].iloc[0]
    return _row(contest.title, contest.section, rows["metric"].iloc[0], *names, outcome, how)


def _judged_by_signs(title: str, methods: tuple[str, str]) -> dict[str, str]:
    by_set = stored.summary("label-ranking")
    ranks = ranks_by_dataset(by_set[by_set["method"].isin(methods)])
    ours, theirs = ((ranks[method] == 1).sum() for method in methods)
    outcome = "ties" if friedman(ranks).p_value >= LEVEL else "wins" if ours > theirs else "loses"
    names = (f"{method} {stored.mean('label-ranking', method):.4f}" for method in methods)
    return _row(title, "label-ranking", "spearman", *names, outcome, f"{ours} sets to {theirs}")


def table() -> pd.DataFrame:
    """A row for each contest, indexed by whether a solver wins, ties or loses."""
    rows = [*map(_judged, _CONTESTS), *(_judged_by_signs(*each) for each in _OVER_THE_KEBI_SETS.items())]
    return pd.DataFrame(rows).set_index("outcome")


def text() -> str:
    contests, parts = table(), []
    for outcome in _OUTCOMES:
        own = contests[contests.index == outcome]
        shown = own if outcome == "ties" else own.drop(columns="A solver")
        parts += [
            f"## Where a solver {outcome}",
            markdown_table(shown) if len(own) else "Nowhere in these studies.",
        ]
    return "\n\n".join(parts)
