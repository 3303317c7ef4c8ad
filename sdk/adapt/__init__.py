"""Distil a large vision-language model into a built-in one, on footage from your own cameras."""

from typing import TYPE_CHECKING

from edgecap.adapt.options import AdaptOptions

if TYPE_CHECKING:
    from edgecap.adapt.job import Adaptation, adapt

__all__ = ["AdaptOptions", "Adaptation", "adapt"]


def __getattr__(name: str) -> object:
    """Import PyTorch only for the job itself, as `edgecap --help` reads the options on a device."""
    if name not in __all__:
        raise AttributeError(name)
    from edgecap.adapt import job

    return getattr(job, name)
