"""A training step of the full-size ResNet-50 and ViT, over those of `transformers`, in PyTorch.

    pip install transformers
    python benchmarks/image_models.py [--workload=NAME] [--batch=4] [--turns=8]

A step is the forward pass, the loss and the backward pass. The two models take turns.
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable

import numpy as np
import ratios
import torch

import algoperf
from algoperf import spec

CLASSES = 1000
WORKLOADS = ("imagenet_resnet", "imagenet_vit")


def their_model(name: str) -> torch.nn.Module:
    import transformers

    if name == "imagenet_resnet":
        return transformers.ResNetForImageClassification(
            transformers.ResNetConfig(num_labels=CLASSES)
        )
    config = transformers.ViTConfig(
        hidden_size=384,
        num_attention_heads=6,
        intermediate_size=1536,
        hidden_act="gelu_pytorch_tanh",
        num_labels=CLASSES,
    )
    return transformers.ViTForImageClassification(config)


def seconds(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> float:
    model.zero_grad()
    began = time.perf_counter()
    loss().backward()
    return time.perf_counter() - began


def compare(name: str, size: int, turns: int) -> None:
    workload, rng = algoperf.load_workload(name, "pytorch"), np.zeros(2, np.int32)
    (ours, _), theirs = workload.init_model_fn(rng), their_model(name).train()
    images, labels = torch.randn(size, 3, 224, 224), torch.randint(CLASSES, (size,))

    def our_loss() -> torch.Tensor:
        mode = spec.ForwardPassMode.TRAIN
        logits, _ = workload.model_fn(ours, {"inputs": images}, None, mode, rng, True)
        return workload.loss_fn(labels, logits)["summed"] / size

    pairs = [
        (seconds(ours, our_loss), seconds(theirs, lambda: theirs(images, labels=labels).loss))
        for _ in range(turns + 1)
    ][1:]
    counts = [sum(each.numel() for each in model.parameters()) for model in (ours, theirs)]
    unit = "s, with {:,} and {:,} parameters".format(*counts)
    ratios.show(f"An {name} step, over that of transformers", pairs, unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--turns", type=int, default=8)
    flags = parser.parse_args()
    if not importlib.util.find_spec("transformers"):
        sys.exit("This compares with transformers: pip install transformers")
    for name in [flags.workload] if flags.workload else WORKLOADS:
        compare(name, flags.batch, flags.turns)


if __name__ == "__main__":
    main()
