"""The cifar data set."""
