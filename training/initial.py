"""The model that a captioner's training starts from."""

from collections.abc import Sequence

from edgecap.errors import EdgecapError
from edgecap.training.checkpoint import Checkpoint, load_backbone, load_checkpoint
from edgecap.training.config import CaptionerStage
from edgecap.training.networks.univl import CaptionNet
from edgecap.training.pruning import build_vocabulary, prune_vocabulary, with_vocabulary


def initial_model(stage: CaptionerStage, texts: Sequence[str], prompts: str) -> Checkpoint:
    """Return the stage's network, new or from `init`, with its vocabulary pruned on `texts`."""
    if stage.backbone and stage.image_teacher:
        raise EdgecapError("set either backbone or image_teacher, not both")
    model = load_checkpoint(stage.init) if stage.init else Checkpoint()
    if model.net:
        net = CaptionNet(stage.net, model.net.vocabulary)
        try:
            net.load_state_dict(model.net.state_dict())
        except RuntimeError as error:
            raise EdgecapError(f"{stage.init} has another shape than the config's net") from error
    else:
        net = CaptionNet(stage.net, build_vocabulary([*texts, prompts]))
    model.net = with_vocabulary(
        net, prune_vocabulary(net.vocabulary, texts, stage.pruning_rate, prompts)
    )
    if stage.backbone or stage.image_teacher:
        model.backbone = load_backbone(stage.backbone) if stage.backbone else None
        model.image_teacher = stage.image_teacher
    return model
