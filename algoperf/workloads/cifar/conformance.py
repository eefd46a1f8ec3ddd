"""What the conformance checks need to know about CIFAR-10."""

from algoperf.workloads.imagenet_resnet.conformance import resnet_traits

TRAITS = resnet_traits(32, 10, last_side=4)
