"""Readers of users' files."""

from .images import ImageSet, read_image_folder
from .label_ranking import LabelRankings, read_label_ranking

__all__ = ["ImageSet", "LabelRankings", "read_image_folder", "read_label_ranking"]
