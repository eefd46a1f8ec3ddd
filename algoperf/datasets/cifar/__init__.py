"""CIFAR-10's small colour photographs. They are prepared as `labelled_images`."""
