"""What the conformance checks need to know about ResNet-50."""

from algoperf.workloads.images.conformance import resnet_traits

TRAITS = resnet_traits(64, 1000, last_side=2)
