"""Translation in PyTorch."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from algoperf.data import stream
from algoperf.workloads import pytorch_base
from algoperf.workloads.wmt import base, beam_search
from algoperf.workloads.wmt.beam_search import BEAMS
from algoperf.workloads.wmt.pytorch_model import Cache, Transformer


def operations(device: torch.device) -> beam_search.Operations:
    def while_loop(goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
        while goes_on(state):
            state = step(state)
        return state

    return beam_search.Operations(
        functools.partial(torch.log_softmax, dim=-1),
        torch.topk,
        torch.where,
        functools.partial(torch.as_tensor, device=device),
        while_loop,
    )


class Workload(base.Translation, pytorch_base.PytorchWorkload):
    model_class = Transformer
    model_fn = pytorch_base.model_fn_with(base.DROPOUT_RATE)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {name: array.astype(np.int64) for name, array in batch.items()}

    @torch.no_grad()
    def translate(self, params: Transformer, inputs: Tensor, length: int) -> Tensor:
        # Columns that are padding in every row change nothing, and most are.
        inputs = inputs[:, : int(inputs.any(dim=0).nonzero().max()) + 1]
        sources = [
            [tensor.contiguous() for tensor in pair]
            for pair in params.encode({"inputs": inputs}, 0.0)
        ]
        source_mask = (inputs > 0)[:, None]

        def decode(tokens: Tensor, position: int, seen: Tensor, caches: Any) -> tuple[Tensor, Any]:
            masks = seen[:, :, : (position + 1) * BEAMS], source_mask
            return params.logits(
                params.decode(tokens, position, sources, masks, 0.0, caches)
            ), caches

        def slots(like: Tensor) -> Tensor:
            return like.new_empty(*like.shape[:2], length * BEAMS, like.shape[3])

        caches = [Cache(*map(slots, pair)) for pair in sources]
        return beam_search.search(operations(inputs.device), decode, caches, len(inputs), length)[0]
