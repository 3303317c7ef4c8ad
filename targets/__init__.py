"""Boards as data, and what the machine says about itself. Standard library only."""

from edgecap.targets.catalogue import Target, known_targets, load_target
from edgecap.targets.detection import detect

__all__ = ["Target", "detect", "known_targets", "load_target"]
