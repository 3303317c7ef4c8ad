"""A checkpoint on disk: a folder with settings in JSON and weights in safetensors."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from edgecap.builtin import StrPath, locate
from edgecap.errors import EdgecapError
from edgecap.runtime.files import staged
from edgecap.runtime.model.grounding import CUE_WORDS
from edgecap.runtime.model.lexicon import LEXICON, Lexicon
from edgecap.runtime.model.pipeline import BEAM_WIDTH, Pipeline
from edgecap.runtime.model.spec import ModelSpec, SceneDistances
from edgecap.runtime.model.vocabulary import Vocabulary
from edgecap.towers.levels import LEVELS, Levels
from edgecap.training.networks.backbone import Backbone
from edgecap.training.networks.graphs import TorchEngine
from edgecap.training.networks.head import HeadConfig
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.networks.trunks import BackboneConfig, TrunkBackbone
from edgecap.training.networks.univl import CaptionNet, NetConfig
from edgecap.training.settings import CHECKPOINT_SETTINGS, SettingsTable, explain

FORMAT_VERSION = 2
SETTINGS = CHECKPOINT_SETTINGS
WEIGHTS = "weights.safetensors"


class _Stored(SettingsTable):
    format_version: int
    backbone: BackboneConfig | None
    image_teacher: str | None
    tower_head: HeadConfig | None = None
    net: NetConfig | None
    confidence: tuple[float, float]
    scenes: SceneDistances
    vocabulary: tuple[str, ...]


@dataclass
class Checkpoint:
    """A captioner, a backbone, or both."""

    net: CaptionNet | None = None
    backbone: Backbone | None = None
    confidence: tuple[float, float] = (1.0, 0.0)  # slope and intercept; see ModelSpec
    scenes: SceneDistances = field(default_factory=SceneDistances)
    lexicon: Lexicon | None = None

    def captioner(self) -> CaptionNet:
        """Return the captioning network, which a backbone's checkpoint lacks."""
        if self.net is None:
            raise EdgecapError("this checkpoint holds only a backbone; train a student on it")
        return self.net

    def any_backbone(self, name: StrPath) -> Backbone:
        """Return the backbone, which a captioner of stored features lacks."""
        if self.backbone is None:
            raise EdgecapError(f"{name} has no backbone of its own; train a student on one")
        return self.backbone

    def trunk_backbone(self, name: StrPath) -> TrunkBackbone:
        """Return the backbone if it is one of our own. `name` is for the error."""
        if not isinstance(self.backbone, TrunkBackbone):
            raise EdgecapError(f"{name} has no backbone of its own; train a student on one")
        return self.backbone

    def spec(self) -> ModelSpec:
        """Describe the model as a bundle's manifest does."""
        config = self.captioner().config
        return ModelSpec(
            picture_size=self.backbone.picture_size if self.backbone else 0,
            frames=config.frames,
            feature_width=config.feature_width,
            max_words=config.max_words,
            transcript_words=config.max_words if config.transcripts else 0,
            cache_heads=config.depths[3] * config.heads,
            head_width=config.width // config.heads,
            confidence_slope=self.confidence[0],
            confidence_intercept=self.confidence[1],
            cue_words=CUE_WORDS if config.cues else 0,
            scenes=self.scenes,
            names=config.names,
            slow=bool(self.backbone and self.backbone.slow),
            objects=self.backbone.cutoffs if self.backbone else {},
        )

    def pipeline(self, beam: int = BEAM_WIDTH) -> Pipeline:
        """Return the device's pipeline running on these weights, in evaluation mode."""
        net = self.captioner()
        engine = TorchEngine(net, self.backbone)
        return Pipeline(self.spec(), net.vocabulary, engine, beam, self.lexicon)

    def networks(self) -> nn.ModuleDict:
        """Return the networks that are present, under their names in the weights file."""
        parts = {"net": self.net, "backbone": self.backbone}
        return nn.ModuleDict({name: part for name, part in parts.items() if part is not None})


def save_checkpoint(
    checkpoint: Checkpoint, folder: Path, *, overwrite: bool = False, half: bool = False
) -> None:
    """Write a checkpoint atomically. `half` stores the matrices as fp16, halving the file."""
    net, backbone = checkpoint.net, checkpoint.backbone
    tower = backbone if isinstance(backbone, FrozenTower) else None
    stored = _Stored(
        format_version=FORMAT_VERSION,
        backbone=backbone.config if isinstance(backbone, TrunkBackbone) else None,
        image_teacher=tower.name if tower else None,
        tower_head=tower.head.config if tower and tower.head else None,
        net=net.config if net else None,
        confidence=checkpoint.confidence,
        scenes=checkpoint.scenes,
        vocabulary=net.vocabulary.tokens if net else (),
    )
    weights = {
        name: tensor.to("cpu", torch.float16 if half and tensor.ndim > 1 else None).contiguous()
        for name, tensor in checkpoint.networks().state_dict().items()
    }
    with staged(folder, overwrite=overwrite) as draft:
        draft.mkdir()
        (draft / SETTINGS).write_text(stored.model_dump_json(indent=1) + "\n", encoding="utf-8")
        (draft / WEIGHTS).write_bytes(save(weights))
        if tower and tower.levels:
            (draft / LEVELS).write_bytes(tower.levels.to_bytes())
        if checkpoint.lexicon:
            (draft / LEXICON).write_bytes(checkpoint.lexicon.to_bytes())


def load_checkpoint(model: StrPath) -> Checkpoint:
    """Read a folder or a built-in model as fp32 networks on the CPU, in evaluation mode."""
    folder = locate(model, "checkpoint")
    if not (folder / SETTINGS).is_file():
        raise EdgecapError(f"{folder}: not a checkpoint, as it has no {SETTINGS}")
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if settings["format_version"] > FORMAT_VERSION:
            raise EdgecapError(
                f"{folder}: checkpoint format {settings['format_version']} is newer than this "
                f"edgecap reads ({FORMAT_VERSION}); upgrade edgecap"
            )
        if settings["format_version"] == 1:  # its scene thresholds were in the code
            settings["scenes"] = SceneDistances(0.08, 0.15, 0.45)
        stored = _Stored.model_validate(settings)
        levels = Levels.read(folder / LEVELS) if (folder / LEVELS).exists() else None
        name = stored.image_teacher
        tower = FrozenTower(name, levels, stored.tower_head) if name else None
        checkpoint = Checkpoint(
            net=CaptionNet(stored.net, Vocabulary(stored.vocabulary)) if stored.net else None,
            backbone=TrunkBackbone(stored.backbone) if stored.backbone else tower,
            scenes=stored.scenes,
            confidence=stored.confidence,
        )
        if (folder / LEXICON).exists():
            checkpoint.lexicon = Lexicon.from_bytes((folder / LEXICON).read_bytes())
        checkpoint.networks().eval().load_state_dict(load_file(folder / WEIGHTS))
    except ValidationError as error:
        raise EdgecapError(f"{folder}: damaged checkpoint ({explain(error)})") from error
    except (
        BadZipFile,
        KeyError,
        OSError,
        RuntimeError,
        SafetensorError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error).splitlines()[0]
        raise EdgecapError(f"{folder}: damaged checkpoint ({cause})") from error
    return checkpoint


def load_backbone(model: StrPath) -> TrunkBackbone:
    """Read the backbone of a checkpoint."""
    return load_checkpoint(model).trunk_backbone(model)
