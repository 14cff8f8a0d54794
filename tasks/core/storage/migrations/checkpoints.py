"""Upgrade checkpoints."""

from collections.abc import Callable
from typing import Any

from .configs import upgraded_config
from .splits import upgrade_data_from_1
from .versions import FORMAT, versions_to_leave

_BASELINES_OF_2 = {"shrinkage": "Stepwise", "trees": "ForestImportance", "penalty": "GroupLasso", "speed": "Concrete"}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade a checkpoint to the current format. It is changed in place, since Lightning reads it next."""
    stamp = checkpoint["diffopt"]
    for version in versions_to_leave(stamp["format"], "This checkpoint"):
        if version in _UPGRADES:
            _UPGRADES[version](checkpoint)

    # The model and the data are described as in a config, and get a config's upgrades. A task's arguments lie where
    # Lightning looks for them, and those of a user's own module in the stamp.
    holder, key = (stamp, "arguments") if "arguments" in stamp else (checkpoint, "hyper_parameters")
    model = {"class_path": stamp["task"], "init_args": holder[key]}
    config = upgraded_config({"format": stamp["format"], "model": model, "data": stamp["data"]}, "This checkpoint")
    holder[key] = config["model"]["init_args"]
    stamp |= {"format": FORMAT, "task": config["model"]["class_path"], "data": config["data"]}


def _from_1(checkpoint: dict[str, Any]) -> None:
    # The earliest files have no list of the arguments that could not be stored, and annealed only one solver. None
    # says where its training files lay, beyond what its data's settings tell.
    checkpoint["diffopt"].setdefault("lost", [])
    checkpoint["diffopt"]["files"] = {}
    annealing = checkpoint.get("callbacks", {}).get("AnnealEpsilon")
    if annealing and isinstance(annealing["first"], float):
        annealing["first"] = [annealing["first"]]
    upgrade_data_from_1(checkpoint)


def _from_2(checkpoint: dict[str, Any]) -> None:
    # A baseline of feature selection was stored without its class, which one of its settings gives away.
    arguments = checkpoint.get("hyper_parameters", {})
    is_selection = str(checkpoint["diffopt"]["task"]).endswith(".FeatureSelection")
    if is_selection and isinstance(baseline := arguments.get("baseline"), dict):
        for setting in _BASELINES_OF_2.keys() & baseline.keys():
            arguments["baseline"] = {"class_path": _BASELINES_OF_2[setting], "init_args": baseline}


_UPGRADES: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_1, 2: _from_2}
