"""DLRM in PyTorch."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from algoperf import spec
from algoperf.data import stream
from algoperf.datasets.criteo1tb.parsing import CATEGORIES, NUMBERS
from algoperf.workloads import pytorch_base
from algoperf.workloads.criteo1tb import base, weights

Initialiser = Callable[[Tensor], Tensor]


class Dropout(nn.Module):
    def forward(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate, self.training)


class Stack(nn.Sequential):
    """Hands the dropout rate to the layers that take it."""

    def forward(self, x: Tensor, rate: float = 0.0) -> Tensor:
        for layer in self:
            x = layer(x, rate) if isinstance(layer, Dropout | Block) else layer(x)
        return x


class Block(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], residual: bool) -> None:
        super().__init__()
        self.module = Stack(*layers)
        self.residual = residual

    def forward(self, x: Tensor, rate: float) -> Tensor:
        return x + self.module(x, rate) if self.residual else self.module(x, rate)


class Dlrm(nn.Module):
    def __init__(self, architecture: base.Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        width, bottom = architecture.embed_dim, architecture.mlp_bottom_dims
        for index in range(base.CHUNKS):
            chunk = torch.rand(architecture.vocab_size // base.CHUNKS, width)
            scaled = chunk.mul_(architecture.embedding_scale)
            self.register_parameter(f"embedding_chunk_{index}", nn.Parameter(scaled))
        vectors = 1 + CATEGORIES
        rows, columns = torch.triu_indices(vectors, vectors)
        self.upper_triangle = nn.Buffer(rows * vectors + columns, persistent=False)
        joined = bottom[-1] + (CATEGORIES * width if architecture.use_resnet else len(rows))
        *hidden, logits = architecture.mlp_top_dims

        self.bot_mlp = self._stack(self._layers([NUMBERS, *bottom], nn.init.xavier_uniform_))
        top = self._layers([joined, *hidden], nn.init.xavier_normal_)
        top[-1].append(Dropout())
        self.top_mlp = self._stack(top, _linear(hidden[-1], logits, nn.init.xavier_normal_))
        self.embed_ln = _norm(width) if architecture.use_layer_norm else nn.Identity()

    def _layers(self, widths: Sequence[int], initialise: Initialiser) -> list[list[nn.Module]]:
        return [
            [
                _linear(fan_in, width, initialise),
                nn.ReLU(inplace=True),
                *([_norm(width)] if self.architecture.use_layer_norm else []),
            ]
            for fan_in, width in itertools.pairwise(widths)
        ]

    def _stack(self, hidden: list[list[nn.Module]], *output: nn.Module) -> Stack:
        """Nested as the benchmark nests it, since submissions choose parameters by name."""
        if not self.architecture.use_resnet:
            return Stack(*itertools.chain(*hidden), *output)
        blocks = [Block(layers, residual=index > 0) for index, layers in enumerate(hidden)]
        return Stack(*blocks, *(Block([layer], residual=False) for layer in output))

    def forward(self, inputs: Tensor, dropout_rate: float = 0.0) -> Tensor:
        dense = self.bot_mlp(inputs[:, :NUMBERS])
        embedded = self.embed_ln(self._look_up(inputs[:, NUMBERS:]))
        if self.architecture.use_resnet:
            features = embedded.flatten(1)
        else:
            vectors = torch.cat([dense[:, None], embedded], dim=1)
            features = (vectors @ vectors.mT).flatten(1).index_select(1, self.upper_triangle)
        return self.top_mlp(torch.cat([dense, features], dim=1), dropout_rate)

    def _look_up(self, ids: Tensor) -> Tensor:
        chunks = [getattr(self, f"embedding_chunk_{index}") for index in range(base.CHUNKS)]
        size, width = chunks[0].shape
        rows = ids.flatten().long() % self.architecture.vocab_size
        if not rows.is_cpu:  # Copying 2 GiB is quick there, and `nonzero` makes the host wait.
            return functional.embedding(rows, torch.cat(chunks)).view(*ids.shape, width)
        owners = rows // size
        found = chunks[0].new_zeros(len(rows), width)
        for index, chunk in enumerate(chunks):
            places = (owners == index).nonzero()[:, 0]
            found.index_add_(0, places, functional.embedding(rows[places] % size, chunk))
        return found.view(*ids.shape, width)


def _linear(fan_in: int, width: int, initialise: Initialiser) -> nn.Linear:
    layer = nn.Linear(fan_in, width)
    initialise(layer.weight)
    nn.init.normal_(layer.bias, std=width**-0.5)
    return layer


def _norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, base.NORM_EPSILON)


class Workload(base.Clicks, pytorch_base.PytorchWorkload):
    model_class = Dlrm

    def lay_out(self, batch: stream.Batch) -> stream.Batch:
        return batch | {"weights": np.ones_like(batch["targets"])}

    def is_output_params(self, param_key: spec.ParameterKey) -> bool:
        layer = weights.linear_layers(self.architecture)[-1]
        return param_key in (f"{layer}.weight", f"{layer}.bias")
