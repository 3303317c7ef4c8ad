"""An object head: a small branch on three of a trunk's maps, with a verdict for each cell."""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from edgecap.training.networks.layers import conv_bn
from edgecap.training.settings import SettingsTable

Label = Annotated[str, Field(min_length=1)]

_PRIOR_LOGIT = -5.0  # few cells hold anything
_PRIOR_REACH = 0.1  # of the picture


class HeadConfig(SettingsTable):
    """The shape of an object head."""

    labels: tuple[Label, ...] = ()
    width: PositiveInt = 96
    blocks: PositiveInt = 2


class ObjectHead(nn.Module):
    """Maps at strides 8, 16 and 32, to logits and boxes at stride 16, as `ObjectFinder` reads.

    It keeps to operators that are fast in int8 on both engines.
    """

    scores: nn.Module
    boxes: nn.Module
    slopes: Tensor  # with `intercepts`, they calibrate each label's logits
    intercepts: Tensor
    cutoffs: Tensor  # the calibrated scores from which a label counts as seen

    def __init__(self, config: HeadConfig, channels: Sequence[int], finer: int = 2) -> None:
        """`finer` is how many of the first map's cells lie along one of the second's."""
        super().__init__()
        self.config = config
        width, count = config.width, len(config.labels)
        half, inner = math.ceil(width / 2), 3 * width
        self.fine = nn.Sequential(
            conv_bn(channels[0], half, 1), nn.ReLU(), conv_bn(half, width, 3, finer)
        )
        self.middle = conv_bn(channels[1], width, 1)
        self.coarse = conv_bn(channels[2], width, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                conv_bn(width, inner, 1),
                nn.ReLU(),
                conv_bn(inner, inner, 5, groups=inner),
                nn.ReLU(),
                conv_bn(inner, width, 1, gain=0.3),
            )
            for _ in range(config.blocks)
        )
        self.neck = nn.Sequential(conv_bn(width, 2 * width, 1), nn.ReLU())
        self.scores, self.boxes = nn.Conv2d(2 * width, count, 1), nn.Conv2d(2 * width, 4, 1)
        for layer, start in ((self.scores, _PRIOR_LOGIT), (self.boxes, math.log(_PRIOR_REACH))):
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, start)
        self.register_buffer("slopes", torch.ones(count))
        self.register_buffer("intercepts", torch.zeros(count))
        self.register_buffer("cutoffs", torch.full((count,), 0.5))

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return uncalibrated logits (batch, rows, columns, labels) and reaches (..., 4)."""
        fine, middle, coarse = maps
        x = self.middle(middle) + self.fine(fine)
        x = x + F.interpolate(self.coarse(coarse), middle.shape[2:])
        for block in self.blocks:
            x = x + block(x)
        x = self.neck(x)
        return self.scores(x).permute(0, 2, 3, 1), self.boxes(x).permute(0, 2, 3, 1)

    def calibrated(self, logits: Tensor) -> Tensor:
        return logits.float() * self.slopes + self.intercepts

    def outputs(self, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the head's part of a backbone's outputs."""
        logits, reaches = self(maps)
        return {"scores": self.calibrated(logits), "boxes": reaches}
