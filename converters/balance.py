"""Getting a ShuffleNet ready for int8, where all of a tensor's channels share 256 levels."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from edgecap.converters.rewrite import FastBackbone, FastShuffleUnit
from edgecap.converters.rounding import round_weights
from edgecap.runtime.arrays import Pixels

_BATCH = 4
FLOOR = 0.5


class _Statistics:
    """Each convolution's mean input, and the extremes of each of its output channels."""

    def __init__(self, backbone: FastBackbone, pictures: Pixels) -> None:
        self.means: dict[nn.Module, Tensor] = {}
        self.lows: dict[nn.Module, Tensor] = {}
        self.highs: dict[nn.Module, Tensor] = {}

        def watch(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            low, high = output.amin((0, 2, 3)), output.amax((0, 2, 3))
            self.lows[module] = low.minimum(self.lows.get(module, low))
            self.highs[module] = high.maximum(self.highs.get(module, high))
            share = inputs[0].sum(0, keepdim=True) / len(pictures)
            self.means[module] = self.means.get(module, 0) + share

        hooks = [module.register_forward_hook(watch) for module in _convolutions(backbone)]
        for batch in torch.tensor(pictures).split(_BATCH):
            backbone(batch)
        for hook in hooks:
            hook.remove()


def balance(backbone: FastBackbone, pictures: Pixels) -> FastBackbone:
    """Return a copy whose channels have like ranges inside each block, and whose weights fit int8.

    A channel is divided by its range, and the weights that read it are multiplied by the same.
    """
    backbone = copy.deepcopy(backbone)
    seen = _Statistics(backbone, pictures)
    for block in backbone.trunk:
        if isinstance(block, FastShuffleUnit):
            _balance_shuffle_unit(block, seen)
    for convolution in _convolutions(backbone):
        _round(convolution, seen.means[convolution])
    return backbone


def _balance_shuffle_unit(unit: FastShuffleUnit, seen: _Statistics) -> None:
    spans = _floored(seen.highs[unit.reduce])
    _divide_outputs(unit.reduce, spans)
    _multiply_inputs(unit.depthwise, spans, seen)
    spans = _floored(seen.highs[unit.depthwise].maximum(-seen.lows[unit.depthwise]))
    _divide_outputs(unit.depthwise, spans)
    _multiply_inputs(unit.expand, spans[unit.order], seen)


def _floored(spans: Tensor) -> Tensor:
    """A channel that the calibration hardly woke may be lively on other footage."""
    return spans.clamp(min=max(FLOOR * float(spans.median()), float(spans.max()) / 64, 1e-6))


def _divide_outputs(convolution: nn.Conv2d, spans: Tensor) -> None:
    for parameter in convolution.parameters():
        parameter.transpose(0, -1).div_(spans)


def _multiply_inputs(convolution: nn.Conv2d, spans: Tensor, seen: _Statistics) -> None:
    groups = convolution.groups
    convolution.weight.unflatten(0, (groups, -1)).mul_(spans.view(groups, 1, -1, 1, 1))
    seen.means[convolution] /= spans[:, None, None]


def _round(convolution: nn.Conv2d, mean_input: Tensor) -> None:
    """Round the weights, and let the bias undo the shift that this gives the mean output."""
    before = convolution(mean_input)
    weights, scales = round_weights(convolution.weight.numpy())
    convolution.weight.copy_(torch.tensor(weights * scales[:, None, None, None]))
    if convolution.bias is not None:
        convolution.bias.add_((before - convolution(mean_input)).mean((0, 2, 3)))


def _convolutions(backbone: FastBackbone) -> Iterator[nn.Conv2d]:
    return (module for module in backbone.modules() if isinstance(module, nn.Conv2d))
