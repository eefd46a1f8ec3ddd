"""The graph network in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array
from jax.ops import segment_sum

from algoperf import spec
from algoperf.data import stream
from algoperf.datasets.ogbg.layout import EDGE_FEATURES, NODE_FEATURES
from algoperf.workloads import jax_base
from algoperf.workloads.jax_dropout import dropout
from algoperf.workloads.ogbg import base
from algoperf.workloads.ogbg.batching import GraphsTuple

_ACTIVATIONS = {"relu": nn.relu, "gelu": nn.gelu, "silu": nn.silu}  # This GELU is the tanh one.


class GraphNetwork(nn.Module):
    architecture: base.Architecture

    @nn.compact
    def __call__(self, graphs: GraphsTuple, dropout_rate: float | Array) -> Array:
        settings = self.architecture

        def update(*parts: Array) -> Array:
            x = jnp.concatenate(parts, axis=1)
            for width in settings.hidden_dims:
                x = nn.LayerNorm(base.NORM_EPSILON)(nn.Dense(width)(x))
                x = dropout(self, _ACTIVATIONS[settings.activation_fn_name](x), dropout_rate)
            return x

        count, senders, receivers = len(graphs.n_node), graphs.senders, graphs.receivers
        nodes = nn.Dense(settings.latent_dim, name="node_embedding")(graphs.nodes)
        edges = nn.Dense(settings.latent_dim, name="edge_embedding")(graphs.edges)
        wholes = jnp.zeros((count, settings.num_outputs))
        node_owners = jnp.repeat(jnp.arange(count), graphs.n_node, total_repeat_length=len(nodes))
        edge_owners = jnp.repeat(jnp.arange(count), graphs.n_edge, total_repeat_length=len(edges))
        for _ in range(settings.num_message_passing_steps):
            edges = update(edges, nodes[senders], nodes[receivers], wholes[edge_owners])
            messages = [segment_sum(edges, ends, len(nodes)) for ends in (senders, receivers)]
            nodes = update(nodes, *messages, wholes[node_owners])
            pooled = segment_sum(nodes, node_owners, count), segment_sum(edges, edge_owners, count)
            wholes = update(*pooled, wholes)
        return nn.Dense(settings.num_outputs)(wholes)


class Workload(base.Assays, jax_base.JaxWorkload):
    model_class = GraphNetwork
    model_fn = jax_base.model_fn_with(base.DROPOUT_RATE)

    def blank_inputs(self) -> GraphsTuple:
        nodes, edges = jnp.zeros((1, NODE_FEATURES)), jnp.zeros((1, EDGE_FEATURES))
        zero, one = jnp.zeros(1, int), jnp.ones(1, int)
        return GraphsTuple(nodes, edges, zero, zero, {}, one, one)

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        """The processes' shards become one array, so node numbers count from the first's."""
        graphs = batch["inputs"]
        first = jax.process_index() * len(graphs.nodes)
        graphs = graphs._replace(senders=graphs.senders + first, receivers=graphs.receivers + first)
        return batch | {"inputs": graphs, "weights": batch["weights"].astype(np.float32)}

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        return param_key == f"Dense_{self.architecture.blocks}"
