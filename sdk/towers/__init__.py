"""SigLIP's published weights to int8 graphs, on the device: nothing here needs PyTorch."""
