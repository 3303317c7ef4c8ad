"""MobileNetV3-Large (Howard et al., arXiv 1905.02244), without its classifier.

It is defined here because timm needs torchvision, which exporting and adapting otherwise do not.
"""

import re

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from edgecap.towers.hub import model_file
from edgecap.training.networks.layers import conv_bn

# Kernel, expanded width, output width, squeezed width (0 for none), stride; a list a stage.
_STAGES = [
    [(3, 16, 16, 0, 1)],
    [(3, 64, 24, 0, 2), (3, 72, 24, 0, 1)],
    [(5, 72, 40, 24, 2), (5, 120, 40, 32, 1), (5, 120, 40, 32, 1)],
    [(3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1)],
    [(3, 480, 112, 120, 1), (3, 672, 112, 168, 1)],
    [(5, 672, 160, 168, 2), (5, 960, 160, 240, 1), (5, 960, 160, 240, 1)],
]
_FIRST_HARDSWISH_STAGE = 3


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from the whole map."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.reduce = nn.Conv2d(channels, squeezed, 1)
        self.expand = nn.Conv2d(squeezed, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x * F.hardsigmoid(self.expand(F.relu(self.reduce(F.adaptive_avg_pool2d(x, 1)))))


class InvertedResidual(nn.Module):
    """Expand, filter each channel, gate, project."""

    def __init__(self, inputs: int, shape: tuple[int, ...], activation: type[nn.Module]) -> None:
        super().__init__()
        kernel, expanded, outputs, squeezed, stride = shape
        layers: list[nn.Module] = []
        if expanded != inputs:
            layers += [conv_bn(inputs, expanded, 1), activation()]
        layers += [conv_bn(expanded, expanded, kernel, stride, groups=expanded), activation()]
        if squeezed:
            layers.append(SqueezeExcite(expanded, squeezed))
        self.branch = nn.Sequential(*layers, conv_bn(expanded, outputs, 1))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        branch: Tensor = self.branch(x)
        return x + branch if self.residual else branch


class MobileNetV3(nn.Sequential):
    """Standardised pictures (batch, 3, H, W) to maps (batch, 960, H / 32, W / 32)."""

    mean = (0.485, 0.456, 0.406)
    deviation = (0.229, 0.224, 0.225)
    channels = 960

    def __init__(self) -> None:
        width = 16
        layers = [conv_bn(3, width, 3, 2), nn.Hardswish()]
        for stage, blocks in enumerate(_STAGES):
            activation = nn.Hardswish if stage >= _FIRST_HARDSWISH_STAGE else nn.ReLU
            for shape in blocks:
                layers.append(InvertedResidual(width, shape, activation))
                width = shape[2]
        super().__init__(*layers, conv_bn(width, self.channels, 1), nn.Hardswish())
        self.taps = {7: 40, 13: 112, 18: self.channels}  # the last layer of a stride: its channels

    def load_pretrained(self, repository: str) -> None:
        """Load timm's weights from a Hugging Face repository."""
        weights = load_file(model_file(repository, "model.safetensors"))
        names = sorted(
            (name for name in weights if not name.startswith(("conv_head", "classifier"))),
            key=_timm_order,
        )
        self.load_state_dict(dict(zip(self.state_dict(), map(weights.get, names), strict=True)))


def _timm_order(name: str) -> tuple[list[int], int, int]:
    """Sort timm's tensor names into the order in which the network uses them."""
    block = [int(number) for number in re.findall(r"\.(\d+)(?=\.)", name)]
    layers = "conv_stem conv conv_pw bn1 conv_dw bn2 conv_reduce conv_expand conv_pwl bn3"
    if block == [0, 0]:  # the one block that does not expand
        layers = "conv_dw bn1 conv_pw bn2"
    tensors = "weight bias running_mean running_var num_batches_tracked"
    layer, tensor = name.split(".")[-2:]
    return block, layers.split().index(layer), tensors.split().index(tensor)
