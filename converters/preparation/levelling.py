"""A MobileNet rebuilt for 8-bit activations, with the same function.

All the channels of an int8 map share 256 levels, so each is divided by how far it reaches on real
pictures. A ReLU lets such a scale through. A hard swish does too, once it is written as its input
times a gate that undoes the scale. That form also keeps to the engines' fast integer operators.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgecap.converters.preparation.equalising import scale_inputs
from edgecap.training.networks.mobilenet import InvertedResidual, SqueezeExcite

_QUIETEST = 0.2  # of the loudest channel; a quieter one is mostly noise
_LEAST_SWISH = 4.0  # a smaller scale would spend the whole map's levels on values below zero
_GATE = 6.0  # where ReLU6 saturates


class _Hardswish(nn.Module):
    """Takes channels that were divided by `scales`, and gives them divided by a sixth of that."""

    def __init__(self, scales: Tensor) -> None:
        super().__init__()
        self.gate = _per_channel(scales, _GATE / 2)
        # Nothing below this matters, which saves levels. The margin is for the rounding of zero.
        self.floor = -_GATE / 2 / scales.min().item() - 0.01

    def forward(self, x: Tensor) -> Tensor:
        x = x.clamp(min=self.floor)
        return x * F.relu6(self.gate(x))


class _Excite(nn.Module):
    """A SqueezeExcite that gives six times as much."""

    def __init__(self, original: SqueezeExcite, scales: Tensor) -> None:
        super().__init__()
        self.reduce, self.expand = original.reduce, original.expand
        scale_inputs(self.reduce, scales)
        assert self.expand.bias is not None
        self.expand.bias.add_(_GATE / 2)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.relu6(self.expand(F.relu(self.reduce(F.adaptive_avg_pool2d(x, 1)))))


class _Rescaled(nn.Module):
    """A residual block whose sum has scales of its own."""

    def __init__(self, branch: nn.Module, factors: Tensor) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, _per_channel(factors, 0)

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.shortcut(x) + self.branch(x)
        return total


def level_mobilenet(trunk: nn.Sequential, batches: Iterable[Tensor]) -> Tensor:
    """Rebuild a trunk whose norms are folded, in place, to suit such `batches`.

    Return what the channels of its last map are now divided by. Other tapped maps are as they were.
    """
    reaches = _measure(trunk, batches)
    scales = _rectify(trunk, 0, reaches[trunk[0]])
    for number, block in enumerate(trunk):
        if not isinstance(block, InvertedResidual):
            continue
        branch, inner = block.branch, scales
        for place, layer in enumerate(list(branch)[:-1]):
            if isinstance(layer, nn.Conv2d):
                scale_inputs(layer, inner)
                inner = _rectify(branch, place, reaches[layer])
            elif isinstance(layer, SqueezeExcite):
                branch[place], inner = _Excite(layer, inner), inner / _GATE
        scale_inputs(branch[-1], inner)
        if block.residual and (scales != 1).any():  # the stem's
            total = _raised(reaches[block])
            _divide_outputs(branch[-1], total)
            trunk[number], scales = _Rescaled(branch, scales / total), total
        else:
            scales = torch.ones_like(reaches[block])
    return _rectify(trunk, len(trunk) - 2, reaches[trunk[-2]])


def _rectify(layers: nn.Sequential, place: int, reaches: Tensor) -> Tensor:
    """Scale a convolution and the activation after it; return the scales of what that gives."""
    if isinstance(layers[place + 1], nn.ReLU):
        _divide_outputs(layers[place], scales := _raised(reaches))
        return scales
    scales = reaches.clamp(min=_LEAST_SWISH)
    _divide_outputs(layers[place], scales)
    layers[place + 1] = _Hardswish(scales)
    return scales / _GATE


def _raised(reaches: Tensor) -> Tensor:
    return reaches.clamp(min=max(_QUIETEST * reaches.max().item(), 1e-3))


def _per_channel(factors: Tensor, offset: float) -> nn.Conv2d:
    layer = nn.Conv2d(len(factors), len(factors), 1, groups=len(factors))
    bias = torch.full_like(factors, offset)
    layer.load_state_dict({"weight": factors.view(-1, 1, 1, 1), "bias": bias})
    return layer.requires_grad_(False)


def _divide_outputs(convolution: nn.Module, scales: Tensor) -> None:
    weight, bias = convolution.parameters()
    weight.div_(scales.view(-1, 1, 1, 1))
    bias.div_(scales)


def _measure(trunk: nn.Sequential, batches: Iterable[Tensor]) -> dict[nn.Module, Tensor]:
    """Return each channel's greatest value after a convolution, or magnitude after a block."""
    reaches: dict[nn.Module, Tensor] = {}

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        reach = (output if isinstance(layer, nn.Conv2d) else output.abs()).amax(dim=(0, 2, 3))
        reaches[layer] = torch.maximum(reach, reaches.get(layer, reach))

    layers = (k for k in trunk.modules() if isinstance(k, nn.Conv2d | InvertedResidual))
    hooks = [layer.register_forward_hook(note) for layer in layers]
    for batch in batches:
        trunk(batch)
    for hook in hooks:
        hook.remove()
    return reaches
