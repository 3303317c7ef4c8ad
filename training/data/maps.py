"""The maps that a frozen backbone gives an object head."""

import copy
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgecap.runtime.arrays import Pixels
from edgecap.training.data.batches import pixel_batch
from edgecap.training.data.cache import ArrayCache
from edgecap.training.hardware import autocast, current_device
from edgecap.training.networks.backbone import Backbone

_TRUNK_BATCH = 8  # more would spill its maps from the processor's cache


class MapReader:
    """Given a `cache_folder`, it computes each picture's maps once: 0.6 MB with SigLIP."""

    def __init__(self, backbone: Backbone, cache_folder: Path | None) -> None:
        self._backbone, self._cache = backbone, None
        if cache_folder:
            bare = copy.deepcopy(backbone)
            bare.set_head(None)
            identity = hashlib.sha256(bare.identity()).hexdigest()[:16]
            self._cache = ArrayCache(cache_folder, f"maps-{identity}")
            black = np.zeros((backbone.picture_size, backbone.picture_size, 3), np.uint8)
            self._shapes = [each.permute(0, 2, 3, 1).shape[1:] for each in self._compute([black])]

    def prepare(self, pictures: Sequence[Pixels]) -> None:
        """Put into the cache whichever of these it lacks."""
        assert self._cache
        if missing := [p for p in pictures if p.tobytes() not in self._cache]:
            maps = [each.permute(0, 2, 3, 1).flatten(1) for each in self._compute(missing)]
            for picture, row in zip(missing, torch.cat(maps, 1).half().cpu(), strict=True):
                self._cache.put(picture.tobytes(), row.numpy())

    def __call__(self, pictures: Sequence[Pixels]) -> list[Tensor]:
        """Return the three maps, each (pictures, channels, rows, columns)."""
        if not self._cache:
            return self._compute(pictures)
        rows = [self._cache.get(picture.tobytes()) for picture in pictures]
        if any(row is None for row in rows):
            self.prepare(pictures)
            return self(pictures)
        table = torch.from_numpy(np.array(rows)).to(current_device())
        kind = table.device.type
        table = table.to(
            torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        )
        parts = table.split([shape.numel() for shape in self._shapes], dim=1)
        return [
            part.unflatten(1, shape).permute(0, 3, 1, 2)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]

    def _compute(self, pictures: Sequence[Pixels]) -> list[Tensor]:
        with torch.no_grad(), autocast():
            batches = pixel_batch(pictures).split(_TRUNK_BATCH)
            parts = [self._backbone.look(batch)[1] for batch in batches]
        return [torch.cat(maps) for maps in zip(*parts, strict=True)]
