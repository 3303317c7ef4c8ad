"""Networks, data, losses, training and metrics, on PyTorch."""
