"""Taking out of each convolution's bias what rounding to 8 bits adds to it on average."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from edgecap.converters.preparation.ranges import choose_ranges, grid
from edgecap.converters.preparation.rounding import round_weights

# The operator before one of these saturates in its place, so there is one rounding for both.
_FUSED = (F.relu, F.relu6, "clamp", nn.ReLU)
_ROUNDED = (*_FUSED, nn.Conv2d, operator.add, operator.mul, F.adaptive_avg_pool2d)
_LEAST_WEIGHT = 2e-4  # of the bias


class _Rounding(fx.Interpreter):
    """Runs a network twice in step: as it is, and rounded as the engines will round it."""

    begun = True  # whether the layers in floats, which end with the first sum, are past

    def run_node(self, node: fx.Node) -> Any:
        if node.op in ("placeholder", "get_attr"):
            value = super().run_node(node)
            return value, value
        layer = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        run: Callable[..., Any] = getattr(self, node.op)
        exact = run(node.target, *self._arguments(node, 0))
        self.begun |= node.target is operator.add
        if not self.begun:
            return exact, exact
        if isinstance(layer, nn.Conv2d):
            _round_filters(layer)
        rounded = run(node.target, *self._arguments(node, 1))
        # A hard swish's gate must stay shut at its floor.
        gate = str(node.target).endswith("gate")
        if isinstance(layer, nn.Conv2d) and layer.bias is not None and not gate:
            error = (exact - rounded).mean(dim=(0, 2, 3))
            layer.bias.add_(error)
            rounded += error[:, None, None]
        if self._kind(node) in _ROUNDED and not any(self._kind(k) in _FUSED for k in node.users):
            step, zero = grid(*choose_ranges({"": one[None].numpy()} for one in exact)[""])
            rounded = rounded.div_(step).round_().clamp_(-zero, 255 - zero).mul_(step)
        return exact, rounded

    def _arguments(self, node: fx.Node, which: int) -> Any:
        return fx.map_arg((node.args, node.kwargs), lambda source: self.env[source][which])

    def _kind(self, node: fx.Node) -> object:
        return type(self.fetch_attr(str(node.target))) if node.op == "call_module" else node.target


def _round_filters(layer: nn.Conv2d) -> None:
    if layer.bias is not None:  # beside a dead channel's weights, its bias would overflow 32 bits
        least = _LEAST_WEIGHT * layer.bias.abs()
        dead = layer.weight.abs().amax(dim=(1, 2, 3)) < least
        layer.weight[dead, 0, 0, 0] = least[dead]
    weights, scales = round_weights(layer.weight.numpy())
    layer.weight.copy_(torch.tensor(weights * scales.reshape(-1, 1, 1, 1)))


def correct_biases(network: nn.Module, inputs: Tensor, float_stem: bool) -> None:
    """Round a network's filters and correct their biases in place, each after those before it."""
    rounding = _Rounding(fx.symbolic_trace(network))
    rounding.begun = not float_stem
    rounding.run(inputs)
