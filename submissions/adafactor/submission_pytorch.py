"""Adafactor (Shazeer and Stern, 2018) with momentum, warm-up and cosine decay, in PyTorch.

At step t, from 1, with gradient g and b2 = 1 - t^-0.8:

    v = b2 v + (1 - b2) (g^2 + 1e-30)
    u = g / sqrt(v),  scaled down to a root mean square of at most 1
    m = b1 m + (1 - b1) rate u
    weights -= m + rate weight_decay weights

Where the two longest axes both have `min_factored_size`, v is kept only as its means along each,
and is their product over its mean along both. The rate is absolute, to suit the benchmark's search
space; `relative` multiplies u by the weights' root mean square (at least 1e-3), as in the paper.
`torch.optim.Adafactor` has neither momentum nor absolute rates.
"""

from typing import Any

import torch

from algoperf.algorithms import pytorch_submission


def root_mean_square(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.norm() / tensor.numel() ** 0.5


class Adafactor(torch.optim.Optimizer):
    def __init__(
        self,
        params: list[torch.Tensor],
        learning_rate: float = 1e-3,
        beta1: float = 0.9,
        weight_decay: float = 0.03,
        relative: bool = False,
        min_factored_size: int = 128,
    ) -> None:
        defaults = {"lr": learning_rate, "beta1": beta1, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"relative": relative, "step": 0})
        for param in params:
            axes = sorted(range(param.ndim), key=param.size)[-2:]
            state: dict[str, Any] = {"m": torch.zeros_like(param)}
            if len(axes) == 2 and param.size(axes[0]) >= min_factored_size:
                state["means"] = {i: torch.zeros_like(param.mean(i, keepdim=True)) for i in axes}
            else:
                state["v"] = torch.zeros_like(param)
            self.state[param] = state

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            group["step"] += 1
            rate, one_minus_b2 = group["lr"], group["step"] ** -0.8
            for param in group["params"]:
                if (g := param.grad) is None:
                    continue
                state, squared = self.state[param], g.square() + 1e-30
                if "v" in state:
                    u = g * state["v"].lerp_(squared, one_minus_b2).rsqrt()
                else:
                    for axis, mean in state["means"].items():
                        mean.lerp_(squared.mean(axis, keepdim=True), one_minus_b2)
                    (_, rows), (axis, columns) = state["means"].items()
                    u = g * (rows / rows.mean(axis, keepdim=True)).rsqrt() * columns.rsqrt()
                u *= rate / root_mean_square(u).clamp(min=1)
                if group["relative"]:
                    u *= root_mean_square(param).clamp(min=1e-3)
                state["m"].lerp_(u, 1 - group["beta1"])
                param.mul_(1 - rate * group["weight_decay"]).sub_(state["m"])


submission = pytorch_submission(Adafactor)
