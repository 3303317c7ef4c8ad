"""The convolution block that the backbones share."""

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, gain: float = 1.0
) -> nn.Sequential:
    """Return a padded convolution and a batch norm whose scale starts at `gain`."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, gain)
    return nn.Sequential(convolution, norm)


def fold_batch_norms(module: nn.Module) -> None:
    """Replace each `conv_bn` in a network that is in eval mode with one convolution."""
    for name, child in module.named_children():
        if isinstance(child, nn.Sequential) and isinstance(child[-1], nn.BatchNorm2d):
            assert isinstance(child[0], nn.Conv2d)
            setattr(module, name, fuse_conv_bn_eval(child[0], child[-1]))
        else:
            fold_batch_norms(child)
