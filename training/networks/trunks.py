"""A backbone of our own: a convolutional trunk, a projection, and perhaps an object head."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from edgecap.training.hardware import channels_last, current_device, frozen
from edgecap.training.networks.backbone import Backbone
from edgecap.training.networks.head import HeadConfig, ObjectHead
from edgecap.training.networks.layers import fold_batch_norms
from edgecap.training.networks.mobilenet import MobileNetV3
from edgecap.training.networks.shufflenet import ShuffleNet
from edgecap.training.settings import SettingsTable

TRUNK_STRIDE = 32


class BackboneConfig(SettingsTable):
    """The shape of a backbone."""

    trunk: Literal["shufflenet", "mobilenet"] = "shufflenet"
    groups: Literal[1, 2, 3, 4, 8] = 3  # ShuffleNet only
    multiplier: PositiveFloat = 1.0  # ShuffleNet only
    pooling: Literal["average", "depthwise"] = "average"  # depthwise fixes the picture size
    picture_size: PositiveInt = 160
    feature_width: PositiveInt = 768
    head: HeadConfig | None = None  # which the `objects` mode sets


class TrunkBackbone(Backbone):
    """The trunk is shared by the features and the objects."""

    mean: Tensor
    scale: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.trunk = (
            ShuffleNet(config.groups, config.multiplier)
            if config.trunk == "shufflenet"
            else MobileNetV3()
        )
        channels = self.trunk.channels
        self.pool: nn.Module = nn.AdaptiveAvgPool2d(1)
        if config.pooling == "depthwise":
            side = math.ceil(config.picture_size / TRUNK_STRIDE)
            self.pool = nn.Conv2d(channels, channels, side, groups=channels, bias=False)
            nn.init.constant_(self.pool.weight, 1 / side**2)
        self.projection = nn.Linear(channels, config.feature_width)
        self.register_buffer("mean", 255 * torch.tensor(self.trunk.mean), persistent=False)
        scale = 1 / (255 * torch.tensor(self.trunk.deviation))
        self.register_buffer("scale", scale, persistent=False)
        self.set_head(config.head)

    @property
    def picture_size(self) -> int:
        return self.config.picture_size

    def identity(self) -> bytes:
        return self.config.model_dump_json().encode() + self._weight_bytes()

    def fastest(self) -> "TrunkBackbone":
        folded = copy.deepcopy(self).eval()
        fold_batch_norms(folded)
        frozen(folded.trunk)
        return channels_last(folded).to(current_device()).requires_grad_(False)

    def set_head(self, config: HeadConfig | None) -> None:
        self.config = self.config.model_copy(update={"head": config})
        self.head = ObjectHead(config, list(self.trunk.taps.values())) if config else None

    def trunk_layers(self) -> nn.Sequential:
        """Return the trunk's layers in a container that can be sliced."""
        return nn.Sequential(*self.trunk)

    def standardise(self, pixels: Tensor) -> Tensor:
        """Return the trunk's input, (batch, 3, size, size)."""
        return ((pixels.float() - self.mean) * self.scale).permute(0, 3, 1, 2)

    def forward_maps(self, pixels: Tensor) -> list[Tensor]:
        """Return the trunk's maps (batch, channels, size / stride, ...) at strides 8, 16 and 32."""
        return tapped(self.trunk, self.standardise(pixels), list(self.trunk.taps))

    def project(self, last_map: Tensor) -> Tensor:
        """Return features (batch, feature_width)."""
        features: Tensor = self.projection(self.pool(last_map).flatten(1))
        return features

    def look(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        maps = self.forward_maps(pixels)
        return self.project(maps[-1]), maps


def tapped(layers: Iterable[nn.Module], x: Tensor, taps: Sequence[int]) -> list[Tensor]:
    """Run layers in turn, and return the outputs of those whose numbers are in `taps`."""
    maps = []
    for number, layer in enumerate(layers):
        x = layer(x)
        if number in taps:
            maps.append(x)
    return maps
