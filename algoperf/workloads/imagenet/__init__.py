"""ImageNet's data, which the ResNet and ViT workloads share."""
