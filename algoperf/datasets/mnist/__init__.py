"""MNIST's handwritten digits. They are prepared as `labelled_images`."""
