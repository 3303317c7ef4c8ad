"""Muon (Jordan et al., 2024): steps along the orthogonalised momentum of each weight matrix.

SOAP needs thousands of small kernels a step, which leave a GPU waiting. This needs a few hundred.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.93
_ITERATION = 3.4445, -4.775, 2.0315  # Newton-Schulz coefficients that take singular values near 1
_ITERATIONS = 5


class Muon:
    """For convolutions that a batch norm follows, so that only their weights' direction counts.

    Each keeps its norm, and moves by `rate` of it a step.
    """

    def __init__(self, layers: Iterable[nn.Conv2d]) -> None:
        self._alike: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for layer in layers:
            rows = layer.out_channels // layer.groups
            self._alike[(layer.groups, rows, *layer.weight.shape[1:])].append(layer.weight)
        self._momenta: dict[tuple[int, ...], Tensor] = {}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, weights in self._alike.items():
            matrices = -1, shape[1], weights[0][0].numel()
            gradient = torch.stack([weight.grad for weight in weights]).reshape(matrices)
            momentum = self._momenta.setdefault(shape, gradient).lerp_(gradient, 1 - _MOMENTUM)
            direction = _orthogonal(gradient.lerp(momentum, _MOMENTUM))
            old = torch.stack(weights).reshape(matrices)
            norms = _norms(old)
            new = old - rate * norms * direction / _norms(direction)
            new = (new * norms / _norms(new)).view(len(weights), *weights[0].shape)
            torch._foreach_copy_(weights, list(new))


def _orthogonal(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x, (a, b, c) = (matrices / _norms(matrices)).bfloat16(), _ITERATION
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


def _norms(matrices: Tensor) -> Tensor:
    return matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
