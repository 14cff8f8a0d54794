"""Put a study's summary into words."""

import math

import pandas as pd

from .answer import NO_PLAIN_METHOD, NOT_NEEDED, PAYS, UNDECIDED, sides
from .statistics import LEVEL, friedman
from .summary import across_datasets, ranks_by_dataset

_ANSWERS = {
    PAYS: "A solver pays",
    NOT_NEEDED: "No solver is needed",
    UNDECIDED: "It is undecided whether a solver pays",
    NO_PLAIN_METHOD: "No plain method was given",
}
_NOT_IN_A_TERMINAL = ["behind_low", "behind_high", "seeds_to_decide", "test_size", "margin", "privileged", "answer"]


def answer(summary: pd.DataFrame) -> str:
    """Say whether a solver pays. For one data set the evidence follows, and several are listed by their answers."""
    by_answer = summary.groupby("answer", sort=False)["dataset"].unique()
    if summary["dataset"].nunique() == 1 or [*by_answer.index] == [NO_PLAIN_METHOD]:
        return f"{_ANSWERS[by_answer.index[0]]}. {_evidence(summary)}"
    return " ".join(f"{words} on {', '.join(by_answer[key])}." for key, words in _ANSWERS.items() if key in by_answer)


def _evidence(rows: pd.DataFrame) -> str:
    solvers, plain = sides(rows)
    if plain.empty:
        return "To learn whether a solver pays, list methods that train with none under `plain`."
    for side, name in ((solvers, "method with a solver"), (plain, "plain method")):
        if not side["runs"].any():
            return f"No {name} was tested."
    ours, theirs = (side[side["runs"] > 0].iloc[0] for side in (solvers, plain))
    text = (
        f"The best {ours['metric']} with a solver is {ours['mean']:.4g}, by {ours['method']}, "
        f"and without one {theirs['mean']:.4g}, by {theirs['method']}."
    )
    if ours["answer"] == PAYS:
        return f"{text} The lead is {theirs['behind_low']:.2g} to {theirs['behind_high']:.2g}, with 95% confidence."
    if ours["answer"] == NOT_NEEDED:
        return f"{text} No tested solver gains more than {ours['margin']:.2g}, with 95% confidence."
    failed = plain.loc[plain["failed"] > 0, "method"]
    return f"{text} Runs of {', '.join(failed)} failed." if len(failed) else text


def verdicts(summary: pd.DataFrame) -> list[str]:
    """Return a few sentences for each data set."""
    return [_verdict(str(dataset), rows) for dataset, rows in summary.groupby("dataset", sort=False)]


def _verdict(dataset: str, rows: pd.DataFrame) -> str:
    best = rows.iloc[0]
    if best["verdict"] == "failed":
        return f"{dataset}: every run failed."
    among = " of the methods whose runs all ended" if best["failed"] == 0 < rows["failed"].max() else ""
    among = " of the methods that are given the same" if (rows["verdict"] == "privileged").any() else among
    sentences = [f"{dataset}: {best['method']} has the best mean {best['metric']}{among}, {best['mean']:.4g}."]
    for verdict, wording in (
        ("worse", "It is better than {}."),
        ("equal", f"It is equal, within {best['margin']:.2g}, to {{}}."),
        ("privileged", "Given more than the others, and so not recommended: {}."),
        ("unreliable", "Unreliable, as some runs failed: {}."),
    ):
        names = rows.loc[rows["verdict"] == verdict, "method"]
        sentences += [wording.format(", ".join(names))] if len(names) else []
    undecided: dict[str, list[str]] = {}
    for row in rows[rows["verdict"] == "undecided"].itertuples():
        undecided.setdefault(what_would_decide(row), []).append(row.method)
    groups = [f"{', '.join(names)} ({remedy})" for remedy, names in undecided.items()]
    sentences += [f"Undecided against {'; '.join(groups)}."] if groups else []
    if rows["runs"].max() == 1 and rows["p_value"].notna().any():
        sentences.append("With one seed, this holds for these trained models only.")
    return " ".join(sentences)


def what_would_decide(row: "pd.Series") -> str:
    if math.isnan(row.p_value):
        return "the test set's noise could not be measured"
    if math.isinf(row.seeds_to_decide):
        return "seeds would not decide: it takes more data, or a wider margin"
    return f"setting seeds to about {row.seeds_to_decide:.0f} would decide"


def headline(summary: pd.DataFrame) -> str | None:
    """Return a sentence on what holds over all data sets, or None if there is only one."""
    ranks = ranks_by_dataset(summary)
    test = friedman(ranks)
    if math.isnan(test.p_value):
        return None
    name = "sign test" if ranks.shape[1] == 2 else "Friedman's test"
    if test.p_value >= LEVEL:
        return (
            f"Over {len(ranks)} data sets, no method is shown to rank above another ({name}, p = {test.p_value:.2g})."
        )
    average = ranks.mean().sort_values()
    is_behind = (average - average.iloc[0] > test.critical_difference) | (len(average) == 2)
    behind = [method for method in average.index[1:] if is_behind[method]]
    return (
        f"Over {len(ranks)} data sets the methods differ ({name}, p = {test.p_value:.2g}). {average.index[0]} has the "
        f"best average rank, {average.iloc[0]:.2f}, and is ahead of {', '.join(behind) or 'no single method'} by more "
        f"than the critical difference, {test.critical_difference:.2f}."
    )


def as_text(summary: pd.DataFrame) -> str:
    """Format the summary for a terminal, with the answer first."""
    table = summary.assign(plain=summary["plain"].map({True: "yes", False: ""}))
    tables = [table.drop(columns=[*_NOT_IN_A_TERMINAL, "recommended", *["plain"] * (not summary["plain"].any())])]
    overall = headline(summary)
    tables += [across_datasets(summary)] if overall else []
    shown = [
        table.to_string(index=False, na_rep="-", float_format="{:.4f}".format, formatters={"seconds": "{:.1f}".format})
        for table in tables
    ]
    return "\n\n".join([answer(summary), *shown, "\n".join([*verdicts(summary), *filter(None, [overall])])])
