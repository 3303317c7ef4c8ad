"""Other people's weights: BERT's text encoder, and whole models in UniVL's released layout."""

import logging
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from edgecap.errors import EdgecapError
from edgecap.runtime.model.vocabulary import SPECIAL_TOKENS, Vocabulary
from edgecap.towers.hub import model_file
from edgecap.training.data.tables import read_text
from edgecap.training.networks.univl import CaptionNet

logger = logging.getLogger(__name__)

_ENCODERS = {"text": "bert", "video": "visual", "cross": "cross"}
_HEAD = "decoder.classifier.cls.predictions"

# Our names to theirs. Each rule rewrites what the rules before it left.
_RULES = [
    (r"(decoder\.\d+)\.attention\.(query|key|value)", r"\1.slf_attn.att.\2"),
    (r"(decoder\.\d+)\.attention\.", r"\1.slf_attn."),
    (r"memory_attention\.(query|key|value)", r"enc_attn.att.\1"),
    (r"memory_attention\.", "enc_attn."),
    (r"attention\.(query|key|value)", r"attention.self.\1"),
    (r"(attention|attn)\.output", r"\1.output.dense"),
    (r"(attention|attn)\.norm", r"\1.output.LayerNorm"),
    (r"feed_forward\.expand", "intermediate.dense"),
    (r"feed_forward\.output", "output.dense"),
    (r"feed_forward\.norm", "output.LayerNorm"),
    *((rf"^{a}_encoder\.blocks", f"{b}.encoder.layer") for a, b in _ENCODERS.items()),
    *((rf"^{a}_encoder\.norm", f"{b}.embeddings.LayerNorm") for a, b in _ENCODERS.items()),
    (r"^decoder\.", "decoder.decoder.layer."),
    (r"^decoder_norm", "decoder.embeddings.LayerNorm"),
    (r"^words", "bert.embeddings.word_embeddings"),
    (r"^word_positions", "bert.embeddings.position_embeddings"),
    (r"^segments", "bert.embeddings.token_type_embeddings"),
    (r"^feature_norm", "normalize_video.visual_norm2d"),
    (r"^feature_projection", "visual.embeddings.word_embeddings"),
    (r"^frame_positions", "visual.embeddings.position_embeddings"),
    (r"^cross_positions", "cross.embeddings.position_embeddings"),
    (r"^modalities", "cross.embeddings.token_type_embeddings"),
    (r"^head\.0", f"{_HEAD}.transform.dense"),
    (r"^head\.2", f"{_HEAD}.transform.LayerNorm"),
    (r"^word_bias", f"{_HEAD}.bias"),
]


def univl_name(name: str) -> str:
    """Return what UniVL, and BERT within it, calls a parameter of `CaptionNet`."""
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return name


def bert_vocabulary(bert: str) -> Vocabulary:
    """Return a BERT model's word pieces."""
    path = model_file(bert, "vocab.txt")
    tokens = read_text(path).removesuffix("\n").split("\n")
    if not (all(tokens) and set(SPECIAL_TOKENS) <= set(tokens)):
        raise EdgecapError(f"{path}: not a BERT vocabulary")
    return Vocabulary(tokens)


def load_pretrained(net: CaptionNet, path: Path) -> None:
    """Copy into `net` all that a BERT or UniVL file holds for it.

    A shallower network takes the first blocks and a deeper one keeps its own for the rest.
    """
    theirs, weights = _read_weights(path), net.state_dict()
    if univl_name("words.weight") not in theirs:
        raise EdgecapError(f"{path}: these are not weights in BERT's or UniVL's layout")
    new = set()
    for name, ours in weights.items():
        if (tensor := theirs.get(univl_name(name))) is None:
            new.add(re.split(r"(?<=\d)\.|\.weight|\.bias", name)[0])
            continue
        if name.endswith("positions.weight"):
            tensor = tensor[: len(ours)]
        if tensor.shape != ours.shape:
            raise EdgecapError(
                f"{path}: {univl_name(name)} is {tuple(tensor.shape)}, but the config's net "
                f"needs {tuple(ours.shape)}"
            )
        weights[name] = tensor
    net.load_state_dict(weights)
    if new:
        logger.info("%s lacks these, which start new: %s", path.name, ", ".join(sorted(new)))


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise EdgecapError(f"{path}: {error.strerror or error}") from error
    except (EOFError, LookupError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise EdgecapError(f"{path}: damaged, or holds more than plain tensors") from error
    weights = {}
    for name, tensor in stored.items() if isinstance(stored, Mapping) else ():
        # Old files say gamma and beta, data-parallel ones add a prefix, and BertModel omits one.
        name = str(name).removeprefix("module.").replace("gamma", "weight").replace("beta", "bias")
        weights[re.sub(r"^(?=embeddings|encoder)", "bert.", name)] = tensor
    return weights
