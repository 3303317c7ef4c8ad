"""Another's vision model as a frozen backbone. SigLIP's gives features that know words."""

import copy
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecap.errors import EdgecapError
from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.towers import siglip
from edgecap.towers.hub import model_file
from edgecap.towers.levels import Levels
from edgecap.towers.weights import CONFIG, WEIGHTS, Weights
from edgecap.training.hardware import current_device, frozen
from edgecap.training.networks.backbone import Backbone
from edgecap.training.networks.head import HeadConfig, ObjectHead

_PREPARATION = "preprocessor_config.json"


class FrozenTower(Backbone):
    """A model by its Hugging Face name or folder, whose pooled output is the features.

    Its weights are no part of a checkpoint, and load only when a picture's features are not cached.
    SigLIP with `levels` gives centred unit vectors, can run in int8, and can have an object head.
    """

    slow = True

    def __init__(
        self, name: str, levels: Levels | None = None, head: HeadConfig | None = None
    ) -> None:
        super().__init__()
        self.name, self.levels, self._hurried = name, levels, False
        self.set_head(head)

    @cached_property
    def picture_size(self) -> int:
        with _explained(self.name):
            if self._is_siglip:
                return siglip.picture_size(self._settings(CONFIG))
            steps = self._settings(_PREPARATION)
            size = steps.get("crop_size") or steps["size"]
            return int(min(size.values()) if isinstance(size, dict) else size)

    def set_head(self, config: HeadConfig | None) -> None:
        self.head = None
        if config:
            if self.levels is None:
                raise EdgecapError(f"{self.name} cannot have an object head; start from siglip")
            self.head = ObjectHead(config, [len(self.levels.picture_centre)] * 3, finer=1)

    def identity(self) -> bytes:
        levels = self.levels.to_bytes() if self.levels else b""
        return self.name.encode() + levels + self._weight_bytes()

    def fastest(self) -> "FrozenTower":
        twin = copy.deepcopy(self).eval().to(current_device()).requires_grad_(False)
        twin.levels, twin._hurried = self.levels, True
        return twin

    def whole(self) -> nn.Module:
        """Return the same function as a module that holds all its weights, for tracing."""
        return _Whole(self, _network(self.name, False))

    def look(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        if self._hurried and self.levels and not pixels.is_cuda:
            # The device's own graph is twice as fast as bf16, and is what the student will meet.
            session = _int8_session(self.name, self.levels)
            rows = [session.run(None, {"pixels": picture[None]}) for picture in pixels.numpy()]
            features, *maps = (torch.from_numpy(np.concatenate(x)) for x in zip(*rows, strict=True))
            return features, maps
        return self.look_with(_network(self.name, self._hurried).to(pixels.device), pixels)

    def look_with(self, network: nn.Module, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Do as `look` with the network that transformers has loaded."""
        mean, deviation = (torch.tensor(x, device=pixels.device) for x in self._standard)
        pictures = ((pixels.float() / 255 - mean) / deviation).permute(0, 3, 1, 2)
        output = network(pictures, output_hidden_states=bool(self.levels))
        features = output.pooler_output.float().flatten(1)
        if not self.levels:
            return features, ()
        features = F.normalize(features) - features.new_tensor(self.levels.picture_centre)
        states = output.hidden_states[1:]
        taps = states[siglip.early_block(len(states)) - 1], states[-1], features[:, None]
        normed = (F.layer_norm(x.float(), x.shape[2:], eps=siglip.MAP_EPSILON) for x in taps)
        return features, [x.mT.unflatten(2, (round(x.shape[1] ** 0.5), -1)) for x in normed]

    @cached_property
    def _is_siglip(self) -> bool:
        return bool(self._settings(CONFIG).get("model_type") == "siglip")

    @cached_property
    def _standard(self) -> tuple[list[float], list[float]]:
        """The mean and deviation of each colour, as shares of full brightness."""
        with _explained(self.name):
            if self._is_siglip:
                return [0.5] * 3, [0.5] * 3
            steps = self._settings(_PREPARATION)
            return steps["image_mean"], steps["image_std"]

    def _settings(self, file: str) -> Any:
        return json.loads(model_file(self.name, file).read_bytes())


class _Whole(nn.Module):
    def __init__(self, tower: FrozenTower, network: nn.Module) -> None:
        super().__init__()
        self.tower, self.network = tower, network

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        features, maps = self.tower.look_with(self.network, pixels)
        return {"features": features, **(self.tower.head.outputs(maps) if self.tower.head else {})}


def tower_weights(name: str) -> Weights:
    """Return the files of a model, downloading them if need be."""
    model_file(name, CONFIG)
    return Weights(model_file(name, WEIGHTS).parent)


@lru_cache(1)
def _int8_session(name: str, levels: Levels) -> Any:
    graph = siglip.image_graph(tower_weights(name), levels)
    return open_session(graph.model.SerializeToString(), torch.get_num_threads())


@lru_cache(1)
def _network(name: str, hurried: bool) -> nn.Module:
    from transformers import AutoModel  # takes seconds

    # It warns of token ids in SigLIP's published settings, which no picture needs.
    logging.getLogger("transformers.configuration_utils").setLevel(logging.ERROR)
    with _explained(name):
        model = AutoModel.from_pretrained(name)
    network: nn.Module = getattr(model, "vision_model", model)
    return frozen(network) if hurried else network.float().eval().requires_grad_(False)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (EdgecapError, ImportError, KeyError, OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise EdgecapError(f"cannot load the image teacher {name!r}: {cause}") from error
