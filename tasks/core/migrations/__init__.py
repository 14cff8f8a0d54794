"""All that knows of older stored formats. Whatever is read passes through here, so the rest sees only today's.

Configs, checkpoints and study folders share one version, `FORMAT`. When a format changes, raise it, and give each kind
of file a function in its `_UPGRADES` that takes it from the version before. When a class moves, add it to
`RENAMED_CLASSES`.
"""

from .checkpoints import upgrade_checkpoint
from .classes import RENAMED_CLASSES
from .configs import upgraded_config
from .studies import EarlierRuns, upgraded_study
from .versions import FORMAT

__all__ = ["FORMAT", "RENAMED_CLASSES", "EarlierRuns", "upgrade_checkpoint", "upgraded_config", "upgraded_study"]
