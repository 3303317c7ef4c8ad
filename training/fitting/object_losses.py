"""What an object head's cells are taught, given boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgecap.runtime.model.subjects import labels_of
from edgecap.training.data.tables import Marked

_FOCUS = 1.5  # the focal loss's exponent (Lin et al., arXiv 1708.02002)
_OUTSIDE = -1e4  # a logit that is never a picture's best


@dataclass(frozen=True)
class Boxes:
    """A batch's objects, padded to the most in one picture."""

    corners: Tensor  # (batch, most, 4)
    kinds: Tensor  # (batch, most, labels), 0 or 1
    sure: Tensor  # (batch, most), 0 or 1

    @classmethod
    def of(cls, pictures: Sequence[Sequence[Marked]], labels: Sequence[str]) -> "Boxes":
        shape = len(pictures), max(1, *map(len, pictures))
        corners, sure = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32)
        kinds = np.zeros((*shape, len(labels)), np.float32)
        for row, objects in enumerate(pictures):
            for place, each in enumerate(objects):
                if own := [labels.index(k) for k in labels_of(each.label) if k in labels]:
                    corners[row, place], sure[row, place] = each.box, not each.unsure
                    kinds[row, place, own] = 1
        return cls(*map(torch.from_numpy, (corners, kinds, sure)))

    def to(self, device: torch.device) -> "Boxes":
        return Boxes(self.corners.to(device), self.kinds.to(device), self.sure.to(device))

    def presence(self) -> tuple[Tensor, Tensor]:
        """Return whether each picture has each label, and whether that is known."""
        present = (self.kinds * self.sure[..., None]).amax(dim=1) > 0
        return present, present | (self.kinds.amax(dim=1) == 0)


def object_losses(
    logits: Tensor, reaches: Tensor, boxes: Boxes, taught: Tensor
) -> dict[str, Tensor]:
    """Return the losses of a head's outputs, for the labels where `taught` (labels,) is true.

    A cell is positive in the middle half of a box and ignored in the rest of it. Each picture's
    best cell is also taught whether the label is there at all, which is what a caption claims.
    """
    batch, rows, columns, _ = logits.shape
    boxes, taught = boxes.to(logits.device), taught.to(logits.device)
    logits, reaches = logits.float().flatten(1, 2), reaches.float().flatten(1, 2)
    steps = logits.new_tensor([1 / columns, 1 / rows])
    grid = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).to(steps)
    cells = (grid + 0.5) * steps  # (cells, 2), x then y
    low, high = boxes.corners[:, :, None].split(2, dim=3)  # (batch, most, 1, 2)
    distances, sides = (cells - (low + high) / 2).abs(), high - low
    near = (distances <= torch.maximum(sides / 2, steps)).all(dim=3).float()  # (batch, most, cells)
    middle = (distances <= torch.maximum(sides / 4, steps / 2)).all(dim=3) * boxes.sure[..., None]

    # A large subject has many cells, but a small one is no less there.
    shares = middle / middle.sum(dim=2, keepdim=True).clamp(min=1).sqrt()
    positive = (shares.transpose(1, 2) @ boxes.kinds).clamp(max=1)  # (batch, cells, labels)
    negative = near.transpose(1, 2) @ boxes.kinds == 0
    chances = logits.sigmoid()
    cell_losses = positive * (1 - chances) ** _FOCUS * F.softplus(-logits)
    cell_losses = cell_losses + negative * chances**_FOCUS * F.softplus(logits)

    present, known = boxes.presence()
    best = logits.masked_fill(present[:, None] & negative, _OUTSIDE).amax(dim=1)
    picture_losses = F.binary_cross_entropy_with_logits(best, present.float(), reduction="none")

    # Any cell near a subject may fire, so each learns the box of the smallest that it is near.
    areas = sides.prod(dim=3) / (near * boxes.sure[..., None]).clamp(min=1e-9) - middle
    owners = areas.masked_fill(boxes.sure[..., None] == 0, torch.inf).argmin(dim=1)
    weights = (shares + near * boxes.sure[..., None] / 20).gather(1, owners[:, None])[:, 0]
    wanted = boxes.corners.gather(1, owners[..., None].expand(-1, -1, 4))
    lengths = reaches.clamp(max=1).exp()
    found = torch.cat([cells - lengths[..., :2], cells + lengths[..., 2:]], dim=2)
    return {
        "cells": 0.5 * (cell_losses * taught).sum() / batch,
        "pictures": (picture_losses * known * taught).sum() / batch,
        "boxes": 2 * (weights * _box_loss(found, wanted)).sum() / weights.sum().clamp(min=1),
    }


def _box_loss(found: Tensor, wanted: Tensor) -> Tensor:
    """Return 1 less the generalised overlap (Rezatofighi et al., arXiv 1902.09630)."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high[..., 2:] - low[..., :2]).clamp(min=0).unbind(-1)
        return width * height

    larger, smaller = torch.maximum(found, wanted), torch.minimum(found, wanted)
    shared, hull = area(larger, smaller), area(smaller, larger)
    union = area(found, found) + area(wanted, wanted) - shared
    return 2 - shared / (union + 1e-9) - union / (hull + 1e-9)
