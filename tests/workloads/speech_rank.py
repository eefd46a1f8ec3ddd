"""One of two ranks, which takes the step of the reference's figures with both full-size models."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch.distributed.nn import all_reduce

from algoperf import engines, spec
from algoperf.conformance.subject import Subject
from algoperf.workloads.librispeech.conformance import utterances


def step(name, rank):
    subject = Subject(name, "pytorch", Path())
    workload, (model, _) = subject.full.workload, subject.full.native(subject.figure_weights())
    rows = slice(1, 3) if rank else slice(1)
    batch = {
        key: [torch.from_numpy(array[rows]) for array in pair]
        for key, pair in utterances("pytorch", True).items()
    }

    def forward(update_batch_norm):
        mode = spec.ForwardPassMode.TRAIN
        return workload.model_fn(model, batch, None, mode, None, update_batch_norm, 0.0)[0]

    def statistics():
        return {key: value.clone() for key, value in model.module.named_buffers()}

    logits = forward(True)
    loss = workload.loss_fn(batch["targets"], logits)
    summed = all_reduce(loss["summed"])
    (summed / all_reduce(loss["n_valid_examples"])).backward()
    gradients = [param.grad.double() for param in model.parameters()]
    found = {"outputs": logits[0].detach(), "summed": summed.item(), "updated": statistics()}
    found["grad_norm"] = float(np.sqrt(sum(each.square().sum().item() for each in gradients)))
    workload.align_ranks(model)
    found["aligned"] = statistics()
    found["frozen_outputs"] = forward(False)[0].detach()
    return found | {"frozen": statistics()}


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    rank = engines.start_engine("pytorch").rank
    torch.save({name: step(name, rank) for name in names}, Path(folder, f"{rank}.pt"))
