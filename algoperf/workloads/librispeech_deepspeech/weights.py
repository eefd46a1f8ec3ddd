"""Which PyTorch weights are which JAX weights."""

from collections.abc import Iterator

import numpy as np

from algoperf.definitions import Definition
from algoperf.workloads import links
from algoperf.workloads.librispeech.weights import first_and_last_layers, layer_norm

GATES = "ifgo"


def weight_links(definition: Definition) -> Iterator[links.Link]:
    model = definition.model

    def normalisation(pytorch: str, jax: str) -> Iterator[links.Link]:
        if model.layernorm_everywhere:
            return layer_norm(f"{pytorch}.normalization_layer", jax)
        return links.batch_norm(f"{pytorch}.bn_normalization_layer", f"{jax}/BatchNorm_0")

    yield from first_and_last_layers("lin")
    for index in range(model.recurrent_layers):
        yield from normalisation(f"lstms.{index}", f"BatchRNN_{index}")
        yield from _lstm(f"lstms.{index}.lstm", f"params/BatchRNN_{index}/LSTM_0/LSTM")
    for index in range(model.feed_forward_layers):
        yield from normalisation(f"ffns.{index}", f"FeedForwardModule_{index}")
        yield from links.layer(f"ffns.{index}.lin", f"FeedForwardModule_{index}/Dense_0")
    if model.enable_decoder_layer_norm:
        yield from layer_norm("ln", "")


def _lstm(pytorch: str, jax: str) -> Iterator[links.Link]:
    for way, suffix in enumerate(("l0", "l0_reverse")):
        cell = f"{jax}/LSTMSequenceEncoder_{way}/cell"
        for source in "ih":
            kernels = [f"{cell}/{source}{gate}/kernel" for gate in GATES]
            yield links.stacked(f"{pytorch}.weight_{source}h_{suffix}", kernels)
        # PyTorch adds two biases where JAX has one.
        yield links.Link(
            (f"{pytorch}.bias_ih_{suffix}", f"{pytorch}.bias_hh_{suffix}"),
            tuple(f"{cell}/h{gate}/bias" for gate in GATES),
            lambda first, second: np.split(first + second, len(GATES)),
            lambda *gates: [np.concatenate(gates) / 2] * 2,
        )
