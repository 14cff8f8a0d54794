"""Keep a command from writing over a user's own files, as in the folder of a paper."""

from collections.abc import Iterable
from pathlib import Path

from .run_store import holds_runs
from .study_record import holds_record


def is_of_a_study(folder: Path) -> bool:
    return holds_runs(folder) or holds_record(folder)


def refuse_to_overwrite(folder: Path, names: Iterable[str]) -> None:
    """Raise if a folder that diffopt has not written to before has a file with one of these names."""
    if found := [name for name in names if (folder / name).exists()]:
        raise FileExistsError(
            f"{folder} already has {', '.join(found)}, which this command would overwrite. "
            "Choose a folder of its own for the output, such as a new subfolder."
        )
