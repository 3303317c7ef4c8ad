"""The convolution block that the backbones share."""

from torch import nn


def conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, gain: float = 1.0
) -> nn.Sequential:
    """Return a padded convolution and a batch norm whose scale starts at `gain`."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(convolution, norm)
