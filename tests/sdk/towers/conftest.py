"""A SigLIP of the published layout, but a few kilobytes in size, and a model of ours on it."""

import numpy as np
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from edgecap.runtime.model.grounding import Grounding
from edgecap.runtime.model.lexicon import Lexicon
from edgecap.runtime.model.vocabulary import SPECIAL_TOKENS, Vocabulary
from edgecap.towers import siglip
from edgecap.towers.levels import Levels, measure_ranges
from edgecap.towers.weights import Weights
from edgecap.training.networks.head import HeadConfig
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.networks.univl import CaptionNet, NetConfig
from edgecap.training.weights.checkpoint import Checkpoint, save_checkpoint

WIDTH, SIZE = 32, 48
WORDS = ("<pad>", "</s>", "<unk>", "a", "cat", "dog", "rocket", "on", "sofa")


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Its folder, named as a snapshot is. As in the real one, a few channels dwarf the rest."""
    from transformers import SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("published") / ("a" * 40)
    shape = {"hidden_size": WIDTH, "intermediate_size": 64, "num_attention_heads": 2}
    text = {"vocab_size": len(WORDS), "max_position_embeddings": 8, "num_hidden_layers": 2}
    text |= {"bos_token_id": 1, "eos_token_id": 1}
    vision = {"image_size": SIZE, "num_hidden_layers": 3}
    torch.manual_seed(0)
    model = SiglipModel(SiglipConfig(text_config=shape | text, vision_config=shape | vision))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(std=0.1)
        for block in model.vision_model.encoder.layers:
            block.layer_norm2.weight[:2] *= 200
            block.mlp.fc1.weight[:, :2] /= 200
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    words.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def pictures(photos):
    names = "chelsea.png", "coffee.png", "astronaut.png", "rocket.jpg", "motorcycle_left.png"
    return np.stack([Image.open(photos / n).convert("RGB").resize((SIZE, SIZE)) for n in names])


@pytest.fixture(scope="session")
def levels(published, pictures):
    weights = Weights(published)
    ids = np.random.default_rng(0).integers(len(WORDS), size=(8, 1, 8), dtype=np.int32)
    ranges = measure_ranges(siglip.image_graph(weights, None), pictures[:3, None])
    ranges |= measure_ranges(siglip.text_graph(weights, None), ids)
    return Levels(ranges, np.full(WIDTH, 0.01, "f"), np.full(WIDTH, -0.01, "f"))


@pytest.fixture(scope="session")
def tower_checkpoint(published, levels, tmp_path_factory):
    """The folder of an untrained captioner on that tower, with a head and a lexicon."""
    torch.manual_seed(0)
    labels, folder = ("person", "animal"), tmp_path_factory.mktemp("tower") / "checkpoint"
    cues = tuple(Grounding(labels).cue_words)
    shape = NetConfig(width=16, heads=2, hidden=16, feature_width=WIDTH, frames=2, cues=cues)
    net = CaptionNet(shape, Vocabulary([*SPECIAL_TOKENS, *cues, "a", "an", "room", "view"]))
    tower = FrozenTower(str(published), levels, HeadConfig(labels=labels, width=8, blocks=1))
    table = np.arange(2), np.eye(2, WIDTH, dtype=np.int8), np.ones(2, "f"), np.zeros(2, "f")
    lexicon = Lexicon(["deer", "room"], ["animal", "other"], {"animal": 0.9}, *table)
    save_checkpoint(Checkpoint(net, tower, lexicon=lexicon), folder)
    return folder
