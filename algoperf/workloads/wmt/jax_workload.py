"""Translation in JAX."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from algoperf import spec
from algoperf.workloads.jax_dropout import apply
from algoperf.workloads.language.jax_base import JaxLanguage
from algoperf.workloads.wmt import base, beam_search
from algoperf.workloads.wmt.beam_search import BEAMS
from algoperf.workloads.wmt.jax_model import Transformer

OPERATIONS = beam_search.Operations(
    jax.nn.log_softmax, jax.lax.top_k, jnp.where, jnp.asarray, jax.lax.while_loop
)


class Workload(base.Translation, JaxLanguage):
    def init_variables(self, rng: Array) -> spec.ModelInitState:
        batch = dict.fromkeys(("inputs", "targets"), jnp.ones((1, 1), jnp.int32))
        return Transformer(self.architecture).init(rng, batch, 0.0)["params"], None

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: Mapping[str, Array],
        model_state: None,
        mode: spec.ForwardPassMode,
        rng: spec.RandomState,
        update_batch_norm: bool,
        dropout_rate: float | Array = base.DROPOUT_RATE,
    ) -> tuple[spec.Tensor, None]:
        batch = augmented_and_preprocessed_input_batch
        return apply(Transformer(self.architecture), params, batch, mode, rng, dropout_rate), None

    def translate(self, params: spec.ParameterContainer, inputs: Array, length: int) -> Array:
        def call(method: str, *arguments: Any) -> Any:
            return Transformer(self.architecture).apply(
                {"params": params}, *arguments, method=method
            )

        sources = call("encode", {"inputs": inputs}, 0.0)

        def decode(tokens: Array, position: Array, seen: Array, caches: Any) -> tuple[Array, Any]:
            masks, slot = (seen, (inputs > 0)[:, None]), position * BEAMS
            x, caches = call("decode", tokens, position, sources, masks, 0.0, caches, slot)
            return call("logits", x), caches

        def slots(like: Array) -> Array:
            return jnp.zeros((*like.shape[:2], length * BEAMS, like.shape[3]), like.dtype)

        caches = jax.tree.map(slots, sources)
        return beam_search.search(OPERATIONS, decode, caches, len(inputs), length)[0]

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == "shared_embedding"
