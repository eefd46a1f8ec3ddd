"""A bidirectional LSTM whose loop holds nothing but the recurrence."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from algoperf.workloads.librispeech_deepspeech.weights import GATES


def init_weights(key: Array, width: int) -> dict[str, Any]:
    """The benchmark's tree: a cell a direction, and in it Flax's layers for each gate."""
    units, (input_key, recurrent_key) = width // 2, jax.random.split(key)
    lecun, orthogonal = nn.initializers.lecun_normal(), nn.initializers.orthogonal()
    # One at a time: several batched QR decompositions at once can deadlock XLA's CPU threads.
    count = 2 * len(GATES)
    from_input = jax.lax.map(
        lambda key: lecun(key, (width, units)), jax.random.split(input_key, count)
    ).reshape(2, len(GATES), width, units)
    from_state = jax.lax.map(
        lambda key: orthogonal(key, (units, units)), jax.random.split(recurrent_key, count)
    ).reshape(2, len(GATES), units, units)

    def cell(direction: int) -> dict[str, Any]:
        layers = {}
        for index, gate in enumerate(GATES):
            layers[f"i{gate}"] = {"kernel": from_input[direction, index]}
            layers[f"h{gate}"] = {"kernel": from_state[direction, index], "bias": jnp.zeros(units)}
        return layers

    return {"LSTM": {f"LSTMSequenceEncoder_{way}": {"cell": cell(way)} for way in range(2)}}


def bidirectional(weights: dict[str, Any], x: Array, paddings: Array) -> Array:
    """[forward, backward] states of [example, frame, channel]; 0 at padded frames."""
    x, real = x.swapaxes(0, 1), paddings.T[..., None] == 0
    outputs = []
    for way, reverse in enumerate((False, True)):
        cell = weights["LSTM"][f"LSTMSequenceEncoder_{way}"]["cell"]
        driven = x @ _joined(cell, "i", "kernel") + _joined(cell, "h", "bias")
        outputs.append(_recur(_joined(cell, "h", "kernel"), driven, real, reverse))
    return jnp.concatenate(outputs, axis=-1).swapaxes(0, 1)


def _joined(cell: dict[str, Any], source: str, name: str) -> Array:
    return jnp.concatenate([cell[source + gate][name] for gate in GATES], axis=-1)


def _recur(kernel: Array, driven: Array, real: Array, reverse: bool) -> Array:
    def step(state: tuple[Array, Array], frame: tuple[Array, Array]) -> tuple[Any, Array]:
        (hidden, memory), (drive, is_real) = state, frame
        i, f, g, o = jnp.split(drive + hidden @ kernel, len(GATES), axis=-1)
        # Padding leaves the state at zero, so the backward direction starts at the last real frame.
        memory = jnp.where(is_real, nn.sigmoid(f) * memory + nn.sigmoid(i) * jnp.tanh(g), 0)
        hidden = nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    zeros = jnp.zeros((driven.shape[1], len(kernel)), driven.dtype)
    return jax.lax.scan(step, (zeros, zeros), (driven, real), reverse=reverse)[1]
