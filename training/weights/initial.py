"""The model that a captioner's training starts from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from edgecap.errors import EdgecapError
from edgecap.runtime.model.grounding import CUE_WORDS, Grounding
from edgecap.runtime.model.lexicon import THING
from edgecap.towers.hub import model_file
from edgecap.training.config import CaptionerStage
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.networks.univl import CaptionNet, NetConfig
from edgecap.training.settings import explain
from edgecap.training.weights.checkpoint import Checkpoint, load_checkpoint
from edgecap.training.weights.importing import bert_vocabulary, load_pretrained
from edgecap.training.weights.pruning import (
    build_vocabulary,
    grow_vocabulary,
    prune_vocabulary,
    with_vocabulary,
)

S = TypeVar("S", bound=CaptionerStage)


def inherit_net(stage: S) -> S:
    """Fill the `net` settings that the config leaves out from the checkpoint in `init`."""
    net = _start(stage).net
    if net is None:
        return stage
    try:
        settings = NetConfig(**net.config.model_dump() | stage.net.model_dump(exclude_unset=True))
    except ValidationError as error:
        raise EdgecapError(f"net does not fit {stage.init}: {explain(error)}") from error
    return stage.model_copy(update={"net": settings})


def initial_model(stage: CaptionerStage, texts: Sequence[str], prompts: str) -> Checkpoint:
    """Return the stage's network, new or pretrained, with its vocabulary fitted to `texts`."""
    if stage.backbone and stage.image_teacher:
        raise EdgecapError("set either backbone or image_teacher, not both")
    model = _start(stage)
    if model.net:
        net = CaptionNet(stage.net, model.net.vocabulary)
        try:
            net.load_state_dict(model.net.state_dict())
        except RuntimeError as error:
            raise EdgecapError(f"{stage.init} has another shape than the config's net") from error
    elif stage.bert:
        net = CaptionNet(stage.net, bert_vocabulary(stage.bert))
        load_pretrained(net, _univl_file(stage) or model_file(stage.bert, "model.safetensors"))
    elif _univl_file(stage):
        raise EdgecapError(
            f"{stage.init} holds no vocabulary; set bert to the one it was made with"
        )
    else:
        net = CaptionNet(stage.net, build_vocabulary([*texts, prompts]))
    if stage.backbone or stage.image_teacher:
        name, own = stage.image_teacher, str(stage.backbone)
        model.backbone = FrozenTower(name) if name else load_checkpoint(own).any_backbone(own)
    if model.lexicon:  # new captions say which things matter, and no list should overrule them
        sure = {kind: chance for kind, chance in model.lexicon.sure.items() if kind != THING}
        model.lexicon = replace(model.lexicon, sure=sure)
    vocabulary, cues = net.vocabulary, _cues(model, net.config)
    if stage.new_words:
        vocabulary = grow_vocabulary(vocabulary, texts, stage.new_words)
    if cues:  # it must be able to read its cues, and to open a sentence with any of them
        prompts = " ".join([prompts, *cues, "a an"])
        vocabulary = grow_vocabulary(vocabulary, [prompts], 1)
    net.config = net.config.model_copy(update={"cues": cues})
    model.net = with_vocabulary(
        net, prune_vocabulary(vocabulary, texts, stage.pruning_rate, prompts)
    )
    return model


def _cues(model: Checkpoint, config: NetConfig) -> tuple[str, ...]:
    """A captioner is told of its backbone's objects, unless its text input is a transcript."""
    if model.backbone and model.backbone.cutoffs and not config.transcripts:
        if config.max_words < CUE_WORDS:
            raise EdgecapError(f"with an object head, max_words must be at least {CUE_WORDS}")
        return tuple(Grounding(model.backbone.cutoffs).cue_words)
    return ()


def _start(stage: CaptionerStage) -> Checkpoint:
    return load_checkpoint(stage.init) if stage.init and not _univl_file(stage) else Checkpoint()


def _univl_file(stage: CaptionerStage) -> Path | None:
    """A checkpoint is a folder or a built-in name, so a file must be UniVL's."""
    path = Path(stage.init or "")
    return path if path.suffix and path.is_file() else None
