"""What the conformance checks need to know about MNIST."""

from algoperf.workloads.traits import Traits, classified_images

TRAITS = Traits(classified_images(1, 28, 10), has_dropout=False)
