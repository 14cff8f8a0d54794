"""What the tests of several tasks do alike."""

from pathlib import Path

import pandas as pd
from diffopt.tasks.cli import main


def fit(*flags):
    """Trains by the command, and gives the checkpoint's path."""
    assert main(["fit", *flags]) == 0
    return str(max(Path().rglob("last.ckpt"), key=lambda path: path.stat().st_mtime_ns))


def fit_and_predict(task, *flags, inputs=None):
    checkpoint = fit(f"--config={task}", *flags)
    assert main(["predict", checkpoint, *([f"--data.file={inputs}"] if inputs else [])]) == 0
    return pd.read_csv("predictions.csv")


def computed(metric, *tensors):
    metric.update(*tensors)
    return {name: value.item() for name, value in metric.compute().items()}
