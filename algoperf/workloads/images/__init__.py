"""Image classification: all that the CIFAR and ImageNet workloads share."""
