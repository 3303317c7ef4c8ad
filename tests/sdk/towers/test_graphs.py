import json

import numpy as np
import pytest
import torch
from PIL import Image

from edgecap import Captioner, EdgecapError
from edgecap.converters import ExportOptions, export
from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.towers import siglip
from edgecap.towers.levels import Levels
from edgecap.towers.weights import Weights
from edgecap.training.config import CaptionerStage, DataSet, ObjectStage, RunConfig, Schedule
from edgecap.training.networks import tower as towers
from edgecap.training.networks.head import HeadConfig
from edgecap.training.networks.tower import FrozenTower
from edgecap.training.networks.univl import NetConfig
from edgecap.training.train import train
from edgecap.training.weights.checkpoint import load_checkpoint


def outputs(graph, **inputs):
    return open_session(graph.model.SerializeToString(), 1).run(None, inputs)


def error(found, expected):
    return np.linalg.norm(found - np.asarray(expected)) / np.linalg.norm(expected)


def test_both_towers_compute_what_transformers_does(published, pictures):
    from transformers import SiglipModel

    weights, model = Weights(published), SiglipModel.from_pretrained(published)
    ids = [siglip.tokenizer(weights).encode("a cat on a sofa").ids]
    assert ids == [[3, 4, 7, 3, 8, 1, 1, 1]]
    with torch.no_grad():
        pixels = torch.tensor(pictures[:1]).permute(0, 3, 1, 2) / 127.5 - 1
        expected = model(torch.tensor(ids), pixels)
    picture = outputs(siglip.image_graph(weights, None), pixels=pictures[:1])[0]
    assert error(picture, expected.image_embeds) < 1e-4
    text = outputs(siglip.text_graph(weights, None), ids=np.int32(ids))[0]
    assert error(text, expected.text_embeds) < 1e-4


def test_levelling_keeps_int8_close_despite_outliers(published, pictures, levels):
    unseen = torch.tensor(pictures[3:])
    features, maps = FrozenTower(str(published), levels).look(unseen)

    def worst(levels):
        rounded, their_maps = FrozenTower(str(published), levels).fastest().look(unseen)
        return max(map(error, (x.numpy() for x in (rounded, *their_maps)), (features, *maps)))

    flat = {name: np.ones_like(each) * [[-1], [1]] for name, each in levels.ranges.items()}
    assert worst(levels) < 0.04
    assert worst(Levels(flat, levels.picture_centre, levels.text_centre)) > 2 * worst(levels)


@pytest.fixture
def coloured(tmp_path, photos):
    """A manifest of green pictures, in half of which is a red square: a person."""
    cat, rows = Image.open(photos / "chelsea.png"), []
    for number in range(16):
        picture = np.array(cat.crop((8 * number, 0, 300, 300)).resize((64, 64))) // np.uint8(
            [9, 1, 9]
        )
        picture[16:48, 16:48][: 32 * (number % 2)] = 250, 0, 0
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
        objects = [{"label": "person", "box": [0.25, 0.25, 0.75, 0.75]}] * (number % 2)
        caption = "a red square" if objects else "only green"
        rows.append({"frames": [f"{number}.png"], "objects": objects, "captions": [caption]})
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return (DataSet(path=tmp_path / "data.jsonl"),)


def test_a_head_learns_from_views_whose_maps_are_computed_once(
    tower_checkpoint, coloured, tmp_path, monkeypatch
):
    schedule = Schedule(epochs=1, steps_per_epoch=60, batch_size=8, learning_rate=2e-2)
    head = HeadConfig(width=8, blocks=1)
    stage = ObjectStage(
        init=str(tower_checkpoint), afresh=True, views=48, degraded=0, net=head, schedule=schedule
    )
    data = (*coloured, coloured[0].model_copy(update={"grey": True, "weight": 1e-3}))  # gets none
    config = RunConfig(out=tmp_path / "a", cache=tmp_path, train=data, validation=coloured)
    config = config.model_copy(update={"objects": stage})
    assert train(config, "objects").epochs[-1]["person"] > 0.9
    assert list(load_checkpoint(config.best("objects")).backbone.cutoffs) == ["person"]

    looks, look = [], FrozenTower.look
    monkeypatch.setattr(FrozenTower, "look", lambda s, p: looks.append(len(p)) or look(s, p))
    train(config.model_copy(update={"out": tmp_path / "b"}), "objects")
    assert looks == [1]  # a black picture, for the maps' shapes


def test_another_vision_model_serves_as_a_frozen_backbone(coloured, tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    shape = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    # Larger weights than usual, so that an untrained model's features depend on the picture.
    dino = Dinov2Model(Dinov2Config(**shape, image_size=112, initializer_range=0.3))
    dino.save_pretrained(tmp_path / "dino")
    steps = {"crop_size": {"height": 112, "width": 112}, "image_mean": [0.4] * 3}
    steps["image_std"] = [0.2] * 3
    (tmp_path / "dino/preprocessor_config.json").write_text(json.dumps(steps))
    stage = CaptionerStage(
        image_teacher=str(tmp_path / "dino"),
        net=NetConfig(width=16, heads=2, hidden=16, feature_width=16, frames=1),
        schedule=Schedule(epochs=1, steps_per_epoch=120, batch_size=8, learning_rate=1e-2),
    )
    config = RunConfig(
        out=tmp_path, cache=tmp_path, train=coloured, validation=coloured, student=stage
    )
    train(config, "student")
    export(config.best("student"), tmp_path / "bundle", ExportOptions(target="orin-nano"))
    towers._network.cache_clear()
    captioner = Captioner(tmp_path / "bundle")
    texts = [captioner.caption(tmp_path / f"{number}.png").text for number in (0, 1)]
    assert texts == ["only green", "a red square"]
    with pytest.raises(EdgecapError, match="cannot have an object head"):
        FrozenTower(str(tmp_path / "dino"), head=HeadConfig(labels=("person",)))
