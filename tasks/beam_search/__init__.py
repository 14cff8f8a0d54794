"""Translation, trained by teacher forcing and through the beam."""

from .data import TextData
from .metrics import Bleu
from .module import Translation

__all__ = ["Bleu", "TextData", "Translation"]
