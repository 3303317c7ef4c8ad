"""The backbones and the captioner."""
