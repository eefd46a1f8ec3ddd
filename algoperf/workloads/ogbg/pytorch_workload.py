"""The graph network in PyTorch."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf.datasets.ogbg.layout import EDGE_FEATURES, NODE_FEATURES
from algoperf.workloads import pytorch_base
from algoperf.workloads.ogbg import base
from algoperf.workloads.ogbg.batching import GraphsTuple

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


class Update(nn.Module):
    def __init__(self, fan_in: int, architecture: base.Architecture) -> None:
        super().__init__()
        self.activation = _ACTIVATIONS[architecture.activation_fn_name]
        self.depth = len(architecture.hidden_dims)
        for index, widths in enumerate(itertools.pairwise([fan_in, *architecture.hidden_dims])):
            self.add_module(f"dense_{index}", _linear(*widths))
            self.add_module(f"norm_{index}", nn.LayerNorm(widths[1], base.NORM_EPSILON))

    def forward(self, parts: Sequence[Tensor], dropout_rate: float) -> Tensor:
        x = torch.cat(list(parts), dim=1)
        for index in range(self.depth):
            x = getattr(self, f"norm_{index}")(getattr(self, f"dense_{index}")(x))
            x = functional.dropout(self.activation(x), dropout_rate, self.training)
        return x


class MessagePassing(nn.Module):
    def __init__(self, width: int, global_width: int, architecture: base.Architecture) -> None:
        super().__init__()
        hidden = architecture.hidden_dims[-1]
        self.update_edge_fn = Update(3 * width + global_width, architecture)
        self.update_node_fn = Update(width + 2 * hidden + global_width, architecture)
        self.update_global_fn = Update(2 * hidden + global_width, architecture)

    def forward(
        self, graphs: GraphsTuple, node_owners: Tensor, edge_owners: Tensor, rate: float
    ) -> GraphsTuple:
        nodes, edges, receivers, senders, wholes, _, _ = graphs
        ends = (nodes.index_select(0, indices) for indices in (senders, receivers))
        edges = self.update_edge_fn([edges, *ends, wholes.index_select(0, edge_owners)], rate)
        messages = (_sums(edges, indices, len(nodes)) for indices in (senders, receivers))
        nodes = self.update_node_fn([nodes, *messages, wholes.index_select(0, node_owners)], rate)
        pooled = _sums(nodes, node_owners, len(wholes)), _sums(edges, edge_owners, len(wholes))
        wholes = self.update_global_fn([*pooled, wholes], rate)
        return graphs._replace(nodes=nodes, edges=edges, globals=wholes)


class GraphNetwork(nn.Module):
    def __init__(self, architecture: base.Architecture) -> None:
        super().__init__()
        latent, hidden = architecture.latent_dim, architecture.hidden_dims[-1]
        self.num_outputs = architecture.num_outputs
        self.node_embedder = _linear(NODE_FEATURES, latent)
        self.edge_embedder = _linear(EDGE_FEATURES, latent)
        later = [(hidden, hidden)] * (architecture.num_message_passing_steps - 1)
        self.graph_network = nn.ModuleList(
            MessagePassing(*widths, architecture) for widths in [(latent, self.num_outputs), *later]
        )
        self.decoder = _linear(hidden, self.num_outputs)

    def forward(self, graphs: GraphsTuple, dropout_rate: float = base.DROPOUT_RATE) -> Tensor:
        # Given the size, a GPU need not report it to the host.
        node_owners = torch.repeat_interleave(graphs.n_node, output_size=len(graphs.nodes))
        edge_owners = torch.repeat_interleave(graphs.n_edge, output_size=len(graphs.edges))
        nodes, edges = self.node_embedder(graphs.nodes), self.edge_embedder(graphs.edges)
        wholes = nodes.new_zeros(len(graphs.n_node), self.num_outputs)
        # DataParallel hands each GPU one shard, whose node numbers count from the first shard's.
        senders, receivers = graphs.senders % len(nodes), graphs.receivers % len(nodes)
        graphs = GraphsTuple(nodes, edges, receivers, senders, wholes, graphs.n_node, graphs.n_edge)
        for step in self.graph_network:
            graphs = step(graphs, node_owners, edge_owners, dropout_rate)
        return self.decoder(graphs.globals)


def _linear(fan_in: int, width: int) -> nn.Linear:
    return pytorch_base.lecun_normal_(nn.Linear(fan_in, width))


def _sums(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows)


class Workload(base.Assays, pytorch_base.PytorchWorkload):
    model_class = GraphNetwork
    output_layer = "decoder"
    model_fn = pytorch_base.model_fn_with(base.DROPOUT_RATE)
