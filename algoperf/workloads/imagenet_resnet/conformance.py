"""What the conformance checks need to know about a ResNet."""

from algoperf.workloads.traits import Traits, classified_images


def resnet_traits(side: int, classes: int, last_side: int) -> Traits:
    return Traits(
        classified_images(3, side, classes),
        has_dropout=False,
        update_flag_picks_statistics=True,
        biased_jax_variance=3 * last_side**2,
    )


TRAITS = resnet_traits(64, 1000, last_side=2)
