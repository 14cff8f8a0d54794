"""Regression tables: four from the UCI repository, or a user's."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd
import torch

from diffopt.arguments import one_of

from ..core.data import Batch, Schema, Splits, TaskData, scaling
from ..core.sources import Source, fetch
from ..readers.columns import column_named, encode, numbers, with_numbers
from ..readers.tables import read_table

_SITE = "https://raw.githubusercontent.com/yromano/cqr/73267abb7ed7d3c6dad6ab4449154db7ec306535/datasets"
_FILES = {
    "concrete": ("Concrete_Data.csv", "e195fcfc85ac7da75bf58f38b6254162"),
    "bio": ("CASP.csv", "902af3a7adf99a2c5dc93dbf17d86f75"),
    "bike": ("bike_train.csv", "2219249bc86a065cdadae737a7e3033d"),
    "communities": ("communities.data", "ce564679a46f4313b9e8d17e1dad0ceb"),
}


@lru_cache(maxsize=4)
def _public_table(name: str) -> pd.DataFrame:
    """With the target last, and without columns that are no features or that give the target away."""
    file, checksum = _FILES[one_of("dataset", name, _FILES)]
    table = read_table(fetch(Source(f"regression/{file}", f"{_SITE}/{file}", f"md5:{checksum}")))
    if name == "bio":
        return table.iloc[:, ::-1]
    if name == "bike":
        time = pd.to_datetime(table["datetime"]).dt
        calendar = pd.DataFrame(
            {"year": time.year, "month": time.month, "weekday": time.day_name(), "hour": time.strftime("%Hh")}
        )
        return calendar.join(table.drop(columns=["datetime", "casual", "registered"]))
    return table.iloc[:, 5:] if name == "communities" else table


@dataclass(eq=False, kw_only=True)
class RegressionData(TaskData):
    """Batches are (features, targets).

    Args:
        dataset: "concrete", "bio", "bike" or "communities".
        file: A table. Text columns become one-hot, and missing numbers the training rows' mean.
        target: The column to predict. By default the last.
        header: Whether the first row holds names. By default it does unless it is numeric.
    """

    dataset: str = "concrete"
    batch_size: int = 256
    target: str | None = None
    header: bool | None = None

    def load(self) -> Splits:
        origin = self.file or self.dataset
        table = _public_table(self.dataset) if self.file is None else read_table(self.file, self.header)
        wanted = self.target or (self.stored_schema and self.stored_schema["target"]["name"])
        name = column_named(table, wanted, origin) if wanted else table.columns[-1]
        targets = torch.tensor(numbers(table[name], origin, missing_allowed=False), dtype=torch.float32)
        self.assumed, self.preview = [*table.attrs.get("assumed", ()), f"the target is {name} (data.target)"], table
        splits = self.split_table(with_numbers(table.drop(columns=name), origin), targets)
        splits.schema["target"] = {"name": name, **scaling(splits.train[1])}
        return splits

    def load_inputs(self, path: Path, schema: Schema) -> Batch:
        return (encode(read_table(path, self.header), schema["columns"], path),)
