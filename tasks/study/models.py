"""A study's trained models: `models/DATASET/METHOD/seed-N/` holds a checkpoint, its config and its log."""

import json
import re
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import pandas as pd
import torch
import yaml
from lightning import LightningModule

from diffopt.arguments import suggestion

from ..core.assembly import build_model
from ..core.checkpoints import read_checkpoint
from ..core.files import write_atomically
from ..core.migrations import FORMAT
from ..core.pickles import unpickled
from ..core.settings import files
from ..core.settings.storing import is_plain_data
from ..core.tables import write_csv
from ..core.trust import Trust, opening
from .given_objects import for_display
from .runs import Outcome, Run

_INDEX, _MARKER, _OBJECTS = "index.json", "run.txt", "config.pickle"


def file_name(name: str) -> str:
    """A user's name as that of a file. Names that had to be changed stay apart by a checksum."""
    safe = re.sub(r"[^\w.+-]+", "-", name).strip(".-")[:60]
    return safe if safe == name and safe else f"{safe}-{zlib.crc32(name.encode()):08x}".lstrip("-")


def folder_of(study: Path, run: Run) -> Path:
    name = f"fold-{run.fold}-seed-{run.seed}" if run.fold else f"seed-{run.seed}"
    return study / "models" / file_name(run.dataset) / file_name(run.method) / name


def config_as_yaml(run: Run) -> str:
    """It runs in `diffopt fit`, unless the study was given objects, for which it holds descriptions."""
    config = {"format": FORMAT} | for_display(run.runnable_config)
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def save(study: Path, run: Run, run_name: str, checkpoint: bytes, log: list[dict[str, float]]) -> None:
    """The marker comes last, so that a folder which has it is whole."""
    folder = folder_of(study, run)
    for stale in (_MARKER, _OBJECTS):
        (folder / stale).unlink(missing_ok=True)
    write_atomically(folder / "model.ckpt", checkpoint)
    write_atomically(folder / "config.yaml", config_as_yaml(run))
    write_csv(pd.DataFrame(log, columns=None if log else ["epoch", "step"]), folder / "metrics.csv")
    if not is_plain_data(run.config["model"]):
        write_atomically(folder / _OBJECTS, cloudpickle.dumps({"model": run.config["model"]}))
    write_atomically(folder / _MARKER, run_name)


def is_saved(study: Path, run: Run, run_name: str) -> bool:
    marker = folder_of(study, run) / _MARKER
    return marker.exists() and marker.read_text() == run_name


def worth_keeping(runs: Sequence[tuple[Run, Outcome]], count: int | None) -> list[Run]:
    """Each method's best runs on validation, on each data set. Release 0.1.0 stored neither that score nor a model."""
    groups: dict[tuple[str, str], list[tuple[Run, Outcome]]] = {}
    for run, outcome in runs:
        if "validation" in outcome:
            groups.setdefault((run.dataset, run.method), []).append((run, outcome))
    return [
        run
        for group in groups.values()
        for run, _ in sorted(group, key=lambda pair: -pair[0].score.merit(pair[1]["validation"]))[:count]
    ]


def keep_only(study: Path, runs: Sequence[tuple[Run, Outcome]], kept: Sequence[Run]) -> None:
    """Remove the other runs' models, and list the kept ones for `load_best`."""
    index, folders = [], {folder_of(study, run) for run in kept}
    for run, outcome in runs:
        folder = folder_of(study, run)
        if folder not in folders:
            shutil.rmtree(folder, ignore_errors=True)
        elif outcome["status"] == "ok":
            entry = {"dataset": run.dataset, "method": run.method, "folder": folder.relative_to(study).as_posix()}
            index.append(entry | {"validation": outcome["validation"], "higher_is_better": run.score.higher_is_better})
    write_atomically(study / "models" / _INDEX, json.dumps(index, indent=1))


def best_folder(study: Path, method: str | None = None, dataset: str | None = None) -> Path:
    if not (study / "study.json").exists():
        raise FileNotFoundError(f"{study} is not a study's folder")
    index = study / "models" / _INDEX
    entries: list[dict[str, Any]] = json.loads(index.read_bytes()) if index.exists() else []
    if not entries:
        raise ValueError(
            f"{study} holds no models: its runs failed, `keep` was 0, or diffopt 0.1.0 trained them, which kept none. "
            "Run the study into a new folder."
        )
    for key, wanted in (("dataset", dataset), ("method", method)):
        known = list(dict.fromkeys(entry[key] for entry in entries))
        if wanted is None and key == "dataset" and len(known) > 1:
            raise ValueError(f"{study} has several data sets. Choose a dataset from: {', '.join(known)}.")
        if wanted not in (None, *known):
            raise ValueError(f"{study} has no model for the {key} {wanted}. {suggestion(str(wanted), known)}")
        entries = [entry for entry in entries if wanted in (None, entry[key])]
    scored = [entry for entry in entries if entry["validation"] is not None]
    if not scored and len(entries) > 1:
        raise ValueError(f"{study} has no validation scores to choose by. Name a method, as by --from_method.")
    best = max(scored, key=lambda e: e["validation"] * (1 if e["higher_is_better"] else -1), default=entries[0])
    return study / str(best["folder"])


def load_best(
    study: str | Path, method: str | None = None, dataset: str | None = None, trust: Trust = ()
) -> LightningModule:
    """The model that scored best on validation in the study's last command, on the CPU and in eval mode.

    Args:
        study: The folder that `compare` wrote.
        method: Choose among this method's runs only.
        dataset: Needed if the study has several.
        trust: Outside modules that the folder may import. "__main__" lets it run a script's code that it has stored.
    """
    folder = best_folder(Path(study), method, dataset)
    checkpoint = read_checkpoint(folder / "model.ckpt")
    with opening(trust), torch.random.fork_rng(devices=[]):
        has_objects = (folder / _OBJECTS).exists()
        config = unpickled((folder / _OBJECTS).read_bytes()) if has_objects else files.read(folder / "config.yaml")
        model: LightningModule = build_model(config)
        model.on_load_checkpoint(checkpoint)
        if checkpoint["state_dict"].keys() - model.state_dict().keys():  # Some modules make their layers late.
            model.setup("predict")
            model.configure_model()
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()
