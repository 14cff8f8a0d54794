"""The manual's samples run, its links lead somewhere, and its generated tables are current."""

import lzma
import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.core.settings import config_files as config
from diffopt.tasks.study import summarise
from diffopt.tasks.study.planning.boards import all_boards
from diffopt.tasks.study.planning.cells import Selection
from diffopt.tasks.study.planning.conditions import budgets_of
from diffopt.tasks.study.planning.plan import Study
from diffopt.tasks.study.storage.published import read_published
from PIL import Image

ROOT = Path(__file__).parents[1]
FILES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
PATHS = {path.relative_to(ROOT).as_posix().removeprefix("docs/"): path for path in FILES}
PAGES = {name: path.read_text() for name, path in PATHS.items()}
DOWNLOAD_A_MODEL = ("transformers.md", "pruning-a-transformer.md")


def samples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[name], re.DOTALL)


def commands(name):
    return [shlex.split(line)[1:] for line in "".join(samples(name, "sh")).splitlines() if line.startswith("diffopt")]


@pytest.fixture
def saved_samples(name, monkeypatch):
    """A sample whose first line is a comment with a file name is saved under that name."""
    for sample in samples(name, "(?:python|yaml)"):
        if named := re.match(r"# (\S+\.\w+)\n", sample):
            Path(named[1]).write_text(sample)
            monkeypatch.delitem(sys.modules, Path(named[1]).stem, raising=False)
    monkeypatch.syspath_prepend(Path.cwd())


@pytest.fixture
def users_files():
    """What the commands take the reader to have."""
    features = torch.randn(60, 4)
    table = pd.DataFrame(features.numpy()).add_prefix("feature_")
    table = table.join(pd.DataFrame(features.argsort().argsort().numpy() + 1).add_prefix("rank_"))
    table.to_csv("my_rankings.csv", index=False)
    table.to_excel("my_rankings.xlsx", index=False)
    table.to_csv("my_table.csv", index=False)
    load = torch.rand(12 * 24).numpy()
    prices = pd.DataFrame({"day": [hour // 24 for hour in range(12 * 24)], "load": load, "forecast": 70 - 40 * load})
    prices = prices.assign(capacity=1 + prices["day"] % 3, price=30 + 40 * load)
    prices.iloc[:-24].to_csv("prices.csv", index=False)
    prices.iloc[-24:].drop(columns="price").to_csv("tomorrow.csv", index=False)
    Path("new_images").mkdir()
    Image.new("L", (8, 8)).save("new_images/blank.png")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.commands] * (name in DOWNLOAD_A_MODEL))
        for name in PAGES
        if samples(name, "python")
    ],
)
def test_samples_run(name, saved_samples):
    """A page's samples share one namespace. It is a module, so that their classes can be pickled."""
    Path("sample.py").write_text("\n".join(samples(name, "python")))
    runpy.run_path("sample.py")


@pytest.mark.commands
@pytest.mark.parametrize("name", [name for name in PAGES if commands(name)])
def test_commands_run(name, saved_samples, users_files, request):
    if any(sign in PAGES[name] for sign in ("label-ranking --datasets", "--data.dataset", "diffopt leaderboard my_")):
        request.getfixturevalue("real_data")
    for arguments in commands(name):
        assert main(arguments) == 0, arguments
    if name == "adding-a-solver.md":
        ranks = pd.read_csv("runs/leaderboard/top-k.csv", index_col="method")["average_rank"]
        assert ranks["LaplaceTopK"] < ranks["Hard"]
        assert r"LaplaceTopK~\cite{struski2025}" in Path("runs/leaderboard/top-k.tex").read_text()
        assert summarise("runs/quickstart").set_index("method").loc["LaplaceTopK", "mean"] > 0.95
    if name == "adding-a-task.md":
        (results,) = Path("runs").glob("*/results.csv")
        assert pd.read_csv(results)["score"].min() > 0.8
    if name == "decisions.md":
        scores = pd.read_csv("runs/battery/results.csv").groupby("method")["score"].mean()
        assert scores.drop("our-forecast").max() < 0.2 < scores["our-forecast"]
        plan = pd.read_csv("predictions.csv")
        assert plan["level"].tolist() == pytest.approx(plan["decision"].cumsum().tolist(), abs=1e-4)
        assert plan["decision"].corr(pd.read_csv("tomorrow.csv")["load"]) < -0.5


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```", "", PAGES[name])):
        path = PATHS[name].parent / target if target else PATHS[name]
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_generated_tables_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import boards, headlines, performance, references, results, support

    assert support.table() in PAGES["reference/solvers.md"], "run python -m benchmarks.support"
    assert references.table() in PAGES["reference/papers.md"], "run python -m benchmarks.references"
    assert headlines.text() in PAGES["README.md"], "run python -m benchmarks.results"
    for table in performance.sections().values():
        assert table in PAGES["results/performance.md"], "run python -m benchmarks"
    for table in results.sections().values():
        assert table in PAGES["results/studies.md"], "run python -m benchmarks.results"
    for board in all_boards():
        assert boards.section(board) in PAGES["results/leaderboards.md"], "run python -m benchmarks.boards"


@pytest.mark.parametrize("study", config.bundled("studies"))
def test_a_published_budget_is_that_of_the_studys_file(study):
    plan = Study.load(study)
    budgets = {name: budget for name, (_, budget) in budgets_of(plan, Selection()).items()}
    for dataset, conditions in read_published(config.published(study))["conditions"].items():
        if dataset not in budgets:  # It was a file that --data gave.
            Path(dataset).touch()
            budgets[dataset] = budgets_of(plan, Selection(Path(dataset)))[dataset][1]
        assert conditions["budget"] == budgets[dataset], "run the study again, and publish it"


@pytest.mark.parametrize("study", config.bundled("studies"))
def test_the_published_records_give_the_published_verdicts(study):
    Path("study.json").write_bytes(lzma.decompress((ROOT / f"configs/published/{study}.json.xz").read_bytes()))
    found, published = summarise("."), pd.read_csv(ROOT / f"docs/results/summaries/{study}.csv")
    pd.testing.assert_frame_equal(found, published[found.columns], check_dtype=False)
