"""Translation in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from algoperf import spec
from algoperf.workloads import jax_base
from algoperf.workloads.wmt import base, beam_search
from algoperf.workloads.wmt.beam_search import BEAMS
from algoperf.workloads.wmt.jax_model import Transformer

OPERATIONS = beam_search.Operations(
    jax.nn.log_softmax, jax.lax.top_k, jnp.where, jnp.asarray, jax.lax.while_loop
)


class Workload(base.Translation, jax_base.JaxWorkload):
    model_class = Transformer
    model_fn = jax_base.model_fn_with(base.DROPOUT_RATE)

    def blank_inputs(self) -> dict[str, Array]:
        return dict.fromkeys(("inputs", "targets"), jnp.ones((1, 1), jnp.int32))

    def translate(self, params: spec.ParameterContainer, inputs: Array, length: int) -> Array:
        def call(method: str, *arguments: Any) -> Any:
            return self.build_model().apply({"params": params}, *arguments, method=method)

        sources = call("encode", {"inputs": inputs}, 0.0)

        def decode(tokens: Array, position: Array, seen: Array, caches: Any) -> tuple[Array, Any]:
            masks, slot = (seen, (inputs > 0)[:, None]), position * BEAMS
            x, caches = call("decode", tokens, position, sources, masks, 0.0, caches, slot)
            return call("logits", x), caches

        def slots(like: Array) -> Array:
            return jnp.zeros((*like.shape[:2], length * BEAMS, like.shape[3]), like.dtype)

        caches = jax.tree.map(slots, sources)
        return beam_search.search(OPERATIONS, decode, caches, len(inputs), length)[0]
