"""A `Model` as a program that needs no Python source: for `torch.export`, or in ONNX."""
