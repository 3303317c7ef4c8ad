"""Networks rebuilt to compute the same function with the operators that engines run fastest."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecap.converters.preparation.correcting import correct_biases
from edgecap.converters.preparation.equalising import equalise_bottleneck, level, scale_inputs
from edgecap.converters.preparation.levelling import level_mobilenet
from edgecap.converters.preparation.ranges import Extent, enough_for_ranges
from edgecap.runtime.arrays import Pixels
from edgecap.targets.catalogue import Format
from edgecap.training.networks.head import ObjectHead
from edgecap.training.networks.layers import fold_batch_norms
from edgecap.training.networks.mobilenet import InvertedResidual
from edgecap.training.networks.shufflenet import ChannelShuffle, ShuffleNet, ShuffleUnit
from edgecap.training.networks.trunks import TrunkBackbone, tapped
from edgecap.training.networks.univl import CaptionNet

_BATCH = 8  # pictures


class FastBackbone(nn.Module):
    """The backbone graph: pixels, uint8 (1, size, size, 3), to the same outputs."""

    mean: Tensor

    def __init__(self, backbone: TrunkBackbone, format: Format) -> None:
        super().__init__()
        backbone = copy.deepcopy(backbone).eval().requires_grad_(False)
        if isinstance(backbone.trunk, ShuffleNet):
            layers = _fast_shufflenet(backbone.trunk, format)
        else:
            fold_batch_norms(backbone.trunk)
            layers = list(backbone.trunk)
        # The mean cannot join the scale in the weights: the padding would stop being average grey.
        self.register_buffer("mean", backbone.mean[:, None, None])
        stem = layers[0]
        assert isinstance(stem, nn.Conv2d)
        stem.weight.mul_(backbone.scale[:, None, None])
        self.trunk = nn.Sequential(*layers)
        self.pool, self.projection = backbone.pool, backbone.projection
        self.taps, self.head = (
            list(backbone.trunk.taps),
            fast_head(backbone.head) if backbone.head else None,
        )
        self.eval().requires_grad_(False)

    def suit_integers(self, pictures: Pixels, whole: bool) -> Extent:
        """Prepare for 8-bit activations on such pictures, and return how far they can reach."""
        if whole and self.head:
            for name, layer in self.head.named_children():
                if isinstance(layer, _Pointwise):
                    setattr(self.head, name, layer.as_convolution())
        if not any(isinstance(layer, InvertedResidual) for layer in self.trunk):
            return "whole" if whole else "from the pixels"  # a ShuffleNet is ready as it is
        pixels = torch.tensor(pictures)
        scales = level_mobilenet(self.trunk, map(self._centred, pixels.split(_BATCH)))
        self.projection.weight.mul_(scales)
        if self.head:
            scale_inputs(self.head.coarse, scales)
        if whole:  # integers take the mean as their zero point, which is one for all colours
            shift, (weight, bias) = self.mean - self.mean.mean().round(), self.trunk[0].parameters()
            bias.sub_((weight * shift).sum(dim=(1, 2, 3)))
            self.mean -= shift
        correct_biases(self, torch.tensor(enough_for_ranges(pictures)), float_stem=not whole)
        return "whole" if whole else "past the stem"

    def _centred(self, pixels: Tensor) -> Tensor:
        return pixels.float().permute(0, 3, 1, 2).contiguous() - self.mean

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        maps = tapped(self.trunk, self._centred(pixels), self.taps)
        outputs = {"features": self.projection(self.pool(maps[-1]).flatten(1))}
        if self.head:
            outputs["scores"], outputs["boxes"] = self.head(maps)
        return outputs


class FastShuffleUnit(nn.Module):
    """A ShuffleUnit that shuffles after its depthwise filter, where a strided map is smaller."""

    def __init__(self, unit: ShuffleUnit, format: Format) -> None:
        super().__init__()
        self.reduce, self.depthwise, self.expand = unit.reduce, unit.depthwise, unit.expand
        shuffle, (reduce, depthwise, _) = unit.shuffle, self.children()
        assert isinstance(shuffle, ChannelShuffle) and isinstance(reduce, nn.Conv2d)
        order = torch.arange(shuffle.channels).view(shuffle.groups, -1).T.flatten()
        self.shuffle: nn.Module = nn.Identity()
        if reduce.groups == 1:  # an ungrouped filter can give its channels in any order
            _reorder(reduce, order)
        else:
            _reorder(depthwise, order.argsort())
            self.shuffle = _Gather(order) if format == "onnx" else _Transpose(shuffle.groups)
        self.shortcut: nn.Module | None = None
        if unit.stride == 2:
            self.shortcut = _average_as_convolution(reduce.in_channels)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.expand(self.shuffle(self.depthwise(F.relu(self.reduce(x)))))
        if self.shortcut is None:
            return F.relu(x + branch)
        return torch.cat([self.shortcut(x), F.relu(branch)], dim=1)


class _Gather(nn.Module):
    """ONNX Runtime copies whole channels faster than it transposes five axes."""

    order: Tensor

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.register_buffer("order", order.int())

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.order)


class _Transpose(nn.Module):
    """LiteRT's fast kernels have no gather, and stop at four axes."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        last = x.permute(0, 2, 3, 1)
        grouped = last.reshape(-1, self.groups, last.shape[3] // self.groups)
        return grouped.transpose(1, 2).reshape(last.shape).permute(0, 3, 1, 2)


class _Pointwise(nn.Module):
    """A 1x1 convolution as a linear layer."""

    def __init__(self, convolution: nn.Module) -> None:
        super().__init__()
        weight, bias = convolution.parameters()
        self.linear = nn.Linear(weight.shape[1], len(weight)).requires_grad_(False)
        self.linear.load_state_dict({"weight": weight.flatten(1), "bias": bias})

    def as_convolution(self) -> nn.Conv2d:
        weight, bias = self.linear.parameters()
        convolution = nn.Conv2d(weight.shape[1], len(weight), 1).requires_grad_(False)
        convolution.load_state_dict({"weight": weight[:, :, None, None], "bias": bias})
        return convolution

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return outputs


def with_tied_table(net: CaptionNet) -> CaptionNet:
    """Return a copy whose table of words LiteRT's converter will leave tied.

    It would fold the last norm's scale into the scoring copy, and the file would hold both.
    """
    net = copy.deepcopy(net)
    net.head.append(nn.Hardtanh(-1e4, 1e4))  # far beyond what a norm gives
    return net


def fast_head(head: ObjectHead) -> ObjectHead:
    """Return the head with its norms and its calibration folded into its weights.

    Its last layers become linear ones, which int8 leaves in floats: a range that was measured on
    pictures without some object would cut off that object's score.
    """
    fold_batch_norms(head)
    scores, boxes = (_Pointwise(layer) for layer in (head.scores, head.boxes))
    scores.linear.weight.mul_(head.slopes[:, None])
    scores.linear.bias.copy_(head.calibrated(scores.linear.bias))
    head.scores, head.boxes = scores, boxes
    return head


def _fast_shufflenet(trunk: ShuffleNet, format: Format) -> list[nn.Module]:
    """Return the trunk's layers with their channels levelled for int8 and their norms folded."""
    reaches = level(trunk[0], rectified=True)
    for unit in trunk:
        if isinstance(unit, ShuffleUnit):
            equalise_bottleneck(unit)
    fold_batch_norms(trunk)
    layers = [_fast_layer(layer, format) for layer in trunk]
    first = next(layer for layer in layers if isinstance(layer, FastShuffleUnit))
    for reader in filter(None, (first.reduce, first.shortcut)):  # of the levelled stem
        scale_inputs(reader, reaches)
    return layers


def _fast_layer(layer: nn.Module, format: Format) -> nn.Module:
    if isinstance(layer, ShuffleUnit):
        return FastShuffleUnit(layer, format)
    if isinstance(layer, nn.MaxPool2d) and format == "tflite":
        # LiteRT would pad with minus infinity, which int8 cannot hold. After a ReLU, zero serves.
        return nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(3, 2))
    return layer


def _average_as_convolution(channels: int) -> nn.Conv2d:
    """Return a 3x3 average with stride 2. Neither engine has a fast int8 average pool."""
    average = nn.Conv2d(channels, channels, 3, 2, 1, groups=channels, bias=False)
    nn.init.constant_(average.weight, 1 / 9)
    return average.requires_grad_(False)


def _reorder(convolution: nn.Module, order: Tensor) -> None:
    for parameter in convolution.parameters():
        parameter.copy_(parameter[order])
