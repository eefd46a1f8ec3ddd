"""The forward pass and the loss of both speech workloads, in PyTorch."""

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf import pytorch_utils, spec
from algoperf.data import stream
from algoperf.workloads import pytorch_base
from algoperf.workloads.librispeech import base, metrics


class PytorchSpeech(base.Speech, pytorch_base.PytorchWorkload):
    output_layer = "lin"

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return {name: list(pair) for name, pair in batch.items()}

    def model_fn(
        self,
        params: nn.Module,
        augmented_and_preprocessed_input_batch: Mapping[str, Sequence[Tensor]],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float = base.DROPOUT_RATE,
    ) -> tuple[tuple[Tensor, Tensor], None]:
        if mode == spec.ForwardPassMode.TRAIN:
            switch = pytorch_utils.update_batch_norm_fn
            params.train().apply(functools.partial(switch, update_batch_norm=update_batch_norm))
        device = next(params.parameters()).device
        inputs = (tensor.to(device) for tensor in augmented_and_preprocessed_input_batch["inputs"])
        return pytorch_base.forward(params, mode, *inputs, dropout_rate), None

    def loss_fn(
        self,
        label_batch: Sequence[Tensor],
        logits_batch: Sequence[Tensor],
        mask_batch: Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, Tensor]:
        """CTC. It counts target tokens as its examples, and ignores label smoothing."""
        logits, paddings = logits_batch
        targets, target_paddings = (tensor.to(logits.device) for tensor in label_batch)
        tokens = (target_paddings == 0).sum(dim=1)
        if mask_batch is not None:
            # With no tokens, a row that is left out cannot be impossible to align.
            mask_batch = mask_batch.to(logits.device)
            tokens = torch.where(mask_batch != 0, tokens, 0)
        losses = functional.ctc_loss(
            logits.log_softmax(dim=-1, dtype=paddings.dtype).transpose(0, 1),
            targets.long(),
            (paddings == 0).sum(dim=1),
            tokens,
            blank=metrics.BLANK,
            reduction="none",
        )
        if mask_batch is not None:
            losses = losses * mask_batch
        count = tokens.sum().clamp(min=1)
        return {"summed": losses.sum(), "n_valid_examples": count, "per_example": losses}
