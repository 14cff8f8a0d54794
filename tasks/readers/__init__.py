"""Readers of users' files."""

from .aligned import read_aligned
from .images import ImageSet, read_image_folder
from .label_ranking import LabelRankings, read_label_ranking
from .maps import Maps, read_maps
from .sentences import SentenceFile, read_sentences
from .svmlight import Documents, read_svmlight
from .tables import read_table

__all__ = [
    "Documents",
    "ImageSet",
    "LabelRankings",
    "Maps",
    "SentenceFile",
    "read_aligned",
    "read_image_folder",
    "read_label_ranking",
    "read_maps",
    "read_sentences",
    "read_svmlight",
    "read_table",
]
