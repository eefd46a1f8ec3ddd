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
    cells = [weights["LSTM"][f"LSTMSequenceEncoder_{way}"]["cell"] for way in range(2)]
    x, real = x.swapaxes(0, 1), paddings.T[..., None] == 0
    driven = [x @ _joined(cell, "i", "kernel") + _joined(cell, "h", "bias") for cell in cells]
    kernels = jnp.stack([_joined(cell, "h", "kernel") for cell in cells])
    states = _recur(kernels, _both_ways(*driven), _both_ways(real, real))
    return jnp.concatenate([states[:, 0], states[::-1, 1]], axis=-1).swapaxes(0, 1)


def _joined(cell: dict[str, Any], source: str, name: str) -> Array:
    return jnp.concatenate([cell[source + gate][name] for gate in GATES], axis=-1)


def _both_ways(forward: Array, backward: Array) -> Array:
    """[frame, direction, example, channel], so that one loop serves both directions."""
    return jnp.stack([forward, backward[::-1]], axis=1)


def _scan(kernels: Array, driven: Array, real: Array) -> Array:
    def step(state: tuple[Array, Array], frame: tuple[Array, Array]) -> tuple[Any, Array]:
        (hidden, memory), (drive, is_real) = state, frame
        i, f, g, o = jnp.split(drive + hidden @ kernels, len(GATES), axis=-1)
        # Padding leaves the state at zero, so the backward direction starts at the last real frame.
        memory = jnp.where(is_real, nn.sigmoid(f) * memory + nn.sigmoid(i) * jnp.tanh(g), 0)
        hidden = nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    zeros = jnp.zeros_like(driven[0, ..., : kernels.shape[1]])
    return jax.lax.scan(step, (zeros, zeros), (driven, real))[1]


_recur = jax.custom_jvp(_scan)


@_recur.defjvp
def _recur_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """A change of the kernels acts as one of `driven`, so their gradient needs no loop."""
    (kernels, driven, real), (of_kernels, of_driven, _) = primals, tangents
    states, linear = jax.linearize(lambda driven: _scan(kernels, driven, real), driven)
    earlier = jnp.concatenate([jnp.zeros_like(states[:1]), states[:-1]])
    return states, linear(of_driven + jnp.einsum("tdeu,dug->tdeg", earlier, of_kernels))
