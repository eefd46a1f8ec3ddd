"""The PyTorch model, at the path from which submissions import its `BatchNorm`."""
