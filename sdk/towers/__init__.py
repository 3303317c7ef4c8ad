"""Other people's transformers, as ONNX graphs that are built without PyTorch."""
