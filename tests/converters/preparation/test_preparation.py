import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from edgecap.converters.onnx.graphs import to_integers, trace
from edgecap.converters.preparation import rewrite
from edgecap.converters.preparation.footage import CHECKS, gather
from edgecap.converters.preparation.ranges import choose_ranges
from edgecap.converters.preparation.rewrite import FastBackbone
from edgecap.converters.preparation.rounding import round_weights
from edgecap.errors import EdgecapError
from edgecap.runtime.engines.onnx_engine import open_session
from edgecap.runtime.model.spec import ModelSpec
from edgecap.targets import load_target
from edgecap.training.networks.trunks import BackboneConfig, TrunkBackbone
from edgecap.training.weights.checkpoint import load_checkpoint

SPEC = ModelSpec(64, 4, 16, 8, 0, 2, 8, 1.0, 0.0)


@pytest.fixture(scope="module")
def pictures():
    return gather((), SPEC)[0][:8]


def lively(pictures, **config):
    """Return a backbone in which every channel has a scale and a shift of its own."""
    torch.manual_seed(0)
    backbone = TrunkBackbone(BackboneConfig(picture_size=64, feature_width=16, **config))
    with torch.no_grad():
        for module in backbone.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = None
                module.weight.mul_(torch.rand_like(module.weight) + 0.3)
                module.bias.normal_(std=0.1)
        if backbone.head:
            backbone.head.slopes.uniform_(0.5, 2)
            backbone.head.intercepts.normal_()
        backbone(torch.tensor(pictures))
    return backbone.eval().requires_grad_(False)


def error(fast, backbone, pictures):
    pixels = torch.tensor(pictures)
    found, wanted = fast(pixels), backbone(pixels)
    assert list(found) == list(wanted)
    return max((found[name] - tensor).norm() / tensor.norm() for name, tensor in wanted.items())


@pytest.mark.parametrize("form", ["onnx", "tflite"])
@pytest.mark.parametrize(
    "config",
    [
        *({"groups": groups, "multiplier": 0.5} for groups in (1, 2, 3, 4, 8)),
        {"multiplier": 0.25, "pooling": "depthwise"},
        {"trunk": "mobilenet"},
        *({"trunk": t, "head": {"labels": ["a", "b"]}} for t in ("mobilenet", "shufflenet")),
    ],
    ids=str,
)
def test_rewrites_are_exact_and_leave_the_original_alone(pictures, form, config):
    backbone = lively(pictures, **config)
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    assert error(FastBackbone(backbone, form), backbone, pictures) < 1e-4
    assert all(torch.equal(before[name], t) for name, t in backbone.state_dict().items())


@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-99, 99, width=32))
)
def test_rounding_is_within_half_a_step(weights):
    rounded, scales = round_weights(weights)
    assert rounded.min() >= -127
    assert (np.abs(rounded.T * scales - weights.T) <= 0.501 * scales).all()
    assert np.array_equal(round_weights(weights[:, :, None, None])[0][:, :, 0, 0], rounded)


@given(arrays(np.float32, (3, 2, 3, 3), elements=st.floats(-99, 99, width=32)))
def test_a_rounded_filter_keeps_its_sum(weights):
    rounded, scales = round_weights(weights)
    errors = rounded - weights / scales[:, None, None, None]
    assert np.abs(errors).max() <= 1.001 and np.abs(errors.sum(axis=(1, 2, 3))).max() <= 0.501


@pytest.mark.parametrize(("side", "highest"), [(80, 1), (5, 50)])
def test_only_a_fine_map_gives_up_its_outliers(side, highest):
    maps = np.ones((1, 24, side, side), np.float32)
    maps[0, 0, 0, 0] = 50
    assert choose_ranges([{"maps": maps}] * 3) == {"maps": (0, highest)}


def test_a_loud_channel_is_levelled_with_its_neighbours(pictures):
    backbone = lively(pictures)
    with torch.no_grad():
        backbone.trunk[0][1].weight.fill_(1)[0] = 10
        backbone.trunk[0][1].bias.zero_()
    fast = FastBackbone(backbone, "onnx")
    maps = fast.trunk[0](torch.from_numpy(pictures).permute(0, 3, 1, 2) - fast.mean)
    deviations = maps.std(dim=(0, 2, 3))
    assert deviations[0] < 2 * deviations.median()


@pytest.mark.parametrize("name", ["carphone_pristine.mp4", "."])
def test_no_checked_picture_was_calibrated_on(footage, photos, name):
    source = photos / "chelsea.png" if name == "." else footage / name
    calibration, clips = gather([source, photos / "coffee.png"], SPEC)
    assert len(calibration) > len(gather((), SPEC)[0]) and len(clips) == CHECKS
    seen = {picture.tobytes() for picture in calibration}
    assert not any(picture.tobytes() in seen for clip in clips for picture in clip.pictures)


def test_unreadable_footage_is_not_silently_replaced_by_the_default(tmp_path):
    (tmp_path / "broken.mp4").write_text("no video")
    with pytest.raises(EdgecapError, match="none of the calibration footage"):
        gather([tmp_path], SPEC)


@pytest.fixture(scope="module")
def mobilenet(photos):
    """Return the built-in backbone, and a few small pictures."""
    names = "astronaut.png", "coffee.png", "chelsea.png", "motorcycle_left.png"
    images = [Image.open(photos / name).convert("RGB").resize((96, 96)) for name in names]
    return load_checkpoint("mobilenet").backbone, np.stack(images)


@pytest.mark.parametrize("whole", [False, True])
def test_levelling_mobilenet_keeps_its_function(mobilenet, monkeypatch, whole):
    monkeypatch.setattr(rewrite, "correct_biases", lambda *_, **__: None)
    backbone, pictures = mobilenet
    fast = FastBackbone(backbone, "onnx")
    fast.suit_integers(pictures[:2], whole)
    assert error(fast, backbone.eval(), pictures) < (0.02 if whole else 1e-4)  # padding's colour


def test_a_levelled_mobilenet_survives_int8(mobilenet):
    backbone, pictures = mobilenet
    fast, inputs = FastBackbone(backbone, "onnx"), {"pixels": pictures[:1]}
    exact = fast(torch.tensor(pictures[:1]))["features"].numpy()
    extent = fast.suit_integers(pictures, whole=False)
    graph = to_integers(trace(fast, inputs), pictures, load_target("pi5"), extent)
    (found,) = open_session(graph, 1).run(["features"], inputs)
    assert graph.count(b"QLinearConv") > 80
    assert np.linalg.norm(found - exact) < 0.15 * np.linalg.norm(exact)  # 0.6 without levelling
