"""Muon (Jordan et al., 2024) with AdamW, warm-up and cosine decay, in PyTorch.

For a hidden layer's weights as an r x c matrix, with gradient g:

    m = momentum m + (1 - momentum) g
    u = five Newton-Schulz steps towards orthogonality, from (1 - momentum) g + momentum m
    weights -= rate (0.2 sqrt(max(r, c)) u + weight_decay weights)

That factor (Liu et al., 2025) gives the update AdamW's size, so one rate and one weight decay
serve both. AdamW trains embeddings, the output layer, biases and scales.

`torch.optim.Muon` has the same rule, but refuses convolutions and always iterates in bfloat16,
which many CPUs only emulate.
"""

from typing import Any

import torch

from algoperf.algorithms import ParameterInfo, pytorch_submission


def orthogonalise(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.size(0) > matrix.size(1):
        return orthogonalise(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    def __init__(self, params: list[torch.Tensor], **settings: float) -> None:
        super().__init__(params, settings)
        for param in params:
            self.state[param]["m"] = torch.zeros_like(param)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for param in group["params"]:
                if (g := param.grad) is None:
                    continue
                m = self.state[param]["m"].lerp_(g, 1 - momentum)
                u = orthogonalise(g.lerp(m, momentum).flatten(1))
                param.mul_(1 - rate * group["weight_decay"])
                param.add_(u.reshape(param.shape), alpha=-rate * 0.2 * max(u.shape) ** 0.5)


def muon_with_adamw(
    params: list[torch.Tensor],
    param_info: dict[torch.Tensor, ParameterInfo],
    learning_rate: float = 2e-3,
    momentum: float = 0.95,
    beta1: float = 0.9,
    beta2: float = 0.999,
    weight_decay: float = 0.07,
) -> list[torch.optim.Optimizer]:
    hidden = [param for param in params if param_info[param].is_hidden_matrix]
    others = [param for param in params if not param_info[param].is_hidden_matrix]
    optimizers: list[torch.optim.Optimizer] = []
    if hidden:
        optimizers += [Muon(hidden, lr=learning_rate, momentum=momentum, weight_decay=weight_decay)]
    if others:
        betas = beta1, beta2
        optimizers += [torch.optim.AdamW(others, learning_rate, betas, weight_decay=weight_decay)]
    return optimizers


submission = pytorch_submission(muon_with_adamw)
